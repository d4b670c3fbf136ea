"""Reads runs and evaluations, and finds the test rows on which they can fairly be compared."""

import csv
import re
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distlesion.auditing.duplicates.scan import known_thumbnails
from distlesion.auditing.duplicates.sketches import find_originals
from distlesion.auditing.duplicates.workspace import workspace
from distlesion.core.errors import UserError
from distlesion.core.files import read_csv
from distlesion.core.words import counted
from distlesion.data.groups import components, sharing
from distlesion.ensemble.predictions import LESION
from distlesion.ensemble.trust import SEPARATOR
from distlesion.runs.exports import ExportFolder, model_folder
from distlesion.runs.folder import RunFolder, read_json
from distlesion.workflow.method import Method
from distlesion.workflow.provenance import Provenance, id_digest, provenance_of, read_provenance
from distlesion.workflow.sketches import read_sketches

_SAME_SPLIT = "train them on the same data with the same split.seed, or evaluate each on the same other data."


@dataclass(frozen=True)
class Contender:
    """A run or an evaluation, with a row for each of its test images or lesions."""

    name: str
    folder: RunFolder
    metrics: dict[str, Any]
    provenance: Provenance
    rows: list[dict[str, str]]  # from predictions.csv
    probabilities: np.ndarray
    row_of: dict[str, int]  # by image

    @property
    def per(self) -> str:
        return "lesion" if LESION in self.rows[0].keys() - self.metrics["classes"] else "image"


def read_contender(name: str, path: str | Path, method_of: Callable[[RunFolder], Method]) -> Contender:
    folder = model_folder(path)
    if isinstance(folder, ExportFolder):
        raise UserError(f"{folder.path} is an export, which has no test rows; give its run or an evaluation.")
    if folder.stamp.is_file():
        method = method_of(folder)
        provenance = replace(provenance_of(folder, method.schema), pictures=method.hashes_images(folder))
    elif folder.metrics.is_file() and "left_out" in read_json(folder.metrics):
        provenance = read_provenance(folder)
    else:
        raise UserError(
            f"{folder.path} is neither a run nor an evaluation; give the folder that --out named."
        )
    try:
        metrics = read_json(folder.metrics)
        rows = [row for row in read_csv(folder.predictions) if row.get("split", "test") == "test"]
        probabilities = np.array([[row[own] for own in metrics["classes"]] for row in rows], float)
        row_of = {image: n for n, row in enumerate(rows) for image in _images(row["image"], provenance)}
        named = {row[column] for row in rows for column in ("label", "prediction")}
        if rows and row_of.keys() == provenance.tested.keys() and named <= set(metrics["classes"]):
            return Contender(name, folder, metrics, provenance, rows, probabilities, row_of)
    except (FileNotFoundError, KeyError, ValueError, csv.Error):
        pass
    raise UserError(
        f"{folder.predictions} or its metrics.json is missing or edited; restore it, or delete it and run "
        "its command again."
    )


def _images(cell: str, provenance: Provenance) -> Iterator[str]:
    """A lesion's row joins the ids of its images by "; ", which an id may hold too."""
    if cell in provenance.tested:
        yield cell
        return
    parts: list[str] = []
    for part in cell.split(SEPARATOR):
        if (image := SEPARATOR.join(parts := [*parts, part])) in provenance.tested:
            yield image
            parts = []


def check_apart(contenders: Sequence[Contender]) -> list[str]:
    """Refuses if one has learned from another's test images, or from copies of them. Returns any doubts."""
    by_id, notes = not _all_pictures(contenders), []
    known = [{*own.provenance.learned, *(own.provenance.learned_ids if by_id else ())} for own in contenders]
    leaked = set.intersection(*known)  # what all have learned is a leak that they share, and no advantage
    tested = {digest for own in contenders for _, digest in own.provenance.tested.values()}
    for learner, learned in zip(contenders, known, strict=True):
        own = {digest for _, digest in learner.provenance.tested.values()}
        # Its own audit has already searched its own test images for copies.
        copies, complete = _copies(learner.folder, tested - own - learned) if not by_id else (set(), True)
        seen = (learned | copies) - leaked
        for other in (other for other in contenders if other is not learner):
            rows = other.provenance.tested
            if found := [n for n, (group, digest) in rows.items() if {digest, id_digest(n, group)} & seen]:
                raise UserError(
                    f"{learner.folder.path} has learned from {len(found):,} of the {len(rows):,} test images "
                    f"of {other.folder.path}, such as {found[0]}; {_remedy(learner, other)}"
                )
        if not learner.provenance.learned:
            notes.append(f"{learner.name} keeps no digests, so it may have learned from these images.")
        elif not complete:
            notes.append(f"What {learner.name} learned from was searched only for identical files.")
        leaks = learner.provenance.settings.get("split.allow_leaks")
        if leaks and leaks.value and learner.provenance.kind == "run":
            notes.append(f"{learner.name} was trained with split.allow_leaks, so its scores may be too high.")
    return notes


def _remedy(learner: Contender, other: Contender) -> str:
    if learner.provenance.kind != "run" or other.provenance.kind == "run":
        return _SAME_SPLIT
    data = shlex.join([str(learner.folder.splits), "data.images=FOLDER", "data.where={split: test}"])
    return f"evaluate that model on the run's test rows alone, by giving {data} as the data."


def _copies(learner: RunFolder, digests: set[str]) -> tuple[set[str], bool]:
    """Those that are resized or recompressed copies of learned images, and whether all could be checked."""
    if not digests or (sketches := read_sketches(learner)) is None:
        return set(), not digests
    with workspace() as work:
        thumbnails = known_thumbnails(sorted(digests), work)
    return set(find_originals(thumbnails, sketches)), len(thumbnails) == len(digests)


def _all_pictures(contenders: Sequence[Contender]) -> bool:
    return all(own.provenance.pictures for own in contenders)


@dataclass(frozen=True)
class Shared:
    """The rows that are compared."""

    rows: list[list[int]]  # for each contender, its own row for each of them
    groups: list[str]
    classes: list[dict[str, str]]  # for each contender, the first one's name for each of its labels
    per: str
    notes: list[str]


def share_rows(contenders: Sequence[Contender]) -> Shared:
    """Pairs the answers that rest on a same image. A lesion's answer stands for each of its images."""
    pictures = _all_pictures(contenders)
    images = [_by_content(own.provenance, pictures) for own in contenders]
    shared: dict[tuple[int, ...], list[str]] = {}  # each one's row, to each one's image
    for key in (key for key in images[0] if all(key in own for own in images)):
        names = [own[key] for own in images]
        shared.setdefault(tuple(own.row_of[n] for own, n in zip(contenders, names, strict=True)), names)
    if not shared:
        raise UserError(f"No file is a test image of all of these results; {_SAME_SPLIT}")
    rows = list(map(list, zip(*shared, strict=True)))
    # Rows stay together in the bootstrap if any of the audits has grouped them.
    links = [
        link
        for place, own in enumerate(contenders)
        for link in sharing(own.provenance.tested[names[place]][0] for names in shared.values())
    ]
    # The draws follow the groups' names, so these give the intervals of the first result's own report.
    named = [contenders[0].provenance.tested[names[0]][0] for names in shared.values()]
    group_of = {row: named[rows[0]] for rows in components(links, len(shared)) for row in rows}
    classes = [_same_classes(contenders[0], rows[0], *own) for own in zip(contenders, rows, strict=True)]

    per = "lesion" if all(own.per == "lesion" for own in contenders) else "image"
    notes = [] if pictures else ["Not every result has pictures, so rows are matched by id and patient."]
    for own, taken, joined in zip(contenders, rows, classes, strict=True):
        if left := len(own.rows) - len(set(taken)):
            notes.append(
                f"{own.name} has {counted(left, f'test {own.per}')} more, which not all share, so its scores "
                "here differ from its own report's."
            )
        if own.per != per:
            notes.append(f"{own.name} answers by lesion, and each answer counts once for each shared image.")
        if renamed := [f"{old} as {new}" for old, new in joined.items() if old.casefold() != new.casefold()]:
            notes.append(f"{own.name} has other names for the same classes, and counts {', '.join(renamed)}.")
    return Shared(rows, [group_of[row] for row in range(len(shared))], classes, per, notes)


def _by_content(provenance: Provenance, pictures: bool) -> dict[Hashable, str]:
    """Each test image, under a key that its name has no part in if it is a picture."""
    keys, repeats = dict[Hashable, str](), Counter[Hashable]()
    for image, (group, digest) in sorted(provenance.tested.items()):
        page = re.search(r"(#\d+)?$", image)  # the scans of a stack share their file's digest
        repeats[key := (digest, page and page[0]) if pictures else id_digest(image, group)] += 1
        keys[key, repeats[key]] = image
    return keys


def _same_classes(first: Contender, rows: list[int], other: Contender, its_rows: list[int]) -> dict[str, str]:
    """The labels may have other names, but must divide the rows in the same way."""
    there, back = dict[str, str](), dict[str, str]()
    pairs = [(first.rows[a], other.rows[b]) for a, b in zip(rows, its_rows, strict=True)]
    for ours, theirs in sorted(pairs, key=lambda pair: pair[0]["label"] != pair[1]["label"]):
        new, old = ours["label"], theirs["label"]
        if there.setdefault(old, new) != new or back.setdefault(new, old) != old:
            raise UserError(
                f"{ours['image']} is {new} in {first.folder.path} but {old} in {other.folder.path}, so they "
                "answer different questions; give both the same labels, as with data.label_map."
            )
    return there
