"""Decoded pixels in Arrow shards, found by the hash of the file they came from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from distlesion.data.images import DECODER_VERSION, BadImage, read_unchanged, to_square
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
        pixels = np.empty((len(paths), self.side, self.side, 3), np.uint8)
        for row, (path, digest) in enumerate(zip(paths, digests, strict=True)):
            try:
                pixels[row] = to_square(read_unchanged(path, digest), self.side, self.fit)
            except BadImage:
                raise UserError(
                    f"{path} changed after the audit, or this node cannot read it; run this again."
                ) from None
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

    def images(self) -> dict[str, tuple[Path, int]]:
        """Digest -> the shard and the offset at which that image's pixels lie."""
        found: dict[str, tuple[Path, int]] = {}
        for path in self.folder.glob("*.arrow"):
            try:
                with pa.memory_map(str(path)) as file:
                    whole = file.read_buffer()
                batch = pa.ipc.open_file(whole).get_batch(0)
            except pa.ArrowInvalid:
                continue  # a damaged shard's images count as missing, and are decoded again
            start = batch["pixels"].buffers()[1].address - whole.address
            for row, digest in enumerate(batch["digest"].to_pylist()):
                found[digest] = path, start + row * self.image_bytes
        return found


class Pixels:
    """Chosen images of a store, in order. Each is read when asked for, so a worker's memory stays flat."""

    def __init__(self, store: Store, digests: Sequence[str]) -> None:
        images = store.images()
        if any(digest not in images for digest in digests):
            raise UserError(
                f"This node cannot see the decoded images in {store.folder}; "
                "set DISTLESION_CACHE to a folder that all nodes share."
            )
        self.store, self._places = store, [images[digest] for digest in digests]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> np.ndarray:
        path, offset = self._places[row]
        side = self.store.side
        return np.fromfile(path, np.uint8, self.store.image_bytes, offset=offset).reshape(side, side, 3)

    def stack(self, start: int, count: int) -> np.ndarray:
        return np.stack([self[row] for row in range(len(self))[start : start + count]])
