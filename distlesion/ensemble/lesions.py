"""One answer for each lesion: the mean of its images' probabilities, taken before calibration.

A geometric mean, and weights by the type of image, did no better on validation rows (docs/predict.md).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import SEPARATOR, Trust


class Lesions:
    """Which rows show the same lesion. Lesions are in the order of their first rows."""

    def __init__(self, names: Sequence[str]) -> None:
        """`names` has each row's lesion."""
        self.rows: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            self.rows.setdefault(name, []).append(row)
        self._order = np.array([row for rows in self.rows.values() for row in rows], int)
        self._sizes = np.array(list(map(len, self.rows.values())), int)
        self._starts = self._sizes.cumsum() - self._sizes
        places = {name: place for place, name in enumerate(self.rows)}
        self.of_rows = [places[name] for name in names]  # each row's lesion, by its place

    def firsts[T](self, values: Sequence[T]) -> list[T]:
        return [values[rows[0]] for rows in self.rows.values()]

    def joined(self, texts: Sequence[str | None]) -> list[str]:
        """Each lesion's texts in one cell."""
        return [SEPARATOR.join(filter(None, (texts[n] for n in rows))) for rows in self.rows.values()]

    def mean(self, probabilities: np.ndarray) -> np.ndarray:
        """From (..., images, classes) to (..., lesions, classes)."""
        sums = np.add.reduceat(probabilities[..., self._order, :], self._starts, axis=-2)
        return sums / self._sizes[:, None].astype(sums.dtype)

    def worst(self, unfamiliarity: np.ndarray) -> np.ndarray:
        """One unfamiliar image spoils its lesion's mean, so the highest score counts."""
        return np.maximum.reduceat(unfamiliarity[self._order], self._starts)


def by_lesion(found: Predictions, lesions: Sequence[str]) -> Predictions:
    """A row for each name in `lesions`, which has the lesion of each image that `found` has a row for.

    A lesion gets no answer if one of its images has an error, as the rest might look harmless without it.
    """
    own, trust = Lesions(lesions), found.trust
    mean = trust.calibrate(own.mean(Trust(1 / trust.temperature).calibrate(found.probabilities)))
    faults = [error and f"{image}: {error}" for image, error in zip(found.images, found.errors, strict=True)]
    errors = [error or None for error in own.joined(faults)]
    scores = None if found.unfamiliarity is None else own.worst(found.unfamiliarity)
    names = list(own.rows)
    return Predictions(own.joined(found.images), found.classes, mean, errors, trust, scores, lesions=names)


def for_each_image(combined: Predictions, lesions: Sequence[str], found: Predictions) -> Predictions:
    """Gives each image its lesion's answer. `combined` is from `by_lesion(found, lesions)`."""
    return replace(combined.take(Lesions(lesions).of_rows), outlines=found.outlines)
