"""Other photographs of one lesion: embeddings propose pairs, and keypoints decide."""

from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np

from distlesion.auditing.duplicates.keypoints import Match, features, match
from distlesion.auditing.duplicates.nearest import find_nearest
from distlesion.auditing.duplicates.pairs import compare
from distlesion.auditing.duplicates.scan import THUMBNAIL, Fingerprint
from distlesion.auditing.duplicates.workspace import Workspace
from distlesion.data.groups import Pair

COMPONENTS = 400
NEIGHBOURS = 4  # proposals per picture, at most
BACKGROUND = 8  # the next nearest, which show how alike unrelated pictures are in that region
MIN_MARGIN = 0.075  # similarity above the background
SURE = 0.5  # a pair this similar is proposed whatever the background


def colours(thumbnails: Iterable[np.ndarray]) -> np.ndarray:
    """Embeddings that need no network: the colours in rings about the centre, and on a coarse grid."""
    return np.concatenate([_colours(np.stack(chunk)) for chunk in batched(thumbnails, 1024)])


def _colours(thumbnails: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(np.log(thumbnails + np.float32(8)), 3, 0)
    planes = np.stack([(red + green + blue) / 3, red - green, green - blue], 1)
    rings = np.hypot(*np.mgrid[:THUMBNAIL, :THUMBNAIL] - (THUMBNAIL - 1) / 2) // (THUMBNAIL / 8)
    parts = [np.quantile(planes[..., rings == n], (0.03, 0.15, 0.5, 0.85, 0.97), axis=2) for n in range(4)]
    grid = planes.reshape(-1, 3, 8, THUMBNAIL // 8, 8, THUMBNAIL // 8).mean((3, 5))
    return np.hstack([*np.concatenate(parts), grid.reshape(len(planes), -1)])


def propose(embeddings: np.ndarray, work: Workspace) -> list[Pair]:
    """The pairs that are worth matching."""
    return outstanding(*find_nearest(_whiten(embeddings), NEIGHBOURS + BACKGROUND, work))


def outstanding(nearest: np.ndarray, similarity: np.ndarray) -> list[Pair]:
    """Pairs that are more alike than their other neighbours are."""
    background = similarity[:, NEIGHBOURS:].mean(axis=1)
    nearest, similarity = nearest[:, :NEIGHBOURS], similarity[:, :NEIGHBOURS]
    margin = similarity - (background[:, None] + background[nearest]) / 2
    rows, ranks = np.nonzero((margin >= MIN_MARGIN) | (similarity >= SURE))
    return sorted({(min(a, b), max(a, b)) for a, b in np.c_[rows, nearest[rows, ranks]].tolist()})


def verify(pictures: Sequence[Fingerprint], pairs: Sequence[Pair], work: Workspace) -> dict[Pair, Match]:
    """The keypoint match of each pair."""
    scores = compare("Matching similar images", pictures, pairs, features, match, work)
    return {pair: Match(*score) for pair, score in scores.items()}


def _whiten(embeddings: np.ndarray) -> np.ndarray:
    """Unit vectors in which what all the pictures share, such as skin and lighting, counts for little."""
    centred = embeddings.astype(np.float32)
    centred -= centred.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-6
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    kept = min(COMPONENTS, len(centred) // 4)  # more would make all of a small set equally far apart
    vectors = centred @ (axes[:, -kept:] / np.sqrt(variances[-kept:].clip(1e-4))).astype(np.float32)
    del centred  # 0.7 GB for 400,000 pictures
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)
