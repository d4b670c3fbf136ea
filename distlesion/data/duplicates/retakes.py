"""Other photographs of one lesion: embeddings propose pairs, and keypoints decide."""

import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from distlesion.data.duplicates import keypoints
from distlesion.data.duplicates.keypoints import Features, Match
from distlesion.data.duplicates.scan import Fingerprint, reopen
from distlesion.data.duplicates.workspace import THREADS, Workspace
from distlesion.data.groups import Pair, components

COMPONENTS = 400
NEIGHBOURS = 4  # proposals per picture, at most
BACKGROUND = 8  # the next nearest, which show how alike unrelated pictures are in that region
MIN_MARGIN = 0.075  # similarity above the background
SURE = 0.5  # similarity that is proposed whatever the background

_MATCH = struct.Struct("<2f")


def propose(embeddings: np.ndarray, work: Workspace) -> list[Pair]:
    """Pairs that look more alike than their surroundings do. Memory grows linearly."""
    vectors = _whiten(embeddings)
    count = NEIGHBOURS + BACKGROUND

    def search(rows: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        distance = -vectors[rows] @ vectors.T
        distance[range(len(rows)), rows] = np.inf
        nearest = np.array([np.argpartition(row, count)[:count].copy() for row in distance])
        similarity = -np.take_along_axis(distance, nearest, axis=1)
        order = np.argsort(-similarity, axis=1, kind="stable")
        return np.take_along_axis(nearest, order, axis=1), np.take_along_axis(similarity, order, axis=1)

    blocks = [range(len(vectors))[start : start + 256] for start in range(0, len(vectors), 256)]
    chunks = work.chunks("Finding similar images", blocks, THREADS)
    found = [block for chunk in chunks for block in work.pool.map(search, chunk)]
    nearest, similarity = (np.concatenate(parts) for parts in zip(*found, strict=True))
    background = similarity[:, NEIGHBOURS:].mean(axis=1)
    nearest, similarity = nearest[:, :NEIGHBOURS], similarity[:, :NEIGHBOURS]
    margin = similarity - (background[:, None] + background[nearest]) / 2
    rows, ranks = np.nonzero((margin >= MIN_MARGIN) | (similarity >= SURE))
    return sorted({(min(a, b), max(a, b)) for a, b in np.c_[rows, nearest[rows, ranks]].tolist()})


def compare(pictures: Sequence[Fingerprint], pairs: Sequence[Pair], work: Workspace) -> dict[Pair, Match]:
    """The keypoint match of each pair."""
    keys = {(a, b): pictures[a].pixels + pictures[b].pixels for a, b in pairs}
    known = work.recall("match", keys.values())

    @lru_cache(maxsize=1024)  # about 240 MB
    def features(i: int) -> Features:
        return keypoints.features(reopen(pictures[i].path, pictures[i].digest))

    def match(pair: Pair) -> bytes:
        return _MATCH.pack(*keypoints.match(features(pair[0]), features(pair[1])))

    # Pairs that share pictures go together, so that few pictures' keypoints are computed twice.
    family = {i: members[0] for members in components(pairs) for i in members}
    wanted = sorted((pair for pair in pairs if keys[pair] not in known), key=lambda p: (family[p[0]], p))
    for chunk in work.chunks("Matching similar images", wanted):
        list(work.pool.map(features, {i for pair in chunk for i in pair}))
        matches = dict(zip((keys[pair] for pair in chunk), work.pool.map(match, chunk), strict=True))
        work.remember("match", matches)
        known |= matches
    return {pair: Match(*_MATCH.unpack(known[key])) for pair, key in keys.items()}


def _whiten(embeddings: np.ndarray) -> np.ndarray:
    """Unit vectors in which what all the pictures share, such as skin and lighting, counts for little."""
    centred = embeddings.astype(np.float32)
    centred -= centred.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-6
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    kept = min(COMPONENTS, len(centred) // 4)  # more would make all of a small set equally far apart
    vectors = centred @ (axes[:, -kept:] / np.sqrt(variances[-kept:].clip(1e-4))).astype(np.float32)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)
