"""95% intervals from a bootstrap over groups, since images of one lesion or patient are not independent.

docs/report.md gives the method and its coverage, which experiments/interval_coverage.py measures.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

DRAWS = 2000


class Bootstrap:
    """Seeded draws of the groups. Every score is taken on the same draws, so differences are paired.

    Groups are weighted at random rather than drawn (Rubin's Bayesian bootstrap), so that no draw loses a
    rare class. That alone is too sure of small samples: 15 right of 15 would have no width. So each draw
    has one unseen group more, all right or all wrong by a coin. For one proportion of single images,
    this is the mid-P binomial interval.
    """

    def __init__(self, groups: Sequence[str]) -> None:
        names, index = np.unique(groups, return_inverse=True)
        self._groups = sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
        self._weights = np.random.default_rng(0).standard_exponential((DRAWS, len(names)), np.float32)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of one value for each row: first as it was observed, and then in each draw."""
        worst, best = (0, 1) if values.dtype == bool else (values.min(), values.max())
        return self._mean_of_strata(values, np.ones((len(values), 1)), worst, best)

    def share(self, values: np.ndarray, *among: np.ndarray) -> np.ndarray:
        """As `mean`, of values from 0 to 1 and over the rows `among`. Several such sets count equally."""
        return self._mean_of_strata(values, np.column_stack(among), 0, 1)

    def balanced_accuracy(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """First as it was observed, and then in each draw. Rows of a single class give NaN."""
        if len(classes := np.unique(labels)) < 2:
            return np.full(DRAWS + 1, np.nan)
        return self._mean_of_strata(predictions == labels, labels[:, None] == classes, 0, 1)

    def _mean_of_strata(
        self, values: np.ndarray, strata: np.ndarray, worst: float, best: float
    ) -> np.ndarray:
        sizes, totals = (self._groups @ own.astype(float) for own in (strata, strata * values[:, None]))
        # The unseen group is as large as that of a typical image. The strata share it, the smallest
        # taking most, so that many strata do not add up to a bias.
        typical = np.square(sizes).sum(0) / sizes.sum(0)
        shares = typical / sizes.sum(0)
        random = np.random.default_rng(1)
        unseen = typical * random.standard_gamma(shares / shares.sum(), (DRAWS, len(shares)))
        # Two models that differ anywhere may differ on the unseen group too, so each has its own coin.
        coin = np.random.default_rng(zlib.crc32(totals.tobytes())).choice([worst, best], (DRAWS, 1))
        sums, counts = np.hsplit(self._weights @ np.hstack([totals, sizes]).astype(np.float32), 2)
        drawn = ((sums + coin * unseen) / (counts + unseen)).clip(worst, best)
        return np.vstack([totals.sum(0) / sizes.sum(0), drawn]).mean(1)


def interval(scores: np.ndarray) -> dict[str, float] | None:
    """Sums up a score from `Bootstrap`, or the difference of two. None if it cannot be scored."""
    return None if np.isnan(scores[0]) else _ends(scores)


def mean_interval(values: np.ndarray, groups: Sequence[str]) -> dict[str, float]:
    return _ends(Bootstrap(groups).mean(values))


def _ends(scores: np.ndarray) -> dict[str, float]:
    value, (low, high) = float(scores[0]), np.quantile(scores[1:], [0.025, 0.975]).tolist()
    return {"value": value, "low": min(low, value), "high": max(high, value)}


def proportion(of: np.ndarray, among: np.ndarray, groups: Sequence[str]) -> dict[str, Any] | None:
    """The share of the rows `among` that are also `of`, with its interval and counts. None without rows."""
    if not among.any():
        return None
    share = mean_interval(of[among], np.asarray(groups)[among].tolist())
    return share | {"count": int(of[among].sum()), "images": int(among.sum())}
