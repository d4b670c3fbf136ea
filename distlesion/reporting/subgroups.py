"""Results by sex, age band, site, source and skin type."""

from typing import Any

import numpy as np

from distlesion.core.words import TIE
from distlesion.reporting.intervals import Bootstrap, interval, proportion
from distlesion.reporting.scored import Scored
from distlesion.reporting.strata import MIN_GROUPS, aliases, stratify


def score_subgroups(scored: Scored) -> dict[str, dict[str, Any]]:
    """The figures for each value of each field."""
    right = scored.answers == scored.labels
    recalls = np.bincount(scored.labels, right) / np.bincount(scored.labels).clip(1)
    strata = stratify(scored.samples, scored.data)
    hidden = aliases(strata, scored.groups)
    return {
        field: {
            hidden.get((field, value), value): _score(scored, np.array(rows), recalls)
            for value, rows in values.items()
        }
        for field, values in strata.items()
    }


def _score(scored: Scored, rows: np.ndarray, recalls: np.ndarray) -> dict[str, Any]:
    groups, labels, answers = [scored.groups[row] for row in rows], scored.labels[rows], scored.answers[rows]
    present, counts = np.unique(labels, return_counts=True)
    figures: dict[str, Any] = {
        "images": len(rows),
        "groups": len(set(groups)),
        "counts": {scored.predictions.classes[own]: int(n) for own, n in zip(present, counts, strict=True)},
        "balanced_accuracy": None,
        # A subgroup that lacks a class is compared with the whole set's mean over the classes that it has.
        "whole_set": float(recalls[present].mean()),
        "accuracy": None,
    }
    if len(set(groups)) >= MIN_GROUPS:
        bootstrap = Bootstrap(groups)
        figures["balanced_accuracy"] = interval(bootstrap.balanced_accuracy(answers, labels))
        figures["accuracy"] = interval(bootstrap.mean(answers == labels))
    # For a subgroup of one class, accuracy is that class's recall.
    whole = {"balanced_accuracy" if len(present) > 1 else "accuracy": figures["whole_set"]}
    others = np.isin(scored.predictions.classes, scored.predictions.trust.others)[scored.labels]
    sensitivities = {
        "sensitivity": (scored.flagged, scored.cases),
        "referred": (scored.referred, scored.cases),
        "others_referred": (scored.referred, others),
    }
    for key, (caught, cases) in sensitivities.items():
        figures[key] = None if caught is None else proportion(caught[rows], cases[rows], groups)
        if caught is not None and figures[key]:
            whole[key] = caught[cases].mean()
    below = [
        key for key, score in whole.items() if figures["accuracy"] and figures[key]["high"] < score - TIE
    ]
    return figures | {"below": below}
