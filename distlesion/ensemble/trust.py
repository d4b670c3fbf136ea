"""Calibration and referral: what turns the ensemble's mean into an answer. Fitted on validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distlesion.ensemble.watching import malignant_classes, watched_groups
from distlesion.settings.schema import ReferConfig

UNFAMILIAR, NOT_REFERRED, SEPARATOR = "unfamiliar image", "no", "; "
LIKELY = 0.5  # no threshold is higher, so what is more likely malignant than not is always referred


@dataclass(frozen=True)
class Trust:
    """With the defaults it changes no probability, and refers only what is probably malignant."""

    temperature: float = 1.0
    watched: list[str] = field(default_factory=list)  # the first of `watched_groups`
    threshold: float | None = None  # on the sum of their calibrated probabilities
    unfamiliar_above: float | None = None
    others: list[str] = field(default_factory=list)  # the second group
    others_threshold: float | None = None
    per: str = "image"  # or lesion: what each of the rows was that fitted it

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        """Temperature scaling, under which the most probable class stays the same."""
        if self.temperature == 1:
            return probabilities
        powers = np.maximum(probabilities.astype(float), 1e-12) ** (1 / self.temperature)
        return powers / powers.sum(-1, keepdims=True)

    @property
    def fitted(self) -> bool:
        """Whether a threshold was set for some sensitivity. Without one, "no" would have no meaning."""
        return self.threshold is not None or self.others_threshold is not None

    def groups(self, classes: Sequence[str]) -> list[tuple[list[str], float]]:
        """The groups of classes that must not be missed, each with its threshold."""
        rest = [name for name in malignant_classes(classes) if name not in self.watched + self.others]
        groups = [(self.watched, self.threshold), (self.others, self.others_threshold), (rest, None)]
        return [(names, LIKELY if threshold is None else threshold) for names, threshold in groups if names]

    def must_not_miss(self, classes: Sequence[str]) -> list[str]:
        return [name for names, _ in self.groups(classes) for name in names]

    def describe_misfit(self, per: str) -> list[str]:
        """A note, if it is to answer by another unit than it was fitted to."""
        note = (
            f"These answers are by {per}, but the model's calibration and thresholds were fitted by "
            f"{self.per}. To refit them, repeat its run's command with data.per={per}; that trains nothing."
        )
        return [] if per == self.per else [note]

    def reasons(self, classes: Sequence[str]) -> list[str]:
        """Every reason for referral that it can give."""
        unfamiliar = [] if self.unfamiliar_above is None else [UNFAMILIAR]
        return [*map(possible, self.must_not_miss(classes)), *unfamiliar]

    def referrals(
        self,
        calibrated: np.ndarray,
        classes: Sequence[str],
        unfamiliarity: np.ndarray | None,
        doubts: Sequence[Sequence[str]] | None = None,
    ) -> list[str] | None:
        """Every reason why each image should go to a specialist. None if this model refers nothing.

        `doubts` has further reasons for each image. Without any reason, the answer is "no" if the rule is
        `fitted`, and otherwise empty.
        """
        if not self.reasons(classes) and doubts is None:
            return None
        reasons = [list(own) for own in doubts or [()] * len(calibrated)]
        if self.unfamiliar_above is not None and unfamiliarity is not None:
            for row in np.flatnonzero(unfamiliarity > self.unfamiliar_above):
                reasons[row].append(UNFAMILIAR)
        named = np.zeros(calibrated.shape, bool)  # the likeliest class of each group that refers
        for names, threshold in self.groups(classes):
            own = np.isin(classes, names)
            rows = (suspicion(calibrated, classes, names) >= threshold) | own[calibrated.argmax(1)]
            named[rows, np.where(own, calibrated[rows], -1).argmax(1)] = True
        for found, marks, order in zip(reasons, named, np.argsort(-calibrated, stable=True), strict=True):
            found += [possible(classes[index]) for index in order[marks[order]]]
        return [SEPARATOR.join(found) or (NOT_REFERRED if self.fitted else "") for found in reasons]


def possible(name: str) -> str:
    return f"possible {name}"


def is_referred(referral: str | None) -> bool:
    return bool(referral) and referral != NOT_REFERRED


def reasons_in(referral: str | None) -> list[str]:
    return str(referral).split(SEPARATOR) if is_referred(referral) else []


def suspicion(calibrated: np.ndarray, classes: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Each image's probability of being any of `names`."""
    return calibrated[:, np.isin(classes, names)].sum(1)


def fit_trust(
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    unfamiliarity: np.ndarray | None,
    refer: ReferConfig,
    calibrate: bool = True,
    per: str = "image",
) -> Trust:
    watched, others = watched_groups(refer.classes, classes)
    temperature = _temperature(probabilities, labels) if calibrate else 1.0
    calibrated = Trust(temperature).calibrate(probabilities)

    def threshold(names: list[str]) -> float | None:
        scores = suspicion(calibrated[np.isin(classes, names)[labels]], classes, names)
        return min(_floor(scores, 1 - refer.sensitivity), LIKELY) if len(scores) else None

    above = None if unfamiliarity is None else unfamiliar_threshold(unfamiliarity, refer.unfamiliar)
    return Trust(temperature, watched, threshold(watched), above, others, threshold(others), per)


def unfamiliar_threshold(scores: np.ndarray, share: float) -> float | None:
    """The score that `share` of new images like these will exceed. None for a share of 0."""
    return -_floor(-scores, share) if share else None


def class_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each row, under which the classes are equally common. They sum to 1."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def _temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The best fit for equally common classes. A weak prior keeps a few easy rows from taking it to 0."""
    weights, candidates = class_weights(labels), np.geomspace(0.25, 8, 151)

    def loss(temperature: float) -> float:
        right = Trust(temperature).calibrate(probabilities)[np.arange(len(labels)), labels]
        prior = weights @ weights * math.log(temperature) ** 2
        return float(weights @ -np.log(np.maximum(right, 1e-300)) + prior)

    return float(min(candidates, key=loss))


def _floor(scores: np.ndarray, share: float) -> float:
    """A new score falls below this at most `share` of the time, on average, given 1 / share rows or more."""
    rank = max(1, math.floor(round(share * (len(scores) + 1), 9)))
    return float(np.sort(scores)[rank - 1]) - 1e-6  # less a margin for rounding between devices
