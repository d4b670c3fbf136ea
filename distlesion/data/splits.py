"""Divides groups of images into training, validation and test rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distlesion.core.errors import UserError
from distlesion.core.seeds import derive_seed
from distlesion.data.manifest import Sample
from distlesion.settings.schema import Config, SplitConfig

PARTS = ("train", "validation", "test")
LEFT_OUT = "left out"  # replaces the part of a row that was found to leak after training had begun


@dataclass(frozen=True)
class SplitRow:
    """One line of splits.csv."""

    image: str
    label: str
    group: str
    split: str
    fold: int | None  # under k-fold, the fold whose networks do not train on this row
    sha256: str


@dataclass(frozen=True)
class Split:
    rows: list[SplitRow]

    @cached_property
    def classes(self) -> list[str]:
        return sorted({row.label for row in self.rows if row.split == "train"})

    @cached_property
    def folds(self) -> list[int | None]:
        return [*sorted({row.fold for row in self.rows if row.fold is not None})] or [None]

    def part(self, name: str, fold: int | None = None) -> list[SplitRow]:
        """The rows that the networks of `fold` use as `name`."""
        if fold is None or name == "test":
            return [row for row in self.rows if row.split == name]
        return [
            row for row in self.rows if row.split == "train" and (row.fold == fold) == (name == "validation")
        ]

    def labels(self, rows: Sequence[SplitRow]) -> np.ndarray:
        index = {name: position for position, name in enumerate(self.classes)}
        return np.array([index[row.label] for row in rows], dtype=np.int64)


def split_seed(config: Config) -> int:
    """The seed that chooses the validation and test rows."""
    return config.seed if config.split.seed is None else config.split.seed


def make_split(
    samples: Sequence[Sample],
    groups: Sequence[str],
    digests: Sequence[str],
    settings: SplitConfig,
    seed: int,
    learned: Collection[str] = (),
) -> Split:
    """Split the samples, so that no group is divided and each part has about the same mix of classes.

    The images in `learned`, which must be whole groups, always train. They move no other image.
    """
    labels, group_of = np.array([sample.label for sample in samples]), np.array(groups)
    if any(sample.split for sample in samples):
        _check_supplied(samples, settings)
    if settings.protocol == "paper":
        parts = _paper_protocol(samples, labels, group_of, settings, seed)
    else:
        parts = np.array([sample.split or "train" for sample in samples], dtype=object)
        _take_missing_parts(parts, labels, group_of, settings, seed)
    known = np.array([sample.image in learned for sample in samples], bool)
    parts[known] = "train"
    folds: np.ndarray = np.full(len(samples), None)
    if settings.protocol == "kfold":
        rest = parts != "test"
        parts[rest] = "train"
        rest &= ~known  # every fold trains on a row that is in none
        folds[rest] = 1 + deal(labels[rest], group_of[rest], [1 / settings.folds] * settings.folds, seed)
    columns = zip(samples, groups, parts.tolist(), folds.tolist(), digests, strict=True)
    split = Split(
        [SplitRow(s.image, s.label, group, part, fold, digest) for s, group, part, fold, digest in columns]
    )
    _check(split, settings)
    return split


def deal(labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int) -> np.ndarray:
    """Assign each row's group to one of several parts, and return each row's position in `shares`.

    Each group joins the queue of its rarest class. A queue fills the parts from the last to the first. A
    group's place in its queue is a hash of its name, so adding a few images moves few others.
    """
    totals = Counter(labels.tolist())
    contents: dict[str, Counter[str]] = defaultdict(Counter)
    for label, group in zip(labels.tolist(), groups.tolist(), strict=True):
        contents[group][label] += 1
    queues = defaultdict(list)
    for group in sorted(contents, key=lambda group: derive_seed(seed, group)):
        queues[min((totals[label], label) for label in contents[group])].append(group)

    parts = [part for part, share in enumerate(shares) if share > 0]
    filled: list[Counter[str]] = [Counter() for _ in shares]
    chosen = {}
    for (total, label), queue in sorted(queues.items()):
        for place, group in enumerate(queue):
            half = contents[group][label] / 2
            fullness = {part: (filled[part][label] + half) / (shares[part] * total) for part in parts}
            lacking = [part for part in parts if not filled[part][label]]
            if len(queue) - place <= len(lacking):  # every part gets each class that has groups enough
                chosen[group] = lacking[0]
            else:
                roomy = [part for part in parts if fullness[part] <= 1]
                chosen[group] = roomy[-1] if roomy else min(parts, key=fullness.__getitem__)
            filled[chosen[group]].update(contents[group])
    return np.array([chosen[group] for group in groups.tolist()], dtype=int)


def _paper_protocol(
    samples: Sequence[Sample], labels: np.ndarray, groups: np.ndarray, settings: SplitConfig, seed: int
) -> np.ndarray:
    """Holds out a stratified share of the lesions that have one image. All other images train."""
    lesions = Counter(sample.lesion for sample in samples if sample.lesion)
    singles = Counter(sample.label for sample in samples if lesions[sample.lesion or ""] <= 1)
    held = _apportion(singles, settings.validation + settings.test)
    tested = _apportion(held, settings.test / (settings.validation + settings.test))
    sizes = Counter(groups.tolist())
    # A lesion with a duplicate under another id is not drawn. That keeps the paper's counts, without leaks.
    alone = np.array([sizes[group] == 1 for group in groups.tolist()])
    parts = np.full(len(samples), "train", dtype=object)
    rng = np.random.default_rng(seed)
    for label in sorted(held):
        rows = rng.permutation(np.flatnonzero(alone & (labels == label)))[: held[label]]
        parts[rows] = "validation"
        parts[rows[: tested[label]]] = "test"
    return parts


def _apportion(counts: Counter[str], share: float) -> Counter[str]:
    """`share` of each count in whole numbers, by largest remainder and then by size."""
    exact = {label: round(count * share, 6) for label, count in counts.items()}
    whole = Counter({label: int(value) for label, value in exact.items()})
    spare = int(np.ceil(round(counts.total() * share, 6))) - whole.total()
    whole.update(
        sorted(counts, key=lambda label: (whole[label] - exact[label], -counts[label], label))[:spare]
    )
    return whole


def _check_supplied(samples: Sequence[Sample], settings: SplitConfig) -> None:
    if settings.protocol == "paper":
        raise UserError(
            "The data brings its own split, which split.protocol=paper would replace; use grouped."
        )
    if unassigned := [sample.image for sample in samples if not sample.split]:
        raise UserError(
            f"The data brings its own split, but {len(unassigned)} images (such as {unassigned[0]}) are in "
            "no part of it; give each of them train, validation or test."
        )


def _take_missing_parts(
    parts: np.ndarray, labels: np.ndarray, groups: np.ndarray, settings: SplitConfig, seed: int
) -> None:
    """Move training rows to validation and test, unless the user's own split already has that part."""
    validation = 0 if "validation" in parts or settings.protocol == "kfold" else settings.validation
    test = 0 if "test" in parts else settings.test
    train = parts == "train"
    parts[train] = np.array(PARTS)[
        deal(labels[train], groups[train], [1 - validation - test, validation, test], seed)
    ]


def _check(split: Split, settings: SplitConfig) -> None:
    if untrained := sorted({row.label for row in split.rows} - set(split.classes)):
        raise UserError(f"No training image shows {', '.join(untrained)}; add some, or remove those rows.")
    if len(split.classes) < 2:
        raise UserError(
            f"The data has fewer than two classes ({', '.join(split.classes)}); check its labels."
        )
    empty = any(not split.part(name, fold) for name in PARTS for fold in split.folds)
    if empty or (settings.protocol == "kfold" and len(split.folds) < settings.folds):
        raise UserError(
            f"{len({row.group for row in split.rows})} independent groups of images are too few for "
            f"split.protocol={settings.protocol}; add images of more lesions, at least three for each class."
        )
