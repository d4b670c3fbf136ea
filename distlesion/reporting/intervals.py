"""95% intervals from a bootstrap over groups, since images of one lesion or patient are not independent."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

DRAWS = 2000


class Bootstrap:
    """Seeded draws of the groups. Every score is taken on the same draws, so differences are paired.

    Groups are weighted at random rather than drawn (Rubin's Bayesian bootstrap), so that no draw loses a
    rare class.
    """

    def __init__(self, groups: Sequence[str]) -> None:
        names, index = np.unique(groups, return_inverse=True)
        self._groups = sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
        self._weights = np.random.default_rng(0).standard_exponential((DRAWS, len(names)), np.float32)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of one value per row: as found, then in each draw."""
        return self._sums(values[:, None])[:, 0] / self._sums(np.ones((len(values), 1)))[:, 0]

    def balanced_accuracy(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """As found, then in each draw."""
        classes = labels[:, None] == np.unique(labels)
        return (self._sums(classes & (predictions == labels)[:, None]) / self._sums(classes)).mean(1)

    def _sums(self, columns: np.ndarray) -> np.ndarray:
        totals = self._groups @ columns.astype(float)
        return np.vstack([totals.sum(0), self._weights @ totals.astype(np.float32)])


def interval(scores: np.ndarray) -> dict[str, float]:
    """Sums up a score from `Bootstrap`, or the difference of two."""
    low, high = np.quantile(scores[1:], [0.025, 0.975])
    return {"value": float(scores[0]), "low": float(low), "high": float(high)}
