"""What can be scored on a test set that lacks some of the model's classes, and how to say so."""

from collections.abc import Mapping
from typing import Any

from distlesion.core.words import listed
from distlesion.data.titles import Titles

# Each needs images of two classes. With one, precision is 1 and the best model always gives that answer.
NEED_TWO = {
    "balanced_accuracy": "balanced accuracy",
    "precision": "precision",
    "f1": "F1",
    "specificity": "specificity",
    "roc_auc": "ROC-AUC",
    "calibration": "calibration",
}


def scope_of(figures: Mapping[str, Any]) -> dict[str, list[str]]:
    """`scope` in metrics.json, from the figures of `measure`."""
    counts = {name: own["count"] for name, own in figures["per_class"].items()}
    present = [name for name, count in counts.items() if count]
    return {
        "classes": present,
        "absent": [name for name in counts if name not in present],
        "unscored": list(NEED_TWO) if len(present) == 1 else [],
    }


def describe_scope(figures: Mapping[str, Any], noun: str = "image", titles: Titles = Titles()) -> str:
    """A note on the classes that the test set lacks, or an empty text if it lacks none."""
    scope = scope_of(figures)
    present, absent = (list(map(titles.label, scope[key])) for key in ("classes", "absent"))
    if scope["unscored"]:
        return (
            f"Every test {noun} is {present[0]}, so only its recall can be scored. A model that always gave "
            f"that answer would get them all right. It takes two classes to score "
            f"{listed(list(NEED_TWO.values()))}."
        )
    if absent:
        return (
            f"The test set has no {noun} of {listed(absent, 'or')}, so the means cover {len(present)} of the "
            f"model's {len(present) + len(absent)} classes and do not compare with scores over all of them."
        )
    return ""
