"""Predictions as a file for the ISIC challenge's scorer."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distlesion.core.errors import UserError
from distlesion.core.files import write_csv
from distlesion.core.words import some
from distlesion.data.diagnoses import AKIEC, CHALLENGE_CLASSES, challenge_class
from distlesion.data.names import column_key
from distlesion.ensemble.predictions import LESION, Predictions

MILK10K = "milk10k"  # its rows are lesions, and macro F1 ranks it
FORMATS = {
    "isic": CHALLENGE_CLASSES,
    "isic2018": ("MEL", "NV", "BCC", AKIEC, "BKL", "DF", "VASC"),
    MILK10K: (AKIEC, "BCC", "BEN_OTH", "BKL", "DF", "INF", "MAL_OTH", "MEL", "NV", "SCCKA", "VASC"),
}
_RENAMED = {
    "isic": {AKIEC: "AK"},
    "isic2018": {"AK": AKIEC, "SCC": AKIEC},
    MILK10K: {"AK": AKIEC, "SCC": "SCCKA"},
}


def submission_columns(classes: Sequence[str], format: str = "isic") -> dict[str, str]:
    """The submission's column for each of a model's classes."""
    own = {column_key(column): column for column in FORMATS[format]}
    codes = {name: own.get(column_key(name)) or challenge_class(name) or "" for name in classes}
    columns = {name: _RENAMED[format].get(code, code) for name, code in codes.items()}
    if foreign := [name for name, column in columns.items() if column not in FORMATS[format]]:
        remedy = "data.label_map" + ("" if format == MILK10K else " or data.isic_classes=always")
        raise UserError(
            f"format={format} has the classes {', '.join(FORMATS[format])}, but the model also has "
            f"{some(foreign)}; use format=table, or train with {remedy}."
        )
    return columns


def check_image_names(images: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(images).items() if count > 1]:
        raise UserError(
            f"A submission has one row for each name, but several files are called {some(repeated)}; "
            "give one of each, or use format=table."
        )


def is_submission(start: bytes) -> bool:
    """Whether a file begins as a submission does. Ground truth has the same header, but only 0 and 1."""
    header, *rows = start.decode(errors="replace").split("\n")
    values = {cell for row in rows[:-1] for cell in row.split(",")[1:]}
    headers = [",".join(_header(format)) for format in FORMATS]
    return header in headers and any(value.startswith("0.") and value[2:].strip("0\r") for value in values)


def write_submission(path: Path, predictions: Predictions, format: str = "isic") -> None:
    """A class that the model lacks gets 0, and so does every class of a row that has an error.

    For MILK10k the rows are lesions, whose probabilities must hold for the mix of classes among them.
    """
    columns, ids = submission_columns(predictions.classes, format), predictions.lesions or predictions.images
    check_image_names(ids)
    into = np.array([[column == name for name in FORMATS[format]] for column in columns.values()], float)
    scores = (predictions.probabilities @ into).clip(0, 1)
    good = np.array([error is None for error in predictions.errors])
    scores[~good] = 0
    if format == MILK10K and good.any():
        scores[good] = np.apply_along_axis(_for_f1, 0, scores[good])
    else:
        order = into.argmax(1)  # of equal probabilities, the model's first class wins, as in the report
        scores[good] = _decisive(scores, order[scores[:, order].argmax(1)])[good]
    write_csv(path, _header(format), ([id, *row] for id, row in zip(ids, scores.tolist(), strict=True)))


def _header(format: str) -> list[str]:
    return [LESION if format == MILK10K else "image", *FORMATS[format]]


def _for_f1(scores: np.ndarray) -> np.ndarray:
    """One class's probabilities, rescaled so that those above 0.5 give the best F1 that they let one expect.

    The scorer takes each class by itself, and a value above 0.5 as a yes. The order stays, and so does AUC.
    """
    ranked = np.sort(scores)[::-1]
    expected = 2 * ranked.cumsum() / (np.arange(1, len(ranked) + 1) + ranked.sum())
    if np.prod(1 - ranked) >= expected.max():  # no yes at all scores 1 if the class is absent
        return scores / 2
    # A row raises the expected F1 exactly if its probability is above half of it.
    cut = expected.max() / 2
    return np.interp(scores, [0, cut, 1], [0, 0.5, 1])


def _decisive(scores: np.ndarray, best: np.ndarray) -> np.ndarray:
    """The scorer takes a value above 0.5 as a yes, so the predicted class, and no other, must have one."""
    chosen = np.arange(scores.shape[1]) == best[:, None]
    return np.where(chosen, np.maximum(scores, 0.5 + scores / 1e6), np.minimum(scores, 0.5))
