"""model.json: which networks make the final model, how each wants its images, and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from distlesion.ensemble.members import Member
from distlesion.errors import UserError
from distlesion.models.network import Architecture
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.training.units import Unit


@dataclass(frozen=True)
class SavedNetwork:
    name: str
    architecture: Architecture
    side: int
    fit: str
    views: int
    weights: list[float]  # of each head; over all networks they sum to 1


@dataclass(frozen=True)
class SavedModel:
    classes: list[str]
    networks: list[SavedNetwork]
    synthetic: bool

    @classmethod
    def of(
        cls,
        units: Sequence[Unit],
        weights: Mapping[Member, float],
        classes: list[str],
        folds: int,
        synthetic: bool,
    ) -> "SavedModel":
        networks = [
            SavedNetwork(
                unit.name,
                Architecture.of(unit.config, len(classes)),
                unit.config.data.side,
                unit.config.data.fit,
                unit.config.ensemble.views,
                [weights[member] / folds for member in unit.members],
            )
            for unit in units
        ]
        return cls(classes, [network for network in networks if any(network.weights)], synthetic)

    def save(self, run: RunFolder) -> None:
        write_json(run.model, asdict(self))

    @classmethod
    def load(cls, run: RunFolder) -> "SavedModel":
        if not run.stamp.is_file():
            raise UserError(f"{run.path} is not a distlesion run; give the folder that `train --out` wrote.")
        run.check_format()
        if not run.model.is_file():
            raise UserError(
                f"{run.path} has not finished training; run its train command again to finish it."
            )
        saved = read_json(run.model)
        try:
            networks = [
                SavedNetwork(**network | {"architecture": Architecture(**network["architecture"])})
                for network in saved["networks"]
            ]
            return cls(saved["classes"], networks, saved["synthetic"])
        except (KeyError, TypeError):
            raise UserError(f"{run.model} is damaged; run the train command again to rewrite it.") from None
