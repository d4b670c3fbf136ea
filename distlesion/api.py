"""The verbs. Each imports what it needs when it is called, so that `import distlesion` is instant."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distlesion.config import Settings
    from distlesion.data.audit import Audit
    from distlesion.inference.table import Predictions
    from distlesion.pipelines.grid import Result

Paths = str | Path | Sequence[str | Path]


def train(
    recipe: str | Path, data: Paths, out: str | Path, settings: Settings = (), *, dry_run: bool = False
) -> Result:
    """Train a recipe's ensemble into the folder `out`, or continue it there.

    `settings` is a list of "KEY=VALUE" or a mapping such as {"train.epochs": 5}. Raises UserError for a
    mistake in the input, and TrainingError, after saving what it could, if any member failed.
    """
    from distlesion.config import load_recipe

    config = load_recipe(recipe, settings)

    from distlesion.pipelines.grid import train_grid

    return train_grid(config, Path(recipe).stem, _listed(data), out, dry_run)


def predict(
    model: str | Path, images: Paths, out: str | Path | None = None, settings: Settings = ()
) -> Predictions:
    """Class probabilities for image files and folders, also written to `out` as CSV. Starts no Ray."""
    from distlesion.config import load_settings
    from distlesion.schema import PredictConfig

    config = load_settings(PredictConfig, settings)

    from distlesion.pipelines.predicting import predict_images

    return predict_images(model, _listed(images), out, config)


def audit(data: Paths, settings: Settings = ()) -> Audit:
    """What the data holds and what is wrong with it. Starts no Ray."""
    from distlesion.config import load_settings
    from distlesion.data.audit import audit as audit_manifest
    from distlesion.data.reader import read_manifest
    from distlesion.display import Display
    from distlesion.schema import AuditConfig

    config = load_settings(AuditConfig, settings)
    with Display() as display:
        manifest = read_manifest(_listed(data), config.data, need_images=False)
        return audit_manifest(manifest, weights=config.grid.weights, progress=display.progress)


def demo(out: str | Path = "runs/demo", settings: Settings = ()) -> Result:
    """Train on generated pictures, which are written to a folder beside `out`. Downloads nothing."""
    from distlesion.config import load_recipe
    from distlesion.data.synthetic import write_lesions
    from distlesion.runs.folder import RunFolder

    load_recipe("demo", settings)
    run = RunFolder(out)
    run.check_format()
    return train("demo", write_lesions(run.path.with_name(f"{run.path.name}-data")), out, settings)


def _listed(paths: Paths) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths)
