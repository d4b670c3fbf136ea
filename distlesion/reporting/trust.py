"""How well calibration and referral hold on labelled rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distlesion.ensemble.trust import NOT_REFERRED, UNFAMILIAR, Trust, class_weights
from distlesion.reporting.intervals import proportion

BINS = 10


def reliability(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Confidence against accuracy, for equally common classes, in bins of equal weight."""
    order = np.argsort(probabilities.max(1), kind="stable")
    confidence, right = probabilities.max(1)[order], (probabilities.argmax(1) == labels)[order]
    weights = class_weights(labels)[order]
    bins = np.unique((BINS * (np.cumsum(weights) - weights / 2)).astype(int), return_inverse=True)[1]
    mass, said, found = (np.bincount(bins, weights * values) for values in (1, confidence, right))
    variance = np.bincount(bins, weights**2 * confidence * (1 - confidence).clip(0))
    return {
        "error": float(np.abs(said - found).sum()),
        "error_by_chance": float(
            np.sqrt(2 / np.pi * variance).sum()
        ),  # of exact probabilities, on these rows
        "confidence": (said / mass).tolist(),
        "accuracy": (found / mass).tolist(),
    }


def measure_trust(
    trust: Trust,
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    unfamiliarity: np.ndarray | None,
    groups: Sequence[str],
) -> dict[str, Any]:
    """`probabilities` are calibrated. Each share is a value with its interval, or None without rows."""
    before = reliability(Trust(1 / trust.temperature).calibrate(probabilities), labels)
    calibration = reliability(probabilities, labels) | {"error_before": before.pop("error")}
    calibration["before"] = {key: before[key] for key in ("confidence", "accuracy")}
    figures: dict[str, Any] = {"calibration": calibration, "referral": None}
    if answers := trust.referrals(probabilities, classes, unfamiliarity):
        reasons, every = np.array(answers), np.ones(len(labels), bool)
        cases, referred = np.isin(np.array(classes)[labels], trust.watched), reasons != NOT_REFERRED
        figures["referral"] = {
            "sensitivity": proportion(referred, cases, groups),
            "specificity": proportion(~referred, ~cases, groups),
            "referred": proportion(referred, every, groups),
            "unfamiliar": proportion(reasons == UNFAMILIAR, every, groups),
        }
    return figures
