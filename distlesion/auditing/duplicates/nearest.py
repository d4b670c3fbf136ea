"""Each unit vector's most similar others: exactly for a small set, and through an index for a large one.

The index is USearch's HNSW graph (Malkov and Yashunin, 2020). FAISS is not used because its macOS wheel
brings a second OpenMP runtime into PyTorch's process.
"""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from distlesion.auditing.duplicates.workspace import THREADS, Workspace

# The index misses some pairs. Up to here, an exact search is a small part of the audit's time.
MAX_EXACT = 200_000
STAGE = "Finding similar images"


class Nearest(NamedTuple):
    """A row for each vector, most similar first."""

    positions: np.ndarray
    similarity: np.ndarray


def find_nearest(vectors: np.ndarray, count: int, work: Workspace) -> Nearest:
    """The same vectors in the same order give the same result on any number of threads."""
    if len(vectors) <= MAX_EXACT:
        return search_exactly(vectors, range(len(vectors)), count, work)
    return _search_index(vectors, count, work)


def search_exactly(vectors: np.ndarray, rows: Sequence[int], count: int, work: Workspace) -> Nearest:
    """Compare each of `rows` with every vector."""
    chunks = work.chunks(STAGE, [list(block) for block in batched(rows, 256)], THREADS)
    search = partial(_search_block, vectors, count)
    return _joined([block for chunk in chunks for block in work.pool.map(search, chunk)])


def _search_block(vectors: np.ndarray, count: int, rows: list[int]) -> Nearest:
    distance = -vectors[rows] @ vectors.T
    distance[range(len(rows)), rows] = np.inf
    positions = np.array([np.argpartition(row, count)[:count].copy() for row in distance])
    return _best(positions, -np.take_along_axis(distance, positions, axis=1), count)


def _search_index(vectors: np.ndarray, count: int, work: Workspace) -> Nearest:
    from usearch.index import Index

    # Whitened vectors spread in every direction, so more links find more than a longer search does.
    index = Index(
        ndim=vectors.shape[1],
        metric="cos",
        dtype="i8",
        connectivity=32,
        expansion_add=64,
        expansion_search=32,
    )
    everyone = range(len(vectors))
    for rows in work.chunks("Indexing images", everyone, 2048):
        # With several threads, the graph would depend on their timing, and so would the split.
        index.add(np.array(rows), _as_bytes(vectors[rows]), threads=1)
    found = []
    for rows in work.chunks(STAGE, everyone, 2048):
        matches = index.search(_as_bytes(vectors[rows]), count + 1, threads=THREADS)
        # A lone query gets flat arrays.
        positions, distance = np.atleast_2d(matches.keys.astype(np.int64), matches.distances)
        itself = positions == np.array(rows)[:, None]
        found.append(_best(positions, np.where(itself, -np.inf, 1 - distance), count))
    return _joined(found)


def _as_bytes(vectors: np.ndarray) -> np.ndarray:
    """Each vector is scaled to fill int8, which leaves its cosines as they were."""
    return np.rint(127 * vectors / (np.abs(vectors).max(axis=1, keepdims=True) + 1e-6)).astype(np.int8)


def _best(positions: np.ndarray, similarity: np.ndarray, count: int) -> Nearest:
    order = np.argsort(-similarity, axis=1, kind="stable")[:, :count]
    return Nearest(*(np.take_along_axis(own, order, axis=1) for own in (positions, similarity)))


def _joined(blocks: list[Nearest]) -> Nearest:
    return Nearest(*map(np.concatenate, zip(*blocks, strict=True)))
