"""Chooses the few members that keep an ensemble's validation score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distlesion.ensemble.trust import class_weights

PARTS = 5
MARGIN = 1.645  # standard errors, for a one-sided 95% bound
BRIER_TOLERANCE = 0.025  # balanced accuracy can hold by luck, so the steadier Brier score is tested too
# The cost of running the whole ensemble, counted in Brier score. It only decides between near equals.
PRICE = 0.01


@dataclass(frozen=True)
class Pool:
    """Members under one way of predicting, such as with all views or with one."""

    probabilities: np.ndarray  # (members, rows, classes)
    weights: np.ndarray
    trunks: np.ndarray  # the index of each member's trunk
    costs: np.ndarray  # of each trunk; further heads on it are free

    def cost(self, kept: Sequence[int]) -> float:
        return float(self.costs[np.unique(self.trunks[list(kept)])].sum())

    def shares(self, kept: Sequence[int]) -> np.ndarray:
        """The kept members' weights in their old proportions, and 0 for the others."""
        weights = np.where(np.isin(np.arange(len(self.weights)), kept), self.weights, 0)
        return weights / weights.sum()

    def mean(self, kept: Sequence[int]) -> np.ndarray:
        return np.tensordot(self.shares(kept), self.probabilities, 1)

    def grow(self, labels: np.ndarray, rows: np.ndarray) -> Iterator[list[int]]:
        """Yields ever larger sets. Each adds the member that gives the best Brier score for its cost."""
        weighted = self.probabilities[:, rows] * self.weights[:, None, None]
        kept, left = list[int](), np.flatnonzero(self.weights).tolist()
        while left:
            totals = (self.weights[kept].sum() + self.weights[left])[:, None, None]
            means = (weighted[kept].sum(0) + weighted[left]) / totals
            losses = _squared_errors(means, labels[rows]) @ class_weights(labels[rows])
            costs = np.array([self.cost([*kept, member]) for member in left]) / self.costs.sum()
            yield (kept := [*kept, left.pop(np.argmin(losses + PRICE * costs))])


def prune(
    pools: Sequence[Pool], labels: np.ndarray, groups: Sequence[str], tolerance: float
) -> tuple[int, list[int]]:
    """Returns the index of a pool, and the members to keep of it.

    The whole first pool is the ensemble to be matched. Each pool offers its fewest members that match it,
    and the cheapest offer wins.
    """
    everyone = np.flatnonzero(pools[0].weights).tolist()
    whole, parts = pools[0].mean(everyone), np.unique(groups, return_inverse=True)[1] % PARTS
    weights = class_weights(labels)

    def worsening(loss: Callable[[np.ndarray, np.ndarray], np.ndarray], probabilities: np.ndarray) -> float:
        """An upper bound on the rise in a loss. With few rows it is high, so more members stay."""
        rises = loss(probabilities, labels) - loss(whole, labels)
        return float(weights @ rises + MARGIN * np.linalg.norm(weights * (rises - weights @ rises)))

    def keeps_score(probabilities: np.ndarray) -> bool:
        accurate = worsening(_mistakes, probabilities) <= tolerance + 1e-9
        return accurate and worsening(_squared_errors, probabilities) <= max(BRIER_TOLERANCE, tolerance)

    offers = [(0, everyone)]
    for index, pool in enumerate(pools if parts.any() else []):
        # The best few of many look too good on the rows that chose them. So a number of members must
        # also keep the score when each part of the rows is predicted by members that the others chose.
        rivals = (pool.grow(labels, parts != part) for part in np.unique(parts))
        for kept, *chosen in zip(pool.grow(labels, parts >= 0), *rivals, strict=True):
            unseen = np.stack([pool.mean(own) for own in chosen])[parts, np.arange(len(parts))]
            if keeps_score(unseen) and keeps_score(pool.mean(kept)):
                offers.append((index, kept))
                break
    return min(offers, key=lambda offer: (pools[offer[0]].cost(offer[1]), len(offer[1])))


def _mistakes(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One for each row. Their mean for equally common classes is 1 less the balanced accuracy."""
    return (probabilities.argmax(-1) != labels).astype(float)


def _squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One for each row. Their mean for equally common classes is the Brier score."""
    truth = np.eye(probabilities.shape[-1])[labels]
    return np.square(probabilities - truth).sum(-1)
