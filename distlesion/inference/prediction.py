"""Runs a saved model on image files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.images import BadImage, read_file
from distlesion.data.preparation import Preparation
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.inference.table import Predictions
from distlesion.models.fusion import field_values
from distlesion.models.network import Module, Network, inference_batch, place
from distlesion.models.r2unet import R2UNet
from distlesion.runs.folder import RunFolder
from distlesion.schema import InferenceConfig
from distlesion.training.checkpoints import load_tensors
from distlesion.training.devices import local_device

# Images are taken a chunk at a time and networks one at a time, so memory is bounded whatever their numbers.
CHUNK_BYTES = 400 * 2**20
Batch = tuple[list[int], Tensor]  # rows, and their squares


def predict_files(
    run: RunFolder,
    model: SavedModel,
    files: Sequence[Path],
    fields: Sequence[Mapping[str, str]],
    settings: InferenceConfig,
    progress: Callable[[int, int], None],
) -> Predictions:
    """`fields` has each file's patient fields, which may be empty."""
    device = local_device(settings.device)
    reader = _Reader(files, settings.batch_size or inference_batch(device))
    if own := model.segmenter:
        segmenter = load_weights(R2UNet(own.width, own.depth), run, own.name, device)
        for chunk in reader.chunks(preparation := Preparation(**own.preparation)):
            for rows, squares in chunk:
                reader.outlines.update(zip(rows, segmenter.outlines(squares.to(device))[1], strict=True))

    probabilities, done = np.zeros((len(files), len(model.classes))), 0
    unfamiliarity = np.zeros(len(files))
    networks = sorted(model.networks, key=lambda saved: saved.preparation.name)
    for preparation, group in groupby(networks, lambda saved: saved.preparation):
        sharing = list(group)
        for chunk in reader.chunks(preparation):
            for saved in sharing:
                network = load_network(run, saved, device)
                encoder = FieldEncoder(**saved.encoder) if saved.encoder else None
                for rows, squares in chunk:
                    values = field_values(encoder, [fields[row] for row in rows]) if encoder else None
                    heads, scores = network.answer(squares.to(device), saved.views, values)
                    unfamiliarity[rows] += (
                        np.nan if scores is None else sum(saved.weights) * scores.cpu().numpy()
                    )
                    probabilities[rows] += np.einsum("ihc,h->ic", heads.cpu().numpy(), saved.weights)
                    progress((done := done + len(rows)) // len(networks), len(files))
    probabilities[[error is not None for error in reader.errors]] = np.nan
    known = None if model.trust.unfamiliar_above is None else unfamiliarity
    images = [file.stem for file in files]
    return Predictions(
        images, model.classes, model.trust.calibrate(probabilities), reader.errors, model.trust, known
    )


def load_network(run: RunFolder, saved: SavedNetwork, device: torch.device) -> Network:
    return load_weights(Network(saved.architecture), run, saved.name, device)


def load_weights(network: Module, run: RunFolder, name: str, device: torch.device) -> Module:
    network.load_state_dict(load_tensors(run.network(name).weights)[0])
    return place(network, device).eval()


class _Reader:
    """Decodes the files, and notes why any of them cannot be."""

    def __init__(self, files: Sequence[Path], batch: int) -> None:
        self.errors: list[str | None] = [None] * len(files)
        self.outlines: dict[int, bytes] = {}
        self._files, self._batch = files, batch

    def chunks(self, preparation: Preparation) -> Iterator[list[Batch]]:
        def decode(rows: list[int]) -> Batch | None:
            squares = {}
            for row in rows:
                try:
                    squares[row] = preparation.square(read_file(self._files[row]), self.outlines.get(row))
                except BadImage as error:
                    self.errors[row] = str(error)
            return (list(squares), torch.from_numpy(np.stack(list(squares.values())))) if squares else None

        rows = [row for row, error in enumerate(self.errors) if not error]
        batches = [rows[start : start + self._batch] for start in range(0, len(rows), self._batch)]
        count = max(1, CHUNK_BYTES // (self._batch * preparation.image_bytes))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(batches), count):
                yield list(filter(None, pool.map(decode, batches[start : start + count])))
