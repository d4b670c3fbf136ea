"""The `data.*` settings: how to read a user's folders and tables, and how to prepare the pictures."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from distlesion.settings.fields import Changes, setting

_reading = partial(setting, changes=Changes.EVERYTHING)
_place = partial(setting, changes=Changes.NOTHING)  # a run compares its data by content
_preparing = partial(setting, batches=True, decodes=True, searchable=True)
_per = partial(
    setting,
    about="`lesion` combines a lesion's images into one answer. By default, a model answers as it was fitted",
    choices=("image", "lesion"),
    changes=Changes.REPORT,
)


@dataclass
class TableSettings:
    """How `predict` reads its table."""

    id_column: str | None = _reading(None, "The column that names each image's file")
    sheet: str | None = _reading(None, "The only sheet to read from a workbook")
    encoding: str = _place("cp1252", "The code page of text tables that are neither UTF-8 nor UTF-16")
    where: dict[str, Any] = _reading({}, "Keep only the images that have these values in these columns")
    lesion_column: str | None = _reading(None, "The column of lesion ids")
    patient_column: str | None = _reading(None, "The column of patient ids")

    def for_reader(self, **more: Any) -> "ReaderSettings":
        return ReaderSettings(**{own.name: getattr(self, own.name) for own in fields(TableSettings)}, **more)


@dataclass
class ReaderSettings(TableSettings):
    skip_bad: bool = _reading(False, "Go on without the files and rows that cannot be used")
    images: str | None = _place(None, "The folder of the images, for tables that have none beside them")
    masks: str | None = _place(None, "The folder of the lesion masks, if they do not lie beside the images")
    label_column: str | None = _reading(None, "The column that holds the class")
    onehot_columns: list[str] = _reading([], "In its place, a column of 0 and 1 for each class")
    split_column: str | None = _reading(None, "The column that says train, validation or test")
    name_pattern: str | None = _place(None, "A regular expression that finds the patient in a file's name")
    infer_ids: bool = _place(True, "`false` takes patient and lesion ids only as the tables write them")
    keep_split: bool = _reading(True, "`false` ignores a split that comes with the data")
    shared_ids: bool = _reading(False, "Equal patient or lesion ids in two sources mean the same one")
    label_map: dict[str, str | None] = _reading({}, "Renames labels. `null` leaves a label out")
    isic_classes: str = _reading(
        "never", "When labels become ISIC 2019's classes", choices=("never", "merged", "always")
    )
    classes: list[str] = _reading([], "Keep only these classes, after any renaming")
    class_level: int | None = _place(None, "The level of folders that names the class; 1 is the outermost")
    patient_level: int | None = _reading(None, "The level of folders that names the patient")


@dataclass
class PredictedData(TableSettings):
    per: str | None = _per(None)


@dataclass
class EvaluatedData(ReaderSettings):
    per: str | None = _per(None)


@dataclass
class DataConfig(ReaderSettings):
    per: str = _per("image")
    size: int = _preparing(224, "The side of a network's input, in pixels", 32, 2048, per_backbone=True)
    fit: str = _preparing(
        "squash",
        "How a picture becomes square: `squash` keeps all of it, `crop` its centre",
        choices=("squash", "crop"),
        per_backbone=True,
    )
    crop: float = _preparing(
        1.0,
        "The share of that square's side which a network sees: at random in training, else the centre",
        0.5,
        1,
        per_backbone=True,
    )
    crop_borders: bool = _preparing(
        False, "Cut away a dermatoscope's dark surround", changes=Changes.NETWORKS | Changes.SEGMENTER
    )
    shades_of_grey: bool = _preparing(
        False, "Remove each picture's colour cast", changes=Changes.NETWORKS | Changes.SEGMENTER
    )

    @property
    def side(self) -> int:
        """The side of the stored square, of which a network sees `size` pixels."""
        return round(self.size / self.crop)
