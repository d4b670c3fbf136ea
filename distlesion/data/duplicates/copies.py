"""Copies of one picture: recompressed, resized, mirrored or turned by right angles. Needs no weights."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from distlesion.data.duplicates.workspace import THREADS, Workspace
from distlesion.data.groups import Pair

NEIGHBOURS = 8
# How far the thumbnails of copies may differ, in grey levels.
MAX_SIGNATURE = 1.5
MAX_COLOUR = 3.0  # root mean square
MAX_PIXEL = 8.0
MIN_DETAIL = 0.7  # correlation

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def find_copies(thumbnails: Sequence[np.ndarray], work: Workspace) -> list[Pair]:
    """Pairs that link the sets of copies."""
    if len(thumbnails) < 2:
        return []
    signatures = np.concatenate(
        [_signatures(np.stack(chunk)) for chunk in work.chunks("Finding copies", thumbnails, 2048)]
    )
    # The search is approximate (eps), which keeps it fast. It reliably finds a neighbour that is much
    # nearer than the rest, as a copy is.
    distances, nearest = KDTree(signatures).query(
        signatures, NEIGHBOURS + 1, eps=2, distance_upper_bound=MAX_SIGNATURE, workers=THREADS
    )
    rows, ranks = np.nonzero(np.isfinite(distances) & (nearest != np.arange(len(nearest))[:, None]))
    closest_first = np.argsort(distances[rows, ranks], kind="stable")
    pairs = np.sort(np.c_[rows, nearest[rows, ranks]][closest_first], axis=1)
    candidates = list(dict.fromkeys(map(tuple, pairs.tolist())))

    def check(pairs: Sequence[tuple[int, ...]]) -> np.ndarray:
        return are_copies(*(np.stack([thumbnails[i] for i in side]) for side in zip(*pairs, strict=True)))

    sets, links = DisjointSet(range(len(thumbnails))), []
    for chunk in work.chunks("Comparing copies", candidates):
        for (a, b), alike in zip(chunk, check(chunk), strict=True):
            # The two sets' representatives must match as well, or a series of look-alikes would chain.
            if alike and sets[a] != sets[b] and ((sets[a], sets[b]) == (a, b) or check([(sets[a], sets[b])])):
                sets.merge(a, b)
                links.append((a, b))
    return links


def are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For two stacks of thumbnails, whether each pair agrees in colour, at every pixel and in fine detail."""
    grey, other = first @ _LUMA, second @ _LUMA
    copies = np.zeros(len(first), bool)
    for turn in range(8):
        turned = _turn(other, turn)
        close = np.flatnonzero(np.abs(grey - turned).max(axis=(1, 2)) <= MAX_PIXEL)
        if close.size:
            difference = first[close].astype(np.float32) - _turn(second[close], turn)
            colour = np.sqrt(np.square(difference).mean(axis=(1, 2, 3)))
            copies[close] |= (colour <= MAX_COLOUR) & (_detail(grey[close], turned[close]) >= MIN_DETAIL)
    return copies


def _turn(stack: np.ndarray, turn: int) -> np.ndarray:
    return np.rot90(stack[:, ::-1] if turn >= 4 else stack, turn, axes=(1, 2))


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    """The strengths of the lowest frequencies, in a form that mirroring and turning do not change."""
    strengths = (
        np.abs(fft.dctn(thumbnails @ _LUMA, axes=(1, 2), norm="ortho")[:, :6, :6]) / thumbnails.shape[1]
    )
    swapped = strengths.transpose(0, 2, 1)
    ordered = np.where(np.tri(6, dtype=bool), np.maximum(strengths, swapped), np.minimum(strengths, swapped))
    return ordered.reshape(len(thumbnails), -1)


def _detail(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Correlation of fine detail. It is clipped, so skin texture counts as much as a lesion's outline."""
    a, b = (np.clip(grey - ndimage.uniform_filter(grey, 3, axes=(1, 2)), -1, 1) for grey in (first, second))
    return (a * b).sum(axis=(1, 2)) / (np.linalg.norm(a, axis=(1, 2)) * np.linalg.norm(b, axis=(1, 2)) + 1)
