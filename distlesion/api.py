"""The verbs. Each imports what it needs when it is called, so that `import distlesion` is instant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.core.memory import collecting_rarely

if TYPE_CHECKING:
    import shap

    from distlesion.auditing.audit import Audit
    from distlesion.core.frames import Figures
    from distlesion.ensemble.predictions import Predictions
    from distlesion.inference.embeddings import Embeddings
    from distlesion.runs.folder import RunFolder
    from distlesion.settings.reading import Settings
    from distlesion.sweep.outcome import Sweep
    from distlesion.workflow.doctor import Check
    from distlesion.workflow.loaded import LoadedModel
    from distlesion.workflow.method import Method
    from distlesion.workflow.training import Result

type Data = Any  # a path, a pandas DataFrame, or a list of those
type Images = Any  # as Data, and also arrays, PIL images and files' bytes
type Model = str | Path | LoadedModel | Result


@collecting_rarely()
def train(
    recipe: str | Path, data: Data, out: str | Path, settings: Settings = (), *, dry_run: bool = False
) -> Result:
    """Train a recipe's ensemble into the folder `out`, or continue it there.

    `settings` is a list of "KEY=VALUE" or a mapping such as {"train.epochs": 5}. Raises UserError for a
    mistake in the input, and TrainingError, after saving what it could, if any member failed.
    """
    from distlesion.methods.registry import METHODS, load_recipe
    from distlesion.runs.folder import RunFolder

    config = load_recipe(recipe, settings)

    from distlesion.workflow.training import train_run  # slow to import, so the recipe is checked first

    with _fetched(data, config) as paths:
        return train_run(METHODS[config.method], config, Path(recipe).stem, paths, RunFolder(out), dry_run)


@collecting_rarely()
def adapt(
    model: Model, data: Data, out: str | Path, settings: Settings = (), *, dry_run: bool = False
) -> Result:
    """Like `train`, but the new run starts from a trained run or export, and learns from `data` alone."""
    from distlesion.data.in_memory import data_files
    from distlesion.runs.folder import RunFolder
    from distlesion.workflow.training import adapt_run

    method, first = _open(model)
    with data_files(data) as paths:
        return adapt_run(method, first, paths, RunFolder(out), settings, dry_run)


@collecting_rarely()
def tune(recipe: str | Path, data: Data, out: str | Path, settings: Settings = ()) -> Sweep:
    """Search the recipe's `tune.space` on validation rows, or continue a search. Writes `out`/best.yaml."""
    from distlesion.methods.registry import METHODS, load_recipe

    config = load_recipe(recipe, settings)

    from distlesion.workflow.sweep_folder import SweepFolder
    from distlesion.workflow.tuning import tune_recipe

    with _fetched(data, config) as paths:
        return tune_recipe(METHODS[config.method], config, Path(recipe).stem, paths, SweepFolder(out))


def load(model: Model, settings: Settings = ()) -> LoadedModel:
    """Keep a run or an export in memory, to `predict` many times. `settings` are those of `predict`."""
    from distlesion.workflow.loaded import LoadedModel

    return LoadedModel(*_open(_path(model)), settings)


def predict(
    model: Model,
    images: Images,
    out: str | Path | None = None,
    settings: Settings = (),
    *,
    metadata: Data | None = None,
    explain: bool = False,
) -> Predictions:
    """Class probabilities for files, folders or pictures, also written to `out` as CSV. Starts no Ray.

    The rows follow the order of `images`, with a folder's files sorted in its place.
    `metadata` is a table of the images' patient fields or, for OCT, their pixel pitches. `explain` also
    writes a page of heat maps beside `out`.
    """
    from distlesion.workflow.loaded import predict_any

    return predict_any(*_open(model), images, out, settings, metadata, explain)


def embed(model: Model, images: Images, out: str | Path | None = None, settings: Settings = ()) -> Embeddings:
    """A vector of features for each image, in the order of `predict`, also written to `out` as Parquet."""
    from distlesion.data.in_memory import image_files
    from distlesion.workflow.fetching import local_out

    (method, folder), file = _open(model), None if out is None else local_out(out)
    with image_files(images) as (paths, _):
        return method.embed(folder, paths, file, settings)


def shap_values(
    model: Model, scans: Images, settings: Settings = (), *, metadata: Data | None = None
) -> shap.Explanation:
    """An OCT model's explanation of each scan or row, as (scans, features, classes), for shap's plots."""
    from distlesion.data.in_memory import image_files

    method, folder = _open(model)
    with image_files(scans, metadata, measurements=True) as (paths, table):
        return method.shap_values(folder, paths, settings, table)


@collecting_rarely()
def evaluate(model: Model, data: Data, out: str | Path, settings: Settings = ()) -> Figures:
    """Score a run or an export on other labelled data, into the folder `out`. Returns its metrics.json."""
    from distlesion.core.frames import Figures
    from distlesion.data.in_memory import data_files
    from distlesion.workflow.fetching import local_out

    (method, folder), destination = _open(model), local_out(out)
    with data_files(data) as paths:
        return Figures(method.evaluate(folder, paths, destination, settings), destination)


def compare(results: Sequence[Model | Figures], out: str | Path, settings: Settings = ()) -> Figures:
    """Set runs or evaluations beside the first, on their shared test rows. Returns its metrics.json."""
    from distlesion.core.frames import Figures
    from distlesion.methods.registry import method_of
    from distlesion.settings.reading import load_settings
    from distlesion.settings.verbs import CompareConfig
    from distlesion.workflow.comparison import compare_results
    from distlesion.workflow.fetching import local_out

    config, destination = load_settings(CompareConfig, settings), local_out(out)
    paths = [_path(results)] if isinstance(_path(results), str | Path) else list(map(_path, results))
    return Figures(compare_results(paths, destination, config, method_of), destination)


def export(run: Model, out: str | Path, settings: Settings = ()) -> Figures:
    """Prune a finished run and write it as ONNX into the folder `out`. Returns the export's metrics.json."""
    from distlesion.core.frames import ExportFigures
    from distlesion.settings.reading import load_settings
    from distlesion.settings.verbs import ExportConfig
    from distlesion.workflow.exporting import export_run
    from distlesion.workflow.fetching import local_out

    config, destination = load_settings(ExportConfig, settings), local_out(out)
    return ExportFigures(export_run(*_open(run), destination, config), destination)


def serve(model: Model, settings: Settings = ()) -> None:
    """Offer a run or an export as a web page and an HTTP API, until Ctrl-C. Starts no Ray."""
    method, folder = _open(model)
    method.serve(folder, settings)


def doctor(out: str | Path | None = None, settings: Settings = ()) -> list[Check]:
    """Check this machine or cluster and, if `out` is given, that every node can write there."""
    from distlesion.methods.registry import METHODS, load_recipe
    from distlesion.runs.folder import RunFolder
    from distlesion.workflow.backbones import name_backbones
    from distlesion.workflow.doctor import examine

    config = name_backbones(load_recipe("quick", settings))
    return examine(config, METHODS[config.method].networks(config), None if out is None else RunFolder(out))


@collecting_rarely()
def audit(data: Data, settings: Settings = ()) -> Audit:
    """Report what the data holds and what is wrong with it. Starts no Ray."""
    from distlesion.auditing.audit import audit as audit_manifest
    from distlesion.core.display import Display
    from distlesion.data.reading.reader import read_manifest
    from distlesion.settings.reading import load_settings
    from distlesion.settings.verbs import AuditConfig

    config = load_settings(AuditConfig, settings)
    with _fetched(data, config) as paths, Display() as display:
        manifest = read_manifest(paths, config.data, need_images=False)
        return audit_manifest(manifest, weights=config.grid.weights, progress=display.progress)


def demo(out: str | Path | None = None, settings: Settings = (), *, oct: bool = False) -> Result:
    """Train on generated pictures or OCT phantoms, written to a folder beside `out`. Downloads nothing."""
    from distlesion.methods.registry import METHODS, load_recipe
    from distlesion.runs.folder import RunFolder
    from distlesion.workflow.fetching import write_beside

    method = METHODS["oct" if oct else "ensemble"]
    load_recipe(recipe := method.demo_recipe, settings)
    run = RunFolder(out or f"runs/{recipe}")
    run.check_format()
    return train(recipe, write_beside(run.path, method.write_demo_data), run.path, settings)


def _open(model: Model) -> tuple[Method, RunFolder]:
    from distlesion.methods.registry import method_of
    from distlesion.runs.exports import model_folder
    from distlesion.workflow.loaded import LoadedModel

    if isinstance(model, LoadedModel):
        return model.method, model.folder
    return method_of(folder := model_folder(_path(model))), folder


def _path(result: Any) -> str | Path:
    """What a verb has returned stands for its folder."""
    return getattr(result, "path", result)


@contextmanager
def _fetched(data: Data, config: Any) -> Iterator[list[str | Path]]:
    """Yields the data as a list of paths, and downloads any inputs that are in object storage."""
    from distlesion.data.in_memory import data_files
    from distlesion.workflow.fetching import fetch_inputs

    with data_files(data) as paths:
        fetch_inputs(paths, config)
        yield paths
