"""Two models' scores on the same rows, and their difference with its interval."""

from collections.abc import Sequence

import numpy as np

from distlesion.reporting.intervals import Bootstrap, interval

type Score = dict[str, float] | None  # its value, low and high; None if it cannot be scored


def paired(before: np.ndarray, after: np.ndarray) -> dict[str, Score]:
    """`before`, `after`, and their `difference`, from any two scores that one `Bootstrap` has drawn."""
    return {"before": interval(before), "after": interval(after), "difference": interval(after - before)}


def paired_difference(
    before: Sequence[str], after: Sequence[str], labels: Sequence[str], groups: Sequence[str]
) -> dict[str, dict[str, Score]]:
    """`balanced_accuracy` and `accuracy`, each as `paired` gives it.

    `before` and `after` name each row's predicted class, so the two models need not know the same classes.
    """
    bootstrap, truth, answers = Bootstrap(groups), np.asarray(labels), [np.asarray(before), np.asarray(after)]
    return {
        "balanced_accuracy": paired(*(bootstrap.balanced_accuracy(own, truth) for own in answers)),
        "accuracy": paired(*(bootstrap.mean(own == truth) for own in answers)),
    }
