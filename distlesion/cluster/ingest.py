"""Decodes images into the store with Ray Data."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import ray.data

from distlesion.data.store import Store

SHARD_BYTES = 32 * 2**20


def ingest(store: Store, files: Mapping[str, Path], progress: Callable[[int, int], None]) -> None:
    """Add the files (digest -> path) that the store lacks. Tasks write their shards themselves."""
    present = store.images()
    missing = [(digest, path) for digest, path in files.items() if digest not in present]
    if not missing:
        return
    count = math.ceil(len(missing) * store.image_bytes / SHARD_BYTES)
    shards = ray.put([missing[index::count] for index in range(count)])

    def decode(batch: dict[str, np.ndarray]) -> dict[str, list[int]]:
        digests, paths = zip(*ray.get(shards)[batch["id"][0]], strict=True)
        store.add(paths, digests)
        return {"images": [len(paths)]}

    dataset = ray.data.range(count, override_num_blocks=count)
    dataset.context.enable_progress_bars = False
    done = 0
    progress(done, len(missing))
    for row in dataset.map_batches(decode, batch_size=1).iter_rows():
        done += row["images"]
        progress(done, len(missing))
