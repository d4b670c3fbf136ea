"""Predictions as users get them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distlesion.core.files import write_csv
from distlesion.ensemble.prevalence import reweight
from distlesion.ensemble.trust import Trust

if TYPE_CHECKING:
    import pandas as pd

# No class may be named like one of the other columns.
COLUMNS = (
    "image",
    "prediction",
    "error",
    "file",
    "label",
    "split",
    "trained_on",
    "referral",
    "unfamiliarity",
)
LESION = "lesion_id"  # a further column, where rows are lesions
NOT_FINITE = "the model's output for it is not a number; copy the model again, or train it again"


@dataclass(frozen=True)
class Predictions:
    """One row per image or lesion. One that could not be predicted has an error, and NaN probabilities."""

    images: list[str]  # a lesion's are joined by "; "
    classes: list[str]
    probabilities: np.ndarray  # (images, classes)
    errors: list[str | None]
    trust: Trust = field(default_factory=Trust)
    unfamiliarity: np.ndarray | None = None
    outlines: dict[int, bytes] = field(default_factory=dict)  # by row, if the model has a segmenter
    doubts: list[list[str]] | None = None  # further reasons to refer each image
    lesions: list[str] | None = None  # their ids, if the rows are lesions
    unweighted: np.ndarray | None = None  # the probabilities before `reweighted`

    def __post_init__(self) -> None:
        """Makes a row that is not finite an error. It would otherwise pass for the first class."""
        finite = np.isfinite(self.probabilities).all(1)
        finite &= True if self.unfamiliarity is None else np.isfinite(self.unfamiliarity)
        errors = [own or (None if ok else NOT_FINITE) for own, ok in zip(self.errors, finite, strict=True)]
        failed = np.array([error is not None for error in errors], bool)
        object.__setattr__(self, "errors", errors)
        object.__setattr__(self, "probabilities", np.where(failed[:, None], np.nan, self.probabilities))

    @property
    def per(self) -> str:
        return "image" if self.lesions is None else "lesion"

    @property
    def even(self) -> np.ndarray:
        """The probabilities for equally common classes, which decide the referral."""
        return self.probabilities if self.unweighted is None else self.unweighted

    def reweighted(self, shares: np.ndarray | None) -> "Predictions":
        """For a clinic with these shares of the classes. No referral changes."""
        if shares is None:
            return self
        return replace(self, probabilities=reweight(self.even, shares), unweighted=self.even)

    @property
    def referrals(self) -> list[str | None] | None:
        """As in `Trust.referrals`, with None for an image that has an error."""
        reasons = self.trust.referrals(self.even, self.classes, self.unfamiliarity, self.doubts)
        if reasons is None:
            return None
        return [None if error else why for why, error in zip(reasons, self.errors, strict=True)]

    @property
    def predictions(self) -> list[str | None]:
        best = self.probabilities.argmax(1)
        return [None if error else self.classes[n] for n, error in zip(best, self.errors, strict=True)]

    def take(self, rows: list[int]) -> "Predictions":
        """These rows alone, without their outlines."""

        def taken(values: Any) -> Any:
            return values[rows] if isinstance(values, np.ndarray) else values and [values[n] for n in rows]

        by_row = ("images", "probabilities", "errors", "unfamiliarity", "doubts", "lesions", "unweighted")
        return replace(self, outlines={}, **{name: taken(getattr(self, name)) for name in by_row})

    def to_pandas(self) -> "pd.DataFrame":
        """The columns that `write` gives, with the probabilities in full."""
        import pandas as pd

        return pd.DataFrame(self._columns(self.probabilities.T, {}))

    def write(self, path: Path, synthetic: bool, **more: Sequence[object]) -> None:
        """Write the CSV file, with `more` columns at the end."""
        numbers = ([None if isnan(p) else f"{p:.6f}" for p in own] for own in self.probabilities.T.tolist())
        columns = self._columns(numbers, more)
        if synthetic:
            columns["trained_on"] = ["synthetic data"] * len(self.images)
        write_csv(path, list(columns), zip(*columns.values(), strict=True))

    def _columns(self, numbers: Iterable[Any], more: dict[str, Any]) -> dict[str, Any]:
        """`numbers` has a column for each class."""
        if referrals := self.referrals:
            more["referral"] = referrals
        if self.unfamiliarity is not None:
            scores = zip(self.unfamiliarity.tolist(), self.errors, strict=True)
            more["unfamiliarity"] = [None if error else round(score, 3) for score, error in scores]
        ids = {"image": self.images} | ({} if self.lesions is None else {LESION: self.lesions})
        answers = {"prediction": self.predictions, "error": self.errors}
        return ids | dict(zip(self.classes, numbers, strict=True)) | answers | more
