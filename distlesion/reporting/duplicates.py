"""Which duplicate images the report shows side by side, and their thumbnails."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distlesion.reporting.pictures import thumbnail

MAX_SETS = 12
MAX_PER_SET = 4
SIDE = 192


@dataclass(frozen=True)
class Picture:
    image: str
    label: str | None  # known where labels conflict
    uri: str | None


@dataclass(frozen=True)
class DuplicateSet:
    kind: str
    faults: list[str]
    pictures: list[Picture]
    more: int  # images of the set that are not shown


def duplicate_sets(audit: dict[str, Any], image_paths: dict[str, Path]) -> list[DuplicateSet]:
    """The first few sets: those with different labels, then those that cross a supplied split."""
    labels = {image: label for case in audit.get("conflicting_labels", []) for image, label in case.items()}
    splits = {
        image: split
        for leak in audit.get("leaks", [])
        for split, ids in leak["splits"].items()
        for image in ids
    }
    checks = {"labels differ": labels, "crosses the split": splits}
    sets = audit["duplicates"]
    kinds = audit.get("duplicate_kinds") or ["duplicates"] * len(sets)
    faults = [
        {fault: len({known[image] for image in ids if image in known}) > 1 for fault, known in checks.items()}
        for ids in sets
    ]
    gravest = sorted(range(len(sets)), key=lambda index: list(faults[index].values()), reverse=True)
    return [
        DuplicateSet(
            kind=kinds[index],
            faults=[fault for fault, found in faults[index].items() if found],
            pictures=[
                Picture(image, labels.get(image), thumbnail(image_paths.get(image), SIDE))
                for image in sets[index][:MAX_PER_SET]
            ],
            more=len(sets[index][MAX_PER_SET:]),
        )
        for index in gravest[:MAX_SETS]
    ]
