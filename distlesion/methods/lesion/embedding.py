"""`embed`: from files and folders to a vector for each image."""

from functools import partial
from pathlib import Path

from distlesion.core.display import Display
from distlesion.core.errors import UserError, nearest
from distlesion.data.discover import image_id, some_images
from distlesion.data.names import as_text
from distlesion.inference.embeddings import Embeddings, check_destination
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.inference.prediction import Predictor
from distlesion.runs.folder import RunFolder
from distlesion.settings.verbs import EmbedConfig
from distlesion.workflow.method import Paths
from distlesion.workflow.notes import skipped


def embed_images(folder: RunFolder, paths: Paths, out: Path | None, config: EmbedConfig) -> Embeddings:
    passed_over: list[Path] = []
    predictor, files = Predictor(folder, config), some_images(paths, passed_over)
    saved = choose_network(predictor.model, config.network)
    if out is not None:
        check_destination(out)
    with Display() as display:
        for note in skipped(passed_over, "pictures", [out]):
            display.say(note)
        features, errors = predictor.embed(files, saved, partial(display.progress, "Embedding"))
        for file, error in zip(files, errors, strict=True):
            if error:
                display.say(f"{file}: {error}")
    images, names = list(map(image_id, files)), [as_text(str(file)) for file in files]
    found = Embeddings(images, names, features, errors, saved.name, predictor.synthetic)
    if out is not None:
        found.write(out)
    return found


def choose_network(model: SavedModel, wanted: str | None) -> SavedNetwork:
    """The one with most weight in the ensemble, among those of that name or backbone."""
    fitting = [own for own in model.networks if wanted in (None, own.name, own.architecture.backbone)]
    if not fitting:
        names = [own.name for own in model.networks]
        raise UserError(f"network: the model has no '{wanted}'; {nearest(str(wanted), names)}")
    return max(fitting, key=lambda own: sum(own.weights))
