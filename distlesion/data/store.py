"""Decoded pixels in memory-mapped Arrow shards, found by the hash of the file they came from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distlesion.data.images import DECODER_VERSION, load_image
from distlesion.errors import UserError
from distlesion.files import atomic, cache_folder
from distlesion.schema import DataConfig


@dataclass(frozen=True)
class Store:
    """All images ever decoded to one size. A run adds only those that are not there yet."""

    folder: Path
    side: int
    fit: str

    @classmethod
    def for_config(cls, data: DataConfig) -> "Store":
        return cls(cache_folder("pixels") / f"v{DECODER_VERSION}-{data.fit}-{data.side}", data.side, data.fit)

    @property
    def image_bytes(self) -> int:
        return self.side * self.side * 3

    def add(self, paths: Sequence[Path], digests: Sequence[str]) -> None:
        """Decode files into one new shard."""
        pixels = np.stack([load_image(path, self.side, self.fit) for path in paths])
        for path, digest in zip(paths, digests, strict=True):
            if hashlib.sha256(path.read_bytes()).hexdigest() != digest:
                raise UserError(f"{path} changed while it was being read; run the command again.")
        self.write(digests, pixels)

    def write(self, digests: Sequence[str], pixels: np.ndarray) -> None:
        column = pa.Array.from_buffers(pa.binary(self.image_bytes), len(pixels), [None, pa.py_buffer(pixels)])
        batch = pa.record_batch({"digest": list(digests), "pixels": column})
        name = hashlib.sha256("".join(digests).encode()).hexdigest()[:32]
        with (
            atomic(self.folder / f"{name}.arrow") as partial,
            pa.ipc.new_file(partial, batch.schema) as shard,
        ):
            shard.write_batch(batch)

    def images(self) -> dict[str, np.ndarray]:
        """Digest -> a read-only view into its shard. No pixel is read until it is used."""
        found: dict[str, np.ndarray] = {}
        for path in self.folder.glob("*.arrow"):
            try:
                with pa.memory_map(str(path)) as file:
                    batch = pa.ipc.open_file(file).get_batch(0)
            except pa.ArrowInvalid:
                continue  # a damaged shard's images count as missing, and are decoded again
            pixels = np.frombuffer(batch["pixels"].buffers()[1], np.uint8, len(batch) * self.image_bytes)
            found.update(
                zip(batch["digest"].to_pylist(), pixels.reshape(-1, self.side, self.side, 3), strict=True)
            )
        return found


@dataclass
class Pixels:
    """Chosen images of a store, in order. Each process that receives it maps the shards itself."""

    store: Store
    digests: Sequence[str]

    @cached_property
    def _views(self) -> list[np.ndarray]:
        images = self.store.images()
        if any(digest not in images for digest in self.digests):
            raise UserError(
                f"This node cannot see the decoded images in {self.store.folder}; "
                "set DISTLESION_CACHE to a folder that all nodes share."
            )
        return [images[digest] for digest in self.digests]

    def __getitem__(self, row: int) -> np.ndarray:
        return self._views[row]

    def stack(self, start: int, count: int) -> np.ndarray:
        return np.stack(self._views[start : start + count])

    def __getstate__(self) -> dict[str, Any]:
        return {"store": self.store, "digests": self.digests}
