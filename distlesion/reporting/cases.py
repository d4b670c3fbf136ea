"""cases.html: the pictures, ids and file names behind a report. It is patient data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distlesion.auditing.audit import Audit
from distlesion.auditing.neighbours import find_neighbours
from distlesion.data.images import BadImage, read_file
from distlesion.data.pictures import data_uri, photo
from distlesion.data.splits import Split, SplitRow
from distlesion.data.titles import Titles
from distlesion.reporting.doubts import Doubt, worst_doubts
from distlesion.reporting.mistakes import Mistake, list_mistakes, worst_mistakes
from distlesion.reporting.pages import render_page
from distlesion.reporting.scored import Scored
from distlesion.reporting.strata import aliases, stratify
from distlesion.settings.schema import ReportConfig

MAX_SETS, MAX_PER_SET = 12, 4  # of the duplicates that are shown
MISTAKE_SIDE, DUPLICATE_SIDE = 900, 400  # at most, in pixels


@dataclass(frozen=True)
class Evidence:
    """What a method shows of one mistake, after its photo."""

    pictures: Mapping[str, str] = field(default_factory=dict)  # data URIs, by caption
    note: str = ""  # text, or Markup


type Illustrate = Callable[[Sequence[Mistake]], Sequence[Evidence]]


def render_cases(
    scored: Scored,
    settings: ReportConfig,
    synthetic: bool,
    audit: Audit | None = None,
    failed: Mapping[str, str] | None = None,
    left_out: Mapping[str, str] | None = None,
    sections: str = "",
    titles: Titles = Titles(),
    illustrate: Illustrate | None = None,
    split: Split | None = None,
    doubts: Sequence[Doubt] | None = None,
) -> str:
    """`failed` has the reason for each member that failed. `sections` is the method's own HTML.

    Only a run has a `split`, in whose training rows similar images are sought, and `doubts`.
    """
    samples = [*scored.samples, *(audit.samples if audit else [])]
    paths = {sample.image: sample.path for sample in samples} if settings.images else {}
    mistakes = list_mistakes(scored)
    worst = worst_mistakes(mistakes, settings.mistakes)
    evidence = illustrate(worst) if illustrate and worst else [Evidence()] * len(worst)
    similar = _similar(worst, split, paths) if split and paths else {}

    def further(mistake: Mistake) -> dict[str, str | None]:
        others = scored.further.get(mistake.image, ())[: MAX_PER_SET if paths else 0]
        return {own.image: _thumbnail(own.path, MISTAKE_SIDE) for own in others}

    return render_page(
        "cases.html",
        mistakes=[
            {"picture": _thumbnail(paths.get(own.image), MISTAKE_SIDE), "found": own, "evidence": shown}
            | {"similar": similar.get(own.image), "further": further(own)}
            for own, shown in zip(worst, evidence, strict=True)
        ],
        doubts=[
            (own, _thumbnail(paths.get(own.image), MISTAKE_SIDE))
            for own in worst_doubts(doubts or [], settings.mistakes)
        ],
        doubt_count=None if doubts is None else len(doubts),
        titles=titles,
        noun=scored.predictions.per,
        classes=scored.predictions.classes,
        mistake_count=len(mistakes),
        grave=scored.predictions.trust.must_not_miss(scored.predictions.classes),
        aliases=aliases(stratify(scored.samples, scored.data), scored.groups),
        audit=audit.to_json() if audit else None,
        duplicates=_duplicates(audit, paths) if audit else [],
        failed=failed,
        left_out=left_out,
        sections=sections,
        synthetic=synthetic,
    )


def _similar(
    mistakes: Sequence[Mistake], split: Split, paths: Mapping[str, Path]
) -> dict[str, list[tuple[SplitRow, str | None]]]:
    """Each mistake's most similar training rows, with their pictures."""
    wrong = {own.image for own in mistakes}
    found = find_neighbours([row for row in split.rows if row.image in wrong], split.part("train"))
    return {
        image: [(row, _thumbnail(paths.get(row.image), DUPLICATE_SIDE)) for row in rows]
        for image, rows in found.items()
    }


def _duplicates(audit: Audit, paths: Mapping[str, Path]) -> list[dict[str, Any]]:
    """The first few sets: those with different labels, then those that cross a supplied split."""
    labels = {image: label for case in audit.conflicts for image, label in case.items()}
    splits = {image: split for leak in audit.leaks for split, ids in leak.splits.items() for image in ids}

    def faults(images: list[str]) -> list[str]:
        checks = {"labels differ": labels, "crosses the split": splits}
        return [fault for fault, known in checks.items() if len({*map(known.get, images)} - {None}) > 1]

    def picture(image: str) -> dict[str, str | None]:
        uri = _thumbnail(paths.get(image), DUPLICATE_SIDE)
        return {"image": image, "label": labels.get(image), "uri": uri}

    kinds = audit.duplicate_kinds or ["duplicates"] * len(audit.duplicates)
    sets = [(kind, faults(images), images) for kind, images in zip(kinds, audit.duplicates, strict=True)]
    sets.sort(key=lambda own: ("labels differ" not in own[1], "crosses the split" not in own[1]))
    return [
        {
            "kind": kind,
            "faults": found,
            "pictures": list(map(picture, images[:MAX_PER_SET])),
            "more": len(images[MAX_PER_SET:]),
        }
        for kind, found, images in sets[:MAX_SETS]
    ]


def _thumbnail(path: Path | None, side: int) -> str | None:
    """A data URI, or None without a readable file: one that has moved must not cost a run its report."""
    try:
        return None if path is None else data_uri(photo(read_file(path), side, enlarge=False))
    except BadImage:
        return None
