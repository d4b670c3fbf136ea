"""A run's heat maps: the sample of test images, figures for report.html and pictures for cases.html."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from distlesion.core.seeds import derive_seed
from distlesion.data.pictures import data_uri, paint
from distlesion.data.splits import SplitRow
from distlesion.ensemble.members import Member
from distlesion.inference.heat_maps import Cam
from distlesion.reporting.cases import Illustrate
from distlesion.reporting.intervals import Bootstrap, interval

MAX_CLASSES = 16  # that are pictured
FEWEST = 10  # images for an interval
Maps = Mapping[Member, list[tuple[list[Cam], int]]]  # for each fold, a network's maps and the member's head


@dataclass(frozen=True)
class Case:
    """A sampled test image."""

    row: SplitRow
    prediction: str
    mask: np.ndarray | None  # on the canvas


@dataclass(frozen=True)
class Example:
    case: Case
    pictures: dict[str, str]  # caption to data URI


@dataclass(frozen=True)
class HeatSection:
    metrics: dict[str, Any]  # `heat` in metrics.json
    classes: list[Example] = field(default_factory=list)  # the ensemble and each head
    members: Example | None = None
    illustrate: Illustrate | None = None  # makes the mistakes' maps, once those are known


def draw_sample(rows: Sequence[SplitRow], masked: Container[str], count: int, seed: int) -> list[int]:
    """Takes the classes in turn, one image from each group, and images that have a mask first."""
    order = sorted(
        range(len(rows)), key=lambda n: (rows[n].image not in masked, derive_seed(seed, rows[n].image))
    )
    taken, groups, turns = Counter[str](), set[tuple[str, str]](), dict[int, int]()
    for n in order:
        if (key := (rows[n].group, rows[n].label)) not in groups:
            groups.add(key)
            turns[n] = taken[rows[n].label]
            taken[rows[n].label] += 1
    return sorted(turns, key=turns.__getitem__)[:count]


def summarise_heat(
    cases: Sequence[Case],
    maps: Maps,
    weights: Mapping[Member, float],
    photo: Callable[[SplitRow], Image.Image] | None,
) -> HeatSection:
    """Without `photo` there are no pictures. A head's map is the plain mean of the members that have it."""
    shown = _examples(cases) if photo else []
    photos = {n: photo(cases[n].row) for n in shown} if photo else {}
    ensemble: Any = 0
    heads: dict[str, Any] = defaultdict(int)
    members, pictures = {}, {}
    for member, folds in maps.items():
        planes = member_planes(folds)
        ensemble += weights[member] * planes
        heads[member.head] += planes
        members[member.name] = _inside(cases, planes)
        if shown:
            pictures[member.name] = data_uri(paint(photos[shown[0]], planes[shown[0]]))

    labels = sorted({case.row.label for case in cases})
    metrics = {
        "images": len(cases),
        "masks": sum(case.mask is not None for case in cases),
        "ensemble": _inside(cases, ensemble),
        "classes": {label: _inside(cases, ensemble, label) for label in labels},
        "heads": {head: _inside(cases, planes) for head, planes in heads.items()},
        "members": members,
    }
    columns = {"Ensemble": ensemble} | {f"{head} heads": own for head, own in heads.items() if len(heads) > 1}
    examples = []
    for n in shown:
        painted = {name: data_uri(paint(photos[n], planes[n])) for name, planes in columns.items()}
        examples.append(Example(cases[n], {"Image": data_uri(photos[n])} | painted))
    return HeatSection(metrics, examples, Example(cases[shown[0]], pictures) if len(pictures) > 1 else None)


def member_planes(folds: list[tuple[list[Cam], int]]) -> np.ndarray:
    return np.mean([[cam.laid(head) for cam in cams] for cams, head in folds], 0)


def _examples(cases: Sequence[Case]) -> list[int]:
    """Of each class, the first image that was classified rightly, or else the first."""
    first: dict[str, int] = {}
    for n in sorted(range(len(cases)), key=lambda n: cases[n].prediction != cases[n].row.label):
        first.setdefault(cases[n].row.label, n)
    return [first[label] for label in sorted(first)[:MAX_CLASSES]]


def _inside(cases: Sequence[Case], planes: np.ndarray, label: str | None = None) -> dict[str, Any] | None:
    """The mean share of the heat that lies inside the lesion, and the share that even heat would have."""
    found = [
        (case.row.group, (own * case.mask).sum((1, 2)) / own.sum((1, 2)))
        for case, own in zip(cases, planes, strict=True)
        if case.mask is not None and label in (None, case.row.label) and own.any()
    ]
    if len({group for group, _ in found}) < FEWEST:
        return None
    bootstrap = Bootstrap([group for group, _ in found])
    heat, area = np.array([shares for _, shares in found]).T
    shares = {"heat": heat, "area": area, "excess": heat - area}
    return {"images": len(found)} | {name: interval(bootstrap.mean(own)) for name, own in shares.items()}
