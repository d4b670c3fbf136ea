"""One answer for each lesion, from the answers for its images."""

from collections.abc import Sequence

import numpy as np

from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import Trust


class Lesions:
    """Which rows show the same lesion. Lesions are in the order of their first rows."""

    def __init__(self, names: Sequence[str]) -> None:
        """`names` has each row's lesion."""
        self.rows: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            self.rows.setdefault(name, []).append(row)

    def mean(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Each lesion's mean along the axis of rows."""
        return np.stack([values.take(rows, axis).mean(axis) for rows in self.rows.values()], axis)


def by_lesion(found: Predictions, lesions: Sequence[str]) -> Predictions:
    """A row for each name in `lesions`, which has the lesion of each image that `found` has a row for.

    A lesion gets no answer if one of its images has an error, as the rest might look harmless without it.
    """
    own, trust = Lesions(lesions), found.trust
    raw = Trust(1 / trust.temperature).calibrate(found.probabilities)
    errors = [
        "; ".join(f"{found.images[n]}: {found.errors[n]}" for n in rows if found.errors[n]) or None
        for rows in own.rows.values()
    ]
    scores = None if found.unfamiliarity is None else own.mean(found.unfamiliarity)
    return Predictions(list(own.rows), found.classes, trust.calibrate(own.mean(raw)), errors, trust, scores)
