"""Connects the OCT method to the commands. `pipeline.py` has the method itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.methods.oct.settings import OctEvaluateConfig, OctPredictConfig, OctRecipe, OctServeConfig
from distlesion.settings.reading import Settings, load_settings
from distlesion.workflow.fetching import fetch_inputs
from distlesion.workflow.method import Method, Metrics, Paths

if TYPE_CHECKING:
    import shap

    from distlesion.core.display import Display
    from distlesion.ensemble.predictions import Predictions
    from distlesion.methods.oct.preparing import OctData
    from distlesion.runs.exports import ExportFolder
    from distlesion.runs.folder import RunFolder
    from distlesion.settings.verbs import ExportConfig
    from distlesion.sweep.space import Space
    from distlesion.training.specs import NetworkSpec
    from distlesion.workflow.card import ModelText
    from distlesion.workflow.command import Command
    from distlesion.workflow.trials import Trials


class Oct(Method[OctRecipe, "OctData"]):
    name, schema, demo_recipe = "oct", OctRecipe, "demo-oct"
    takes_measurements = True

    def write_demo_data(self, folder: Path) -> Path:
        from distlesion.methods.oct.phantoms import write_phantoms

        return write_phantoms(folder)

    def settle(self, config: OctRecipe, paths: Paths) -> OctRecipe:
        from distlesion.methods.oct.preparing import settle

        return settle(config, paths)

    def networks(self, config: OctRecipe) -> Sequence[NetworkSpec]:
        from distlesion.methods.oct.specs import list_segmenters

        return list_segmenters(config)

    def read(self, config: OctRecipe, paths: Paths) -> Callable[[Command[OctRecipe]], OctData]:
        from distlesion.methods.oct.preparing import open_data

        return partial(open_data, paths=paths)

    def train(self, command: Command[OctRecipe], data: OctData) -> Metrics:
        from distlesion.methods.oct.pipeline import train

        return train(command, data)

    def trials(self, config: OctRecipe, space: Space) -> Trials[OctRecipe, OctData]:
        from distlesion.methods.oct.trials import BoosterTrials

        return BoosterTrials()

    def load(self, folder: RunFolder) -> object:
        from distlesion.methods.oct.saving import load_model

        return load_model(folder)

    def preload(self, folder: RunFolder, settings: Settings) -> list[str]:
        from distlesion.methods.oct.saving import load_model

        config, model = load_settings(OctPredictConfig, settings), load_model(folder)
        model.extractor(folder, config.device).load()
        return model.classes

    def predict(
        self,
        folder: RunFolder,
        paths: Paths,
        out: Path | None,
        settings: Settings,
        table: str | Path | None,
        explain: bool,
    ) -> Predictions:
        """Ignores `explain`, because an OCT model always explains its predictions."""
        from distlesion.methods.oct.predicting import predict_scans

        config = load_settings(OctPredictConfig, settings)
        return predict_scans(folder, paths, out, config, fetch_inputs(paths, config, table))

    def shap_values(
        self, folder: RunFolder, paths: Paths, settings: Settings, table: str | Path | None
    ) -> shap.Explanation:
        from distlesion.methods.oct.predicting import explain_scans

        config = load_settings(OctPredictConfig, settings)
        return explain_scans(folder, paths, config, fetch_inputs(paths, config, table))

    def evaluate(self, folder: RunFolder, paths: Paths, out: Path, settings: Settings) -> Metrics:
        from distlesion.methods.oct.evaluating import evaluate_scans

        fetch_inputs(paths, config := load_settings(OctEvaluateConfig, settings))
        return evaluate_scans(folder, paths, out, config)

    def export(self, run: RunFolder, export: ExportFolder, config: ExportConfig, display: Display) -> Metrics:
        from distlesion.methods.oct.exporting import export_scans

        return export_scans(run, export, display)

    def hashes_images(self, run: RunFolder) -> bool:
        return bool(run.read_model()["working_pitch"])  # a run from masks or features may have no pictures

    def describe_export(self, model: dict[str, Any], metrics: Metrics) -> ModelText:
        from distlesion.methods.oct.exporting import describe_export

        return describe_export(model, metrics)

    def serve(self, folder: RunFolder, settings: Settings) -> None:
        from distlesion.methods.oct.serving import Scans
        from distlesion.serving.server import serve

        config = load_settings(OctServeConfig, settings)
        serve(partial(Scans, folder, config), config)
