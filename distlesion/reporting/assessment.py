"""What a report says of any model on labelled images: `test` in metrics.json, and its part of the page."""

from typing import Any

import numpy as np

from distlesion.reporting.charts import reliability_chart, roc_charts
from distlesion.reporting.intervals import Bootstrap, interval, proportion
from distlesion.reporting.metrics import measure
from distlesion.reporting.mistakes import list_mistakes, worst_mistakes
from distlesion.reporting.pictures import thumbnail
from distlesion.reporting.scored import Scored
from distlesion.reporting.subgroups import MIN_GROUPS, score_subgroups
from distlesion.reporting.trust import measure_trust
from distlesion.schema import ReportConfig


def assess(scored: Scored) -> dict[str, Any]:
    """The figures of `measure`, their intervals, the baseline, calibration, referral and subgroups."""
    found, labels, groups = scored.predictions, scored.labels, scored.groups
    figures, right = measure(found.probabilities, labels, found.classes), scored.answers == labels
    for index, own in enumerate(figures["per_class"].values()):
        own["interval"] = proportion(right, labels == index, groups)
    counts, bootstrap = np.bincount(labels), Bootstrap(groups)
    watched = {
        "classes": scored.watched,
        "sensitivity": proportion(scored.flagged, scored.cases, groups),
        "specificity": proportion(~scored.flagged, ~scored.cases, groups),
    }
    return figures | {
        "interval": interval(bootstrap.balanced_accuracy(scored.answers, labels)),
        "accuracy_interval": interval(bootstrap.mean(right)),
        "groups": len(set(groups)),
        "watched": watched if scored.watched else None,
        "baseline": {
            "class": found.classes[counts.argmax()],
            "accuracy": float(counts.max() / len(labels)),
            "balanced_accuracy": 1 / int(np.count_nonzero(counts)),
        },
        **measure_trust(found.trust, found.probabilities, labels, found.classes, found.unfamiliarity, groups),
        "subgroups": score_subgroups(scored),
    }


def page_values(scored: Scored, test: dict[str, Any], settings: ReportConfig) -> dict[str, Any]:
    """What the templates headline, results, trust, subgroups and mistakes need beside `test`."""
    found, paths = scored.predictions, {sample.image: sample.path for sample in scored.samples}
    mistakes = list_mistakes(scored)
    return {
        "rule": found.trust,
        "roc": roc_charts(found.probabilities, scored.labels, found.classes),
        "reliability": reliability_chart(test["calibration"]),
        "min_groups": MIN_GROUPS,
        "mistakes": [
            {"picture": thumbnail(paths[own.image]) if settings.images else None, "found": own}
            for own in worst_mistakes(mistakes, settings.mistakes)
        ],
        "mistake_count": len(mistakes),
    }
