"""The one path from images to predictions, for runs and exports."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from distlesion.core.errors import UserError
from distlesion.core.storage import Remote
from distlesion.data.arrays import as_bytes
from distlesion.data.discover import image_id
from distlesion.data.images import BadImage, read_file
from distlesion.data.preparation import Preparation
from distlesion.ensemble.predictions import NOT_FINITE, Predictions
from distlesion.inference.engine import Classify, Engine, Outline, engine_for
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.models.traits import strangeness, traits_of
from distlesion.runs.checksums import verify
from distlesion.runs.exports import model_folder
from distlesion.runs.folder import RunFolder
from distlesion.settings.verbs import InferenceConfig

# Memory is bounded whatever the numbers of images and networks. Images are taken a chunk at a time, and
# networks beyond the first KEPT_BYTES of weights are loaded whenever their turn comes.
CHUNK_BYTES = 400 * 2**20
KEPT_BYTES = 2**30

Image = Path | bytes
Batch = tuple[list[int], np.ndarray]  # rows, and their squares


class Predictor:
    """A model that is ready for images. Threads may share it; their calls take turns."""

    def __init__(
        self, folder: RunFolder, settings: InferenceConfig | None = None, model: SavedModel | None = None
    ) -> None:
        self.folder, self.settings = folder, settings or InferenceConfig()
        self.model = model or folder.keep("model", partial(SavedModel.load, folder))
        folder.keep("checksums", partial(verify, folder, self.model.checksums))
        self.classes, self.fields = self.model.classes, self.model.fields
        self.synthetic = self.model.synthetic
        self._kept: dict[str, tuple[Classify, int]] = {}
        if model is None:  # another model of these networks may take other views
            self._kept = folder.keep(("classifiers", self.settings.device), dict)
        self._turn = folder.keep("turn", threading.Lock)

    @classmethod
    def open(cls, path: str | Path, settings: InferenceConfig | None = None) -> Self:
        """`path` is a finished RUN or an export."""
        return cls(model_folder(path), settings)

    def preload(self) -> None:
        """Loads the networks now, and not when the first image comes."""
        for saved in self.model.networks:
            self._classifier(saved)
        if self.model.segmenter:
            self._segmenter  # noqa: B018

    def predict(
        self,
        images: Sequence[Any],
        fields: Sequence[Mapping[str, str]] | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Predictions:
        """An image is a file, named by its stem, or else bytes, an array or a PIL image, named by its place.

        `fields` has each image's patient fields, which may be empty.
        """
        if fields and len(fields) != len(images):
            raise UserError(
                f"There are {len(images)} images but fields for {len(fields)}; give one for each."
            )
        images = [Path(own) if isinstance(own, str | Path) else as_bytes(own) for own in images]
        with self._turn:
            reader = self._reader(images)
            mean, unfamiliarity = self._weigh(reader, fields or [{}] * len(images), progress)
        names = [str(n) if isinstance(image, bytes) else image_id(image) for n, image in enumerate(images, 1)]
        trust = self.model.trust
        scores = None if trust.unfamiliar_above is None else unfamiliarity
        return Predictions(
            names, self.classes, trust.calibrate(mean), reader.errors, trust, scores, reader.outlines
        )

    def embed(
        self, images: Sequence[Image], saved: SavedNetwork, progress: Callable[[int, int], None]
    ) -> tuple[np.ndarray, list[str | None]]:
        """One network's features for each image, and each image's error, with which its features are NaN."""
        with self._turn:
            reader, load = self._reader(images), partial(self._engine.embedder, saved)
            embed, width = self.folder.keep(("embedder", saved.name, self.settings.device), load)
            features = np.full((len(images), width), np.nan, np.float32)
            for rows, squares in chain.from_iterable(reader.chunks(saved.preparation)):
                features[rows] = embed(squares)
                progress(rows[-1] + 1, len(images))
        for row in np.flatnonzero(~np.isfinite(features).all(1)):
            features[row], reader.errors[row] = np.nan, reader.errors[row] or NOT_FINITE
        return features, reader.errors

    def _reader(self, images: Sequence[Image]) -> "_Reader":
        reader = _Reader(images, self.settings.batch_size or self._engine.batch, self._engine.threads)
        if self.model.segmenter:
            self._outline(reader, Preparation(**self.model.segmenter.preparation))
        return reader

    def _outline(self, reader: "_Reader", preparation: Preparation) -> None:
        for rows, squares in chain.from_iterable(reader.chunks(preparation)):
            for row, outline in zip(rows, self._segmenter(squares), strict=True):
                if outline is None:
                    reader.errors[row] = NOT_FINITE
                else:
                    reader.outlines[row] = outline

    def _weigh(
        self, reader: "_Reader", fields: Sequence[Mapping[str, str]], progress: Callable[[int, int], None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted means of the members' probabilities and of their unfamiliarity."""
        count, done = len(fields), 0
        probabilities, unfamiliarity = np.zeros((count, len(self.classes))), np.zeros(count)
        networks = sorted(self.model.networks, key=lambda saved: saved.preparation.name)
        for preparation, group in groupby(networks, lambda saved: saved.preparation):
            sharing = list(group)
            for chunk in reader.chunks(preparation):
                traits = [traits_of(squares) for _, squares in chunk]
                for saved in sharing if chunk else []:
                    classify = self._classifier(saved)
                    encoder, ranges = saved.field_encoder, self.model.ranges_of(saved)
                    for (rows, squares), own in zip(chunk, traits, strict=True):
                        values = encoder.values([fields[row] for row in rows]) if encoder else None
                        heads, scores = classify(squares, values)
                        if scores is not None:
                            scores = scores + strangeness(own, ranges)
                            unfamiliarity[rows] += sum(saved.weights) * scores
                        probabilities[rows] += np.einsum("ihc,h->ic", heads, saved.weights)
                        progress((done := done + len(rows)) // len(networks), count)
        return probabilities, unfamiliarity

    @cached_property
    def _engine(self) -> Engine:
        device = self.settings.device
        return self.folder.keep(("engine", device), partial(engine_for, self.folder, device))

    @cached_property
    def _segmenter(self) -> Outline:
        assert self.model.segmenter
        load = partial(self._engine.segmenter, self.model.segmenter)
        return self.folder.keep(("segmenter", self.settings.device), load)

    def _classifier(self, saved: SavedNetwork) -> Classify:
        if saved.name in self._kept:
            return self._kept[saved.name][0]
        classify, weights = self._engine.classifier(saved), self.folder.network(saved.name).weights
        size = weights.info().size if isinstance(weights, Remote) else weights.stat().st_size
        if size + sum(taken for _, taken in self._kept.values()) <= KEPT_BYTES:
            self._kept[saved.name] = classify, size
        return classify


class _Reader:
    """Decodes the images, and notes why any of them cannot be."""

    def __init__(self, images: Sequence[Image], batch: int, threads: int) -> None:
        self.errors: list[str | None] = [None] * len(images)
        self.outlines: dict[int, bytes] = {}
        self._images, self._batch, self._threads = images, batch, threads

    def chunks(self, preparation: Preparation) -> Iterator[list[Batch]]:
        def decode(rows: list[int]) -> Batch | None:
            squares = {}
            for row in rows:
                image = self._images[row]
                try:
                    data = image if isinstance(image, bytes) else read_file(image)
                    squares[row] = preparation.square(data, self.outlines.get(row))
                except BadImage as error:
                    self.errors[row] = str(error)
            return (list(squares), np.stack(list(squares.values()))) if squares else None

        rows = [row for row, error in enumerate(self.errors) if not error]
        batches = [rows[start : start + self._batch] for start in range(0, len(rows), self._batch)]
        count = max(1, CHUNK_BYTES // (self._batch * preparation.image_bytes))
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(0, len(batches), count):
                yield list(filter(None, pool.map(decode, batches[start : start + count])))
