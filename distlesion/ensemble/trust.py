"""Calibration and referral: what turns the ensemble's mean into an answer. Fitted on validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distlesion.ensemble.watching import watched_classes
from distlesion.schema import ReferConfig

UNFAMILIAR, NOT_REFERRED = "unfamiliar image", "no"


@dataclass(frozen=True)
class Trust:
    """The defaults change nothing and refer nothing."""

    temperature: float = 1.0
    watched: list[str] = field(default_factory=list)  # the classes that must not be missed
    threshold: float | None = None  # on the sum of their calibrated probabilities
    unfamiliar_above: float | None = None

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        """The most probable class stays the same."""
        if self.temperature == 1:
            return probabilities
        powers = np.maximum(probabilities.astype(float), 1e-12) ** (1 / self.temperature)
        return powers / powers.sum(-1, keepdims=True)

    def suspicion(self, calibrated: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return calibrated[:, np.isin(classes, self.watched)].sum(1)

    def referrals(
        self, calibrated: np.ndarray, classes: Sequence[str], unfamiliarity: np.ndarray | None
    ) -> list[str] | None:
        """Why each image should go to a specialist, or "no". None if this model refers nothing."""
        if self.threshold is None and self.unfamiliar_above is None:
            return None
        reasons = np.full(len(calibrated), NOT_REFERRED, object)
        if self.threshold is not None:
            reasons[self.suspicion(calibrated, classes) >= self.threshold] = (
                f"possible {' or '.join(self.watched)}"
            )
        if self.unfamiliar_above is not None and unfamiliarity is not None:
            reasons[unfamiliarity > self.unfamiliar_above] = UNFAMILIAR
        return reasons.tolist()


def fit_trust(
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    unfamiliarity: np.ndarray | None,
    refer: ReferConfig,
) -> Trust:
    watched = watched_classes(refer.classes, classes)
    trust = Trust(_temperature(probabilities, labels), list(watched))
    cases = np.isin(labels, np.flatnonzero(np.isin(classes, watched)))
    suspicion = trust.suspicion(trust.calibrate(probabilities[cases]), classes)
    # Whatever the sensitivity, an image that is more likely a watched class than not is referred.
    threshold = min(_floor(suspicion, 1 - refer.sensitivity), 0.5) if cases.any() else None
    above = (
        None if unfamiliarity is None or not refer.unfamiliar else -_floor(-unfamiliarity, refer.unfamiliar)
    )
    return Trust(trust.temperature, trust.watched, threshold, above)


def class_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each row, under which the classes are equally common. They sum to 1."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def _temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The likeliest for equally common classes. A weak prior keeps a few easy rows from taking it to 0."""
    weights, candidates = class_weights(labels), np.geomspace(0.25, 8, 151)

    def loss(temperature: float) -> float:
        right = Trust(temperature).calibrate(probabilities)[np.arange(len(labels)), labels]
        return float(
            weights @ -np.log(np.maximum(right, 1e-300)) + weights @ weights * math.log(temperature) ** 2
        )

    return float(min(candidates, key=loss))


def _floor(scores: np.ndarray, share: float) -> float:
    """A new score falls below this at most `share` of the time, on average, given 1 / share rows or more."""
    rank = max(1, math.floor(round(share * (len(scores) + 1), 9)))
    return float(np.sort(scores)[rank - 1]) - 1e-6  # less a margin for rounding between devices
