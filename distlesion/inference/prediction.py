"""Runs a saved model on image files."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from distlesion.data.images import BadImage, load_image
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.inference.table import Predictions
from distlesion.models.network import Network, inference_batch
from distlesion.runs.folder import RunFolder
from distlesion.schema import PredictConfig
from distlesion.training.checkpoints import load_tensors
from distlesion.training.devices import local_device

# Images are taken a chunk at a time and networks one at a time, so memory is bounded whatever their numbers.
CHUNK_BYTES = 400 * 2**20


def predict_files(
    run: RunFolder,
    model: SavedModel,
    files: Sequence[Path],
    settings: PredictConfig,
    progress: Callable[[int, int], None],
) -> Predictions:
    device = local_device(settings.device)
    batch = settings.batch_size or inference_batch(device)
    probabilities = np.zeros((len(files), len(model.classes)))
    errors: list[str | None] = [None] * len(files)

    def decode(side: int, fit: str, row: int) -> np.ndarray | None:
        try:
            return load_image(files[row], side, fit)
        except BadImage as error:
            errors[row] = str(error)
            return None

    chunk = max(batch, CHUNK_BYTES // (3 * max(saved.side for saved in model.networks) ** 2))
    networks, done = sorted(model.networks, key=lambda saved: (saved.side, saved.fit)), 0
    for start in range(0, len(files), chunk):
        rows = range(start, min(start + chunk, len(files)))

        @lru_cache(maxsize=1)
        def pixels(side: int, fit: str, rows: range = rows) -> list[tuple[int, np.ndarray]]:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                images = pool.map(partial(decode, side, fit), rows)
            return [(row, image) for row, image in zip(rows, images, strict=True) if image is not None]

        for saved in networks:
            network, readable = load_network(run, saved, device), pixels(saved.side, saved.fit)
            for first in range(0, len(readable), batch):
                chosen, images = zip(*readable[first : first + batch], strict=True)
                heads = network.probabilities(torch.from_numpy(np.stack(images)).to(device), saved.views)
                probabilities[list(chosen)] += np.einsum("ihc,h->ic", heads.cpu().numpy(), saved.weights)
                done += len(chosen)
                progress(done // len(networks), len(files))
    probabilities[[error is not None for error in errors]] = np.nan
    return Predictions([file.stem for file in files], model.classes, probabilities, errors)


def load_network(run: RunFolder, saved: SavedNetwork, device: torch.device) -> Network:
    network = Network(saved.architecture)
    network.load_state_dict(load_tensors(run.network(saved.name).weights)[0])
    return network.place(device)
