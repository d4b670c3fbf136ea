"""model.json: which networks make the final model, how each wants its images, and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.preparation import Preparation
from distlesion.ensemble.members import Member
from distlesion.ensemble.trust import Trust
from distlesion.errors import UserError
from distlesion.inference.folder import ExportFolder
from distlesion.models.architecture import Architecture
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.training.units import LesionSegmenter, Unit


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

    @classmethod
    def of(cls, unit: Unit, run: RunFolder, classes: int, weights: list[float]) -> "SavedNetwork":
        config, steps = unit.config, asdict(Preparation.of(unit.config))
        result = read_json(run.network(unit.name).result)
        architecture = replace(Architecture.of(config, classes), familiarity=bool(result.get("familiarity")))
        if encoder := result.get("encoder"):
            width = FieldEncoder(**encoder).width
            architecture = replace(architecture, fields=width, fields_shortcut=config.metadata.shortcut)
        side, fit = steps.pop("side"), steps.pop("fit")
        return cls(unit.name, architecture, side, fit, config.ensemble.views, weights, steps, encoder)

    @property
    def preparation(self) -> Preparation:
        return Preparation(self.side, self.fit, **self.steps)

    @property
    def field_encoder(self) -> FieldEncoder | None:
        return FieldEncoder(**self.encoder) if self.encoder else None


@dataclass(frozen=True)
class SavedSegmenter:
    name: str
    width: int
    depth: int
    preparation: dict[str, Any]


@dataclass(frozen=True)
class SavedModel:
    classes: list[str]
    networks: list[SavedNetwork]
    synthetic: bool
    segmenter: SavedSegmenter | None = None
    trust: Trust = field(default_factory=Trust)

    @classmethod
    def of(
        cls,
        run: RunFolder,
        units: Sequence[Unit],
        weights: Mapping[Member, float],
        classes: list[str],
        folds: int,
        synthetic: bool,
        trust: Trust,
    ) -> "SavedModel":
        networks = [
            SavedNetwork.of(unit, run, len(classes), [weights[member] / folds for member in unit.members])
            for unit in units
        ]
        segmenter = None
        if (own := units[0].config.segment).enabled:
            unit = LesionSegmenter.of(units[0].config)
            segmenter = SavedSegmenter(unit.name, own.width, own.depth, asdict(unit.decoder))
        return cls(
            classes, [network for network in networks if any(network.weights)], synthetic, segmenter, trust
        )

    @property
    def field_encoders(self) -> list[FieldEncoder]:
        return [encoder for network in self.networks if (encoder := network.field_encoder)]

    @property
    def fields(self) -> list[str]:
        """The patient fields that it can use."""
        return list(dict.fromkeys(name for encoder in self.field_encoders for name in encoder.names))

    def save(self, run: RunFolder) -> None:
        write_json(run.model, asdict(self))

    @classmethod
    def load(cls, run: RunFolder) -> "SavedModel":
        saved = run.read_model()
        try:
            networks = [
                SavedNetwork(**network | {"architecture": Architecture(**network["architecture"])})
                for network in saved["networks"]
            ]
            segmenter = SavedSegmenter(**saved["segmenter"]) if saved.get("segmenter") else None
            return cls(
                saved["classes"], networks, saved["synthetic"], segmenter, Trust(**saved.get("trust", {}))
            )
        except (KeyError, TypeError):
            exported = isinstance(run, ExportFolder)
            remedy = (
                "copy or export the model again" if exported else "run the train command again to rewrite it"
            )
            raise UserError(f"{run.model} is damaged; {remedy}.") from None
