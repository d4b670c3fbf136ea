"""The `oct.*` settings."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from distlesion.core.errors import UserError, nearest
from distlesion.data.names import column_key
from distlesion.settings.fields import Changes, rules_of, section, setting
from distlesion.settings.schema import Config
from distlesion.settings.verbs import EvaluateConfig, PredictConfig, ServeConfig

# The measures of each kind of structure, with their dimension: 0 has no unit, 1 is a length and 2 an area.
MEASURES = {
    "layer": {"thickness": 1, "thickness_sd": 1, "top_undulation": 0, "bottom_undulation": 0},
    "cells": {"mean_area": 2, "area_sd": 2, "aspect": 0, "count": 0, "area": 2},
    "region": {"area": 2, "count": 0, "largest_area": 2, "height": 1, "width": 1},
}
BACKGROUND, IGNORE = "background", "ignore"  # what a legend may name besides structures
_TAKEN = (
    *("image", "label", "patient", "split", "unit", "synthetic"),
    *("prediction", "error", "file", "path", "trainedon"),
)


_measuring = partial(setting, changes=Changes.MODEL)
_masks = partial(setting, changes=Changes.MODEL | Changes.NETWORKS)
_boosting = partial(_measuring, searchable=True)


@dataclass
class PitchSettings:
    axial_pitch: float | None = _measuring(
        None, "Micrometres per pixel downwards, if the table gives none", 0.001
    )
    lateral_pitch: float | None = _measuring(
        None, "Micrometres per pixel along the scan, if the table gives none", 0.001
    )


@dataclass
class UNetConfig:
    width: int = setting(32, "Channels of the U-Net's first level", 4, 256)
    depth: int = setting(5, "How many times the U-Net halves the size", 2, 7)
    crop_height: int = setting(
        384, "The height of a training crop, after shrinking. Scans are segmented whole", 16, 4096
    )
    crop_width: int = setting(512, "The width of a training crop, after shrinking", 16, 4096)
    shrink: float = setting(
        1.0, "The U-Net sees scans this many times smaller. Masks are measured at full size", 1, 16
    )
    multitask: bool = setting(True, "`false` trains a U-Net for each structure")
    half_size: list[str] = setting([], "Structures that are also supervised at half size")


@dataclass
class BoostConfig:
    depth: int = _boosting(1, "The depth of each tree", 1, 12)
    lr: float = _boosting(0.1, "XGBoost's `eta`", 0.001, 1)
    max_rounds: int = _boosting(
        300, "The most boosting rounds. Cross-validation chooses how many are used", 1
    )
    min_child_weight: float = _boosting(2.0, "XGBoost's `min_child_weight`", 0)
    l2: float = _boosting(5.0, "XGBoost's `lambda`", 0)
    column_share: float = _boosting(0.7, "The share of the features that a tree may use", 0.1, 1)
    folds: int = _measuring(
        5,
        "Folds of patients for that cross-validation. Under k-fold, the split's own are used",
        2,
        20,
        unfair="it changes the rows that trials are scored on",
    )
    actors: int = setting(
        1, "xgboost-ray's actors, of one core each", 1, changes=Changes.NOTHING, unfair="a trial has one core"
    )


@dataclass
class OctConfig(PitchSettings):
    unit: str = _measuring("micrometre", "`pixel` needs no pitch", choices=("micrometre", "pixel"))
    start: str = _measuring("scans", "What the data holds", choices=("scans", "masks", "features"))
    normal: str | None = _measuring(None, "The healthy class")
    structures: dict[str, str] = _masks({}, "For each structure's name: `layer`, `cells` or `region`")
    unions: dict[str, list[str]] = _masks({}, "For a structure, the structures that it consists of")
    legend: dict[str, str | None] = _masks({}, "For a mask's index or colour, its structure")
    features: dict[str, str | None] = _measuring({}, "For each feature's name: `STRUCTURE.MEASURE`")
    split_cells: bool = _measuring(True, "Split touching cells with a watershed")
    min_pixels: int = _measuring(8, "Smaller pieces of a predicted mask are dropped", 0)
    unet: UNetConfig = section(UNetConfig)
    boost: BoostConfig = section(BoostConfig)

    def definition(self, feature: str) -> tuple[str, str]:
        """A feature's structure and measure."""
        structure, _, measure = (self.features[feature] or "").rpartition(".")
        return structure, measure

    @property
    def measured(self) -> set[str]:
        """The structures that features are taken from."""
        return {self.definition(feature)[0] for feature in self.features}

    @property
    def units(self) -> dict[str, str]:
        return {feature: self._unit(feature) for feature in self.features}

    def _unit(self, feature: str) -> str:
        structure, measure = self.definition(feature)
        length = "px" if self.unit == "pixel" else "\N{MICRO SIGN}m"
        power = MEASURES[self.structures[structure]][measure] if structure else 0
        return ("", length, f"{length}\N{SUPERSCRIPT TWO}")[power]

    def check(self) -> None:
        """Refuses settings that do not fit together."""
        _check_names("oct.structures", list(self.structures), (BACKGROUND, IGNORE, "image"))
        _check_names("oct.features", list(self.features), _TAKEN)
        if not self.features:
            raise UserError("oct.features is empty; declare some, as in {melanin_area: melanin.area}.")
        for name, kind in self.structures.items():
            if kind not in MEASURES:
                raise UserError(f"oct.structures: {name} cannot be a '{kind}'; {nearest(kind, MEASURES)}")
        named = {
            "unions": [name for whole, parts in self.unions.items() for name in (whole, *parts)],
            "legend": [name or "" for name in self.legend.values() if name not in (BACKGROUND, IGNORE)],
            "unet.half_size": self.unet.half_size,
            "features": [self.definition(name)[0] for name, text in self.features.items() if text],
        }
        for value in self.legend:
            if not re.fullmatch(r"\d+|#[0-9a-fA-F]{6}", value):
                raise UserError(f"oct.legend cannot have '{value}'; give an index, or a colour as '#ff0000'.")
        for feature, text in self.features.items():
            if "." not in (text or "") and (text or self.start != "features"):
                raise UserError(f"oct.features: {feature} is not defined; write STRUCTURE.MEASURE after it.")
        for key, names in named.items():
            for name in names:
                if name not in self.structures:
                    raise UserError(f"oct.{key}: '{name}' is no structure; {nearest(name, self.structures)}")
        for structure, measure in map(self.definition, self.features):
            if structure and measure not in (known := MEASURES[self.structures[structure]]):
                raise UserError(f"oct.features: {structure} has no '{measure}'; {nearest(measure, known)}")
        if self.unit == "pixel" and (self.axial_pitch or self.lateral_pitch):
            raise UserError("A pitch is given but oct.unit is pixel; set oct.unit=micrometre to use it.")
        if min(self.unet.crop_height, self.unet.crop_width) < 2**self.unet.depth:
            raise UserError(
                f"oct.unet.depth={self.unet.depth} would halve a crop to nothing; lower it, or set "
                f"oct.unet.crop_height and oct.unet.crop_width to at least {2**self.unet.depth}."
            )


@dataclass
class OctRecipe(Config):
    method: str = setting("oct", "", changes=Changes.EVERYTHING)
    oct: OctConfig = section(OctConfig)

    @property
    def columns(self) -> list[str]:
        return list(self.oct.features)

    def check(self) -> None:
        super().check()
        self.oct.check()
        check_by_scan(self.data.per)

    def default_space(self) -> dict[str, Any]:
        return {
            "oct.boost.depth": "1 to 4",
            "oct.boost.lr": "0.03 to 0.3 log",
            "oct.boost.min_child_weight": "0.5 to 10 log",
            "oct.boost.l2": "0.5 to 30 log",
            "oct.boost.column_share": "0.4 to 1",
        }

    def unsearchable(self, key: str) -> str:
        rules = rules_of(OctRecipe)[key]
        if key.startswith("oct.boost.") or rules.unfair or rules.changes == Changes.EVERYTHING:
            return super().unsearchable(key)
        return "trials share one U-Net and its features, and differ only in oct.boost.*"


@dataclass
class OctPredictConfig(PredictConfig):
    oct: PitchSettings = section(PitchSettings)


@dataclass
class OctEvaluateConfig(EvaluateConfig):
    oct: PitchSettings = section(PitchSettings)


@dataclass(repr=False)
class OctServeConfig(ServeConfig):
    oct: PitchSettings = section(PitchSettings)


def check_by_scan(per: str | None) -> None:
    if per == "lesion":
        raise UserError("data.per=lesion is for photographs; leave it out, as an OCT model answers by scan.")


def _check_names(key: str, names: list[str], taken: tuple[str, ...]) -> None:
    """Names must suit files and columns, and differ by more than case or punctuation."""
    seen = set(taken)
    for name in names:
        if not re.fullmatch(r"[^\W\d_]\w*", name) or column_key(name) in seen:
            raise UserError(f"{key} cannot have '{name}'; give a new name of letters, digits and _.")
        seen.add(column_key(name))
