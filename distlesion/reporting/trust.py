"""How well calibration and referral hold on labelled rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distlesion.core.words import listed
from distlesion.data.titles import Titles
from distlesion.ensemble.trust import Trust, class_weights, is_referred, possible, reasons_in
from distlesion.reporting.intervals import proportion
from distlesion.reporting.wording import condition, percent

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
        # The error that perfectly calibrated probabilities would show on so few rows.
        "error_by_chance": float(np.sqrt(2 / np.pi * variance).sum()),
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
    doubts: Sequence[Sequence[str]] | None = None,
) -> dict[str, Any]:
    """`probabilities` are calibrated. Each share is a value with its interval, or None without rows."""
    answers = trust.referrals(probabilities, classes, unfamiliarity, doubts)
    return {
        "calibration": _calibration(trust, probabilities, labels) if len(np.unique(labels)) > 1 else None,
        "referral": _referral(trust, answers, labels, classes, groups) if answers else None,
    }


def describe_rule(
    trust: Trust, classes: Sequence[str], more: Sequence[str] = (), titles: Titles = Titles()
) -> str:
    """When an image is referred, as a sentence. `more` has further clauses that begin with "if"."""
    groups = trust.groups(classes)
    cases = [
        f"if the probability of {condition(names, titles=titles)} reaches {percent(least)}"
        for names, least in groups
    ]
    cases += ["if its most probable class is one of these"] if groups else []
    cases += [] if trust.unfamiliar_above is None else ["if it is unlike the validation images"]
    cases += more
    one = "A lesion" if trust.per == "lesion" else "An image"
    return f"{one} is referred {listed(cases, 'or')}." if cases else f"It refers no {trust.per}."


def _calibration(trust: Trust, probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    before = reliability(Trust(1 / trust.temperature).calibrate(probabilities), labels)
    return reliability(probabilities, labels) | {
        "error_before": before["error"],
        "before": {key: before[key] for key in ("confidence", "accuracy")},
    }


def _referral(
    trust: Trust, answers: list[str], labels: np.ndarray, classes: Sequence[str], groups: Sequence[str]
) -> dict[str, Any]:
    reasons, referred = [set(reasons_in(own)) for own in answers], np.array(list(map(is_referred, answers)))
    watched, every = [names for names, _ in trust.groups(classes)], np.ones(len(labels), bool)

    def of(names: Sequence[str]) -> np.ndarray:
        return np.isin(classes, names)[labels]

    def cost(names: list[str]) -> dict[str, Any]:
        """The harmless images that a group's threshold refers: all, and those with no other reason."""
        ours = set(map(possible, names))
        found, alone = np.array([(bool(own & ours), bool(own) and own <= ours) for own in reasons]).T
        needless = proportion(found, harmless, groups)
        return {"classes": names, "needless": needless, "alone": proportion(alone, harmless, groups)}

    serious = trust.must_not_miss(classes)
    harmless, suspected = ~of(serious), set(map(possible, serious))
    return {
        "sensitivity": proportion(referred, of(trust.watched), groups),
        "specificity": proportion(~referred, harmless, groups),
        "referred": proportion(referred, every, groups),
        "unfamiliar": proportion(np.array([not own <= suspected for own in reasons]), every, groups),
        "others_sensitivity": proportion(referred, of(trust.others), groups),
        "per_class": {name: proportion(referred, of([name]), groups) for name in classes},
        "reasons": list(map(cost, watched)),
    }
