"""`evaluate`, for any method: prepares an outside test set, and writes the results on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distlesion.auditing.audit import Audit
from distlesion.auditing.duplicates.scan import known_thumbnails
from distlesion.auditing.duplicates.sketches import find_originals, sketch
from distlesion.auditing.duplicates.workspace import workspace
from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.files import write_text
from distlesion.core.words import counted, some
from distlesion.data.manifest import Sample
from distlesion.data.origins import name_data
from distlesion.data.reading.merge import without_source
from distlesion.data.splits import SplitRow
from distlesion.data.titles import Titles
from distlesion.ensemble.lesions import Lesions, by_lesion
from distlesion.ensemble.predictions import Predictions
from distlesion.reporting.assessment import assess, page_values
from distlesion.reporting.cases import Illustrate, render_cases
from distlesion.reporting.description import describe_scoring
from distlesion.reporting.files import write_report
from distlesion.reporting.pages import render_page
from distlesion.reporting.scored import Scored, further_images
from distlesion.reporting.tables import write_report_tables
from distlesion.runs.exports import ExportFolder
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.settings.schema import ReportConfig
from distlesion.workflow.destination import check_destination, check_results_folder, check_tables, replacing
from distlesion.workflow.sketches import read_sketches

_OTHER_IDS = "if they are other lesions or patients, give them other ids."


@dataclass(frozen=True)
class OutsideSet:
    """The samples to score, without those that the model has seen."""

    samples: list[Sample]
    groups: list[str]
    seen: dict[str, str]  # for each image that was left out, the run's image that it or its group repeats
    notes: list[str]
    synthetic: bool
    digests: dict[str, str]  # by image
    lesions: dict[str, str] = field(default_factory=dict)  # by image, if they are to be scored


def check_folder(out: Path, features: Sequence[str] = ()) -> None:
    """Refuses a folder that holds anything other than an earlier evaluation."""
    check_results_folder(out, "evaluate", "left_out")
    check_destination(out / "predictions.csv", ["label"])
    check_tables(out, features)


def match_classes(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """Gives each label the name of the model's class, ignoring upper and lower case."""
    names = {name.casefold(): name for name in classes}
    labels = {sample.label for sample in samples}
    joined = {label: label if label in classes else names.get(label.casefold(), "") for label in labels}
    if foreign := sorted(label for label, name in joined.items() if not name):
        raise UserError(
            f"The model has no class {some(foreign)}; its classes are {', '.join(classes)}. Rename with "
            f"'data.label_map={{{foreign[0]}: CLASS}}', or write null there to leave those images out."
        )
    return [replace(sample, label=joined[sample.label]) for sample in samples]


@dataclass(frozen=True)
class Seen:
    """Which of some audited images a model has learned from, and how far that could be checked."""

    images: dict[str, str]  # for each, the run's image that it or its group repeats
    by_id: int  # how many groups were found only by their ids
    doubts: list[str]


def find_seen(found: Audit, run: RunFolder, display: Display, shared_ids: bool = False) -> Seen:
    """Finds each group that has a copy of a training or validation image, or shares an id with one."""
    learned = run.read_learned()
    used, sketches = {row.sha256: row.image for row in learned}, read_sketches(run)
    with workspace(display.progress) as work:
        new = known_thumbnails(sorted(set(found.digests) - set(used)), work)
        if sketches is None:  # a run of an earlier version has only the audit's cache
            sketches = sketch(known_thumbnails(used, work))
    repeats = used | {copy: used[old] for copy, old in find_originals(new, sketches).items() if old in used}
    rows = list(zip(found.samples, found.digests, found.groups, strict=True))
    copied = {group: repeats[digest] for _, digest, group in rows if digest in repeats}
    # An equal id is taken for the same patient, though it may be another clinic's. Leaving out too many only
    # makes the test set smaller, while keeping one raises the score. The ids of synthetic data mean nothing.
    known = (_same_ids(found, learned) if shared_ids or not found.synthetic else {}) | copied
    by_id = len(known) - len(copied)
    seen = {s.image: repeats.get(digest, known[group]) for s, digest, group in rows if group in known}
    doubts = []
    if isinstance(run, ExportFolder) and not (used and (new or seen)):
        doubts.append(
            "Repeats of the training data could not be checked with this export, and any would raise the "
            "score; give its RUN to have them left out."
        )
    elif new and len(sketches) < len(used):
        doubts.append(
            "The model has no sketches of its training images, so only identical files were recognised; run "
            "`distlesion audit` on those images on this machine to find resized and recompressed copies too."
        )
    return Seen(seen, by_id, doubts)


def leave_out_seen(found: Audit, run: RunFolder, display: Display, shared_ids: bool = False) -> OutsideSet:
    known = find_seen(found, run, display, shared_ids)
    seen, by_id = known.images, known.by_id
    if len(seen) == len(found.samples):
        remedy = _OTHER_IDS if by_id else "give other data."
        raise UserError(f"The model has learned from all of these images or their lesions; {remedy}")
    notes = []
    if seen:
        notes.append(
            "Left out for repeating a training or validation image, or sharing a lesion or patient with one "
            f"that does: {counted(len(seen), 'image')}. cases.html names them."
        )
    notes += known.doubts
    if by_id:
        notes.append(
            f"Left out only for having the id of one that the model learned from: {counted(by_id, 'group')}; "
            + _OTHER_IDS
        )
    for note in notes:
        display.say(note)
    kept = [
        (sample, group)
        for sample, group in zip(found.samples, found.groups, strict=True)
        if sample.image not in seen
    ]
    digests = {sample.image: digest for sample, digest in zip(found.samples, found.digests, strict=True)}
    return OutsideSet(
        [sample for sample, _ in kept], [group for _, group in kept], seen, notes, found.synthetic, digests
    )


def _same_ids(found: Audit, learned: Sequence[SplitRow]) -> dict[str, str]:
    """For each group whose lesion or patient id occurs in the run, one of the run's images with that id."""
    images = {without_source(row.group): row.image for row in learned}
    return {
        group: images[name]
        for sample, group in zip(found.samples, found.groups, strict=True)
        for name in map(without_source, filter(None, (sample.patient, sample.lesion, sample.original)))
        if name in images
    }


def save_evaluation(
    out: Path,
    run: RunFolder,
    outside: OutsideSet,
    predictions: Predictions,
    synthetic_model: bool,
    settings: ReportConfig,
    data: Sequence[str | Path],
    sections: str = "",
    more: dict[str, Any] | None = None,
    titles: Titles = Titles(),
    illustrate: Illustrate | None = None,
    shares: np.ndarray | None = None,
) -> dict[str, Any]:
    """Scores `predictions`, which has a row for each sample, and returns the content of metrics.json.

    The method's own `sections` and `illustrate` serve cases.html, and its figures in `more` metrics.json.
    """
    samples, groups, trained = outside.samples, outside.groups, read_json(run.metrics)
    predictions = replace(predictions, images=[sample.image for sample in samples])
    if outside.lesions:
        lesions = Lesions(names := [outside.lesions[image] for image in predictions.images])
        samples, groups = lesions.firsts(samples), lesions.firsts(groups)
        predictions = by_lesion(predictions, names)
    synthetic = synthetic_model or outside.synthetic
    further = further_images(outside.samples, outside.lesions)
    scored = Scored(samples, groups, predictions, data, shares, settings.threshold, further)
    test = assess(scored)
    metrics = {
        "test": test,
        "classes": predictions.classes,
        "synthetic": synthetic,
        "data": settings.data_name or name_data(samples),
        "left_out": outside.seen,
        "notes": outside.notes,
        **(more or {}),
    }
    with replacing(out / "predictions.csv", ["label"]):
        write_json(out / "metrics.json", metrics)  # first, because `check_folder` looks for it
        predictions.write(out / "predictions.csv", synthetic, label=[sample.label for sample in samples])
    write_report_tables(out, metrics, scored)
    render = partial(
        render_page,
        "evaluation.html",
        trained=trained,
        scoring=describe_scoring(test),
        validation=trained["validation"],
        members=trained.get("members", []),
        fitted_on="The run's validation",
        target=trained.get("trust", {}).get("settings", {}).get("sensitivity"),
    )
    write_report(out / "report.html", render, metrics | page_values(scored, test, titles))
    cases = render_cases(
        scored,
        settings,
        synthetic=synthetic,
        left_out=outside.seen,
        sections=sections,
        titles=titles,
        illustrate=illustrate,
    )
    write_text(out / "cases.html", cases)
    return metrics
