"""model.json: which networks make the final model, how each wants its images, and their weights."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from distlesion.core.errors import UserError
from distlesion.data.diagnoses import challenge_class
from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.preparation import Preparation
from distlesion.ensemble.trust import Trust
from distlesion.models.architecture import Architecture
from distlesion.models.traits import IN_COLOUR, Ranges
from distlesion.runs.checksums import network_checksums, stays_inside
from distlesion.runs.folder import RunFolder, write_json
from distlesion.settings.networks import HEADS, EnsembleConfig, GridConfig, SegmentConfig
from distlesion.settings.reading import convert
from distlesion.settings.sources import DataConfig


@dataclass(frozen=True)
class SavedNetwork:
    name: str
    architecture: Architecture
    side: int
    fit: str
    views: int
    weights: list[float]  # of each head; over all networks they sum to 1
    steps: dict[str, Any] = field(default_factory=dict)  # the rest of its Preparation
    encoder: dict[str, Any] | None = None  # of patient fields
    ranges: dict[str, list[float]] | None = None  # of the validation pictures' traits

    @property
    def preparation(self) -> Preparation:
        return Preparation(self.side, self.fit, **self.steps)

    @property
    def field_encoder(self) -> FieldEncoder | None:
        return FieldEncoder(**self.encoder) if self.encoder else None

    def check(self, classes: int) -> None:
        own = self.architecture
        _require(stays_inside(self.name), "it names a network outside its folder")
        _require(isinstance(own.backbone, str), "a backbone has no name")
        _require(own.classes == classes, "a network has another number of classes")
        _require(own.heads and set(own.heads) <= set(HEADS), "a network has no known heads")
        _require(len(self.weights) == len(own.heads) and min(self.weights) >= 0, "a head lacks a weight")
        _check_settings(DataConfig, size=own.size, fit=self.preparation.fit)
        _require(self.side in range(own.size, 2 * own.size + 1), "a network's side does not fit its size")
        _check_settings(GridConfig, head_width=own.head_width)
        _check_settings(EnsembleConfig, views=self.views)
        encoder = self.field_encoder
        _require(own.fields == (encoder.width if encoder else 0), "its fields do not fit")
        _require(all(low <= high for low, high in (self.ranges or {}).values()), "a range is empty")


@dataclass(frozen=True)
class SavedSegmenter:
    name: str
    width: int
    depth: int
    preparation: dict[str, Any]

    def check(self) -> None:
        _require(stays_inside(self.name), "it names a network outside its folder")
        size = Preparation(**self.preparation).side
        _check_settings(SegmentConfig, size=size, width=self.width, depth=self.depth)


@dataclass(frozen=True)
class SavedModel:
    classes: list[str]
    networks: list[SavedNetwork]
    synthetic: bool
    segmenter: SavedSegmenter | None = None
    trust: Trust = field(default_factory=Trust)
    checksums: dict[str, str] = field(default_factory=dict)  # of its files, once it is saved

    @property
    def field_encoders(self) -> list[FieldEncoder]:
        return [encoder for network in self.networks if (encoder := network.field_encoder)]

    @property
    def fields(self) -> list[str]:
        """The patient fields that it can use."""
        return list(dict.fromkeys(name for encoder in self.field_encoders for name in encoder.names))

    def ranges_of(self, network: SavedNetwork) -> Ranges:
        """Version 0.4.0 saved no ranges. A model of melanomas and nevi is taken to expect colour."""
        pigmented = {"MEL", "NV"} <= set(map(challenge_class, self.classes))
        return network.ranges or (IN_COLOUR if pigmented else {})

    def save(self, run: RunFolder) -> None:
        """Its networks must be in the folder already."""
        names = [own.name for own in (self.segmenter, *self.networks) if own]
        write_json(run.model, asdict(replace(self, checksums=network_checksums(run, names))))

    def check(self) -> None:
        classes, trust = self.classes, self.trust
        named = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
        _require(named, "a class is no text")
        _require(len(set(classes)) == len(classes) > 1, "it needs two or more distinct classes")
        _require(self.networks, "it lists no network")
        for network in self.networks:
            network.check(len(classes))
        if self.segmenter:
            self.segmenter.check()
        else:
            _require(all(own.preparation.margin is None for own in self.networks), "it lacks its segmenter")
        total = sum(sum(own.weights) for own in self.networks)
        _require(abs(total - 1) < 1e-3, "its weights do not sum to 1")
        _require(0.01 < trust.temperature < 100, "its temperature is out of range")
        _require(trust.per in ("image", "lesion"), "it answers neither by image nor by lesion")
        _require(set(trust.watched + trust.others) <= set(classes), "it refers a class that it lacks")
        _require(all(threshold <= 1 for _, threshold in trust.groups(classes)), "a threshold is out of range")
        if trust.unfamiliar_above is not None:
            scored = all(own.architecture.familiarity for own in self.networks)
            _require(scored and math.isfinite(trust.unfamiliar_above), "it cannot score unfamiliar images")

    @classmethod
    def load(cls, run: RunFolder) -> "SavedModel":
        saved = run.read_model()
        try:
            networks = [
                SavedNetwork(**network | {"architecture": Architecture(**network["architecture"])})
                for network in saved["networks"]
            ]
            segmenter = SavedSegmenter(**saved["segmenter"]) if saved.get("segmenter") else None
            trust, checksums = Trust(**saved.get("trust", {})), saved.get("checksums", {})
            model = cls(saved["classes"], networks, saved["synthetic"], segmenter, trust, checksums)
            model.check()
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f", as {error}" if isinstance(error, _Invalid) else ""
            raise UserError(f"{run.model} is damaged{cause}; {run.remedy}.") from None
        return model


class _Invalid(ValueError):
    """Its text ends the sentence "model.json is damaged, as ..."."""


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _Invalid(fault)


def _check_settings(section: Any, **values: Any) -> None:
    """Each value must be one that the setting of its name allows."""
    for name, value in values.items():
        try:
            allowed = convert(name, value, section)
        except UserError:
            allowed = None
        valid = value is not None and repr(allowed) == repr(value)
        _require(valid, f"a network's {name} cannot be {value!r}")
