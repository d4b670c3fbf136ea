"""`predict`: from files and folders to a table of probabilities."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from distlesion.data.discover import find_images
from distlesion.display import Display
from distlesion.errors import UserError
from distlesion.inference.model import SavedModel
from distlesion.inference.prediction import predict_files
from distlesion.inference.table import Predictions, check_destination
from distlesion.runs.folder import RunFolder
from distlesion.schema import PredictConfig


def predict_images(
    folder: str | Path, images: Sequence[str | Path], out: str | Path | None, config: PredictConfig
) -> Predictions:
    run = RunFolder(folder)
    model, files = SavedModel.load(run), find_images(images)
    if not any(file.exists() for file in files):
        where = ", ".join(map(str, images)) or "the command"
        raise UserError(
            f"There are no images in {where}; name JPEG, PNG, TIFF, BMP or WebP files, or their folder."
        )
    if out is not None:
        out = Path(out).expanduser()
        check_destination(out)
    with Display() as display:
        if model.synthetic:
            display.say(
                "This model was trained on synthetic pictures: its predictions mean nothing for real skin."
            )
        predictions = predict_files(run, model, files, config, partial(display.progress, "Predicting"))
        for file, error in zip(files, predictions.errors, strict=True):
            if error:
                display.say(f"{file}: {error}")
    if out is not None:
        predictions.write(Path(out), model.synthetic, file=list(map(str, files)))
    return predictions
