"""Photographs of lesions, as the verbs see them. `pipeline.py` has the method itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from distlesion.core.errors import UserError
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.settings.reading import Settings, load_settings
from distlesion.settings.verbs import EmbedConfig, EvaluateConfig, ExportConfig, PredictConfig, ServeConfig
from distlesion.workflow.fetching import fetch_inputs
from distlesion.workflow.method import Method, Metrics, Paths, RunData

if TYPE_CHECKING:
    from distlesion.core.display import Display
    from distlesion.ensemble.predictions import Predictions
    from distlesion.inference.embeddings import Embeddings
    from distlesion.runs.exports import ExportFolder
    from distlesion.runs.folder import RunFolder
    from distlesion.sweep.space import Space
    from distlesion.training.specs import NetworkSpec
    from distlesion.workflow.card import ModelText
    from distlesion.workflow.command import Command
    from distlesion.workflow.trials import Trials


class Lesions(Method[LesionConfig, RunData]):
    name, schema, demo_recipe = "ensemble", LesionConfig, "demo"

    def write_demo_data(self, folder: Path) -> Path:
        from distlesion.data.synthetic import write_lesions

        return write_lesions(folder)

    def adapted_recipe(self, first: RunFolder, paths: Paths, settings: Settings) -> LesionConfig:
        from distlesion.methods.lesion.adapt.recipe import adapted_recipe

        return adapted_recipe(first, paths, settings)

    def networks(self, config: LesionConfig) -> list[NetworkSpec]:
        from distlesion.methods.lesion.specs import list_classifiers, list_segmenters

        return [*list_segmenters(config), *list_classifiers(config)]

    def read(self, config: LesionConfig, paths: Paths) -> Callable[[Command[LesionConfig]], RunData]:
        from distlesion.methods.lesion.reading import read_photos

        return read_photos(config, paths)

    def train(self, command: Command[LesionConfig], data: RunData) -> Metrics:
        from distlesion.methods.lesion.pipeline import train

        return train(command, data)

    def trials(self, config: LesionConfig, space: Space) -> Trials[LesionConfig, RunData]:
        from distlesion.methods.lesion.trials import ClassifierTrials

        return ClassifierTrials(config, space)

    def load(self, folder: RunFolder) -> object:
        from distlesion.inference.model import SavedModel

        return SavedModel.load(folder)

    def preload(self, folder: RunFolder, settings: Settings) -> list[str]:
        from distlesion.inference.prediction import Predictor

        (model := Predictor(folder, load_settings(PredictConfig, settings))).preload()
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
        from distlesion.methods.lesion.predicting import predict_images

        config = load_settings(PredictConfig, settings)
        return predict_images(folder, paths, out, config, fetch_inputs(paths, config, table), explain)

    def shap_values(self, folder: RunFolder, *_: object, **__: object) -> NoReturn:
        raise UserError(
            f"{folder.path} is not an OCT model; for its heat maps, call predict with explain=True."
        )

    def embed(self, folder: RunFolder, paths: Paths, out: Path | None, settings: Settings) -> Embeddings:
        from distlesion.methods.lesion.embedding import embed_images

        fetch_inputs(paths, config := load_settings(EmbedConfig, settings))
        return embed_images(folder, paths, out, config)

    def evaluate(self, folder: RunFolder, paths: Paths, out: Path, settings: Settings) -> Metrics:
        from distlesion.methods.lesion.evaluating import evaluate_images

        fetch_inputs(paths, config := load_settings(EvaluateConfig, settings))
        return evaluate_images(folder, paths, out, config)

    def export(self, run: RunFolder, export: ExportFolder, config: ExportConfig, display: Display) -> Metrics:
        from distlesion.methods.lesion.exporting import export_ensemble

        return export_ensemble(run, export, config, display)

    def describe_export(self, model: dict[str, Any], metrics: Metrics) -> ModelText:
        from distlesion.methods.lesion.exporting import describe_export

        return describe_export(model, metrics)

    def serve(self, folder: RunFolder, settings: Settings) -> None:
        from distlesion.methods.lesion.serving import Photos
        from distlesion.serving.server import serve

        config = load_settings(ServeConfig, settings)
        serve(partial(Photos, folder, config), config)
