"""What a report says of any model on labelled images: `test` in metrics.json, and its part of the page."""

from typing import Any

import numpy as np

from distlesion.data.titles import Titles
from distlesion.reporting.intervals import Bootstrap, interval, proportion
from distlesion.reporting.malignancy import score_malignancy
from distlesion.reporting.metrics import measure
from distlesion.reporting.scope import scope_of
from distlesion.reporting.score_charts import score_charts
from distlesion.reporting.scored import Scored
from distlesion.reporting.sharing import FEWEST_GROUPS
from distlesion.reporting.strata import MIN_GROUPS, SKIN_TYPES
from distlesion.reporting.subgroups import score_subgroups
from distlesion.reporting.trust import measure_trust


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
    scope = scope_of(figures)
    return figures | {
        "per": found.per,
        "scope": scope,
        "interval": interval(bootstrap.balanced_accuracy(scored.answers, labels)),
        "accuracy_interval": interval(bootstrap.mean(right)),
        "groups": len(set(groups)),
        "watched": watched if scored.watched else None,
        "baseline": {
            "class": found.classes[counts.argmax()],
            "accuracy": float(counts.max() / len(labels)),
            "balanced_accuracy": None if scope["unscored"] else 1 / len(scope["classes"]),
        },
        **measure_trust(
            found.trust, found.probabilities, labels, found.classes, found.unfamiliarity, groups, found.doubts
        ),
        "malignancy": score_malignancy(scored),
        "subgroups": score_subgroups(scored),
    }


def page_values(scored: Scored, test: dict[str, Any], titles: Titles) -> dict[str, Any]:
    """The values that the shared templates need beside `test`."""
    found = scored.predictions
    return {
        "noun": found.per,  # what a row is: an image or a lesion
        "rule": found.trust,
        "titles": titles,
        "charts": score_charts(scored, test, titles),
        "min_groups": MIN_GROUPS,
        "fewest_groups": FEWEST_GROUPS,
        "skin_types": SKIN_TYPES,
        "mistake_count": int((scored.answers != scored.labels).sum()),
    }
