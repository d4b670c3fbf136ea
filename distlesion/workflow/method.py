"""What the verbs ask of a method. Nothing outside `methods/` asks which one it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.core.errors import UserError

if TYPE_CHECKING:
    from distlesion.auditing.audit import Audit
    from distlesion.core.display import Display
    from distlesion.data.dataset import Dataset
    from distlesion.ensemble.predictions import Predictions
    from distlesion.inference.embeddings import Embeddings
    from distlesion.runs.exports import ExportFolder
    from distlesion.runs.folder import RunFolder
    from distlesion.settings.reading import Settings
    from distlesion.settings.schema import Config
    from distlesion.settings.verbs import ExportConfig
    from distlesion.sweep.space import Space
    from distlesion.training.specs import NetworkSpec
    from distlesion.workflow.card import ModelText
    from distlesion.workflow.command import Command
    from distlesion.workflow.trials import Trials

type Paths = Sequence[str | Path]
type Metrics = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class RunData:
    """A run's data, audited and split."""

    audit: Audit
    dataset: Dataset
    paths: Paths  # as the user gave them
    plan_text: str = ""  # lines that follow the plan
    digest: str = ""  # of any further data; if it changes, the results are made again
    binding_digest: str = ""  # of data that the model is fitted to; if it changes, a finished run refuses
    lesions: dict[str, str] = field(default_factory=dict)  # by image, under data.per=lesion


class Method[C: Config, Data: RunData](ABC):
    """A method imports what it needs inside each function, so that an export predicts without PyTorch."""

    name: str  # as a recipe and model.json have it
    schema: type[C]
    demo_recipe: str
    takes_measurements = False  # whether `predict` takes a table of them in place of images

    @abstractmethod
    def write_demo_data(self, folder: Path) -> Path: ...

    def adapted_recipe(self, first: RunFolder, paths: Paths, settings: Settings) -> C:
        """The settings of a run that starts from this model. It fetches any data in object storage."""
        raise UserError(
            f"{first.path} is a kind of model that cannot be adapted; use `train` on the new data."
        )

    def settle(self, config: C, paths: Paths) -> C:
        """Fills in the settings that depend on a first look at the data."""
        return config

    @abstractmethod
    def networks(self, config: C) -> Sequence[NetworkSpec]: ...

    @abstractmethod
    def read(self, config: C, paths: Paths) -> Callable[[Command[C]], Data]:
        """Makes the quick checks, before the run's folder exists. Returns what then audits and splits."""

    @abstractmethod
    def train(self, command: Command[C], data: Data) -> Metrics:
        """Takes the paper's stages in order, and saves the model and its pages."""

    @abstractmethod
    def trials(self, config: C, space: Space) -> Trials[C, Data]: ...

    @abstractmethod
    def load(self, folder: RunFolder) -> object:
        """Raises UserError if the saved model is damaged."""

    @abstractmethod
    def preload(self, folder: RunFolder, settings: Settings) -> list[str]:
        """Has the folder keep all that `predict` loads for these settings. Returns the model's classes."""

    @abstractmethod
    def predict(
        self,
        folder: RunFolder,
        paths: Paths,
        out: Path | None,
        settings: Settings,
        table: str | Path | None,
        explain: bool,
    ) -> Predictions: ...

    @abstractmethod
    def shap_values(
        self, folder: RunFolder, paths: Paths, settings: Settings, table: str | Path | None
    ) -> Any: ...

    def embed(self, folder: RunFolder, paths: Paths, out: Path | None, settings: Settings) -> Embeddings:
        raise UserError(
            f"{folder.path} has no backbone to take features from; `predict` writes what it measures."
        )

    @abstractmethod
    def evaluate(self, folder: RunFolder, paths: Paths, out: Path, settings: Settings) -> Metrics: ...

    @abstractmethod
    def export(self, run: RunFolder, export: ExportFolder, config: ExportConfig, display: Display) -> Metrics:
        """Writes the model's files, and returns its part of the export's metrics.json."""

    def hashes_images(self, run: RunFolder) -> bool:
        """Whether the digests in the run's split are of pictures. An export takes along no others."""
        return True

    @abstractmethod
    def describe_export(self, model: dict[str, Any], metrics: Metrics) -> ModelText:
        """The method's part of the model card, from an export's model.json and metrics.json with `titles`."""

    @abstractmethod
    def serve(self, folder: RunFolder, settings: Settings) -> None: ...
