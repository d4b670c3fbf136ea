"""The images that look most like a given one, by the features that the audit has cached. It runs no network.

Those features describe colour and texture, at three depths of a network that was pretrained on ImageNet.
"""

from collections.abc import Sequence

import numpy as np

from distlesion.auditing.duplicates.embedding import BACKBONE
from distlesion.auditing.duplicates.retakes import colours
from distlesion.auditing.duplicates.scan import known_thumbnails
from distlesion.auditing.duplicates.workspace import workspace
from distlesion.data.splits import SplitRow

NEIGHBOURS = 3
EMBEDDED = 0.9  # the share of the images that must have an embedding. A small picture has none


def find_neighbours(asked: Sequence[SplitRow], among: Sequence[SplitRow]) -> dict[str, list[SplitRow]]:
    """For each image that is asked about, the most similar first, and at most one from each group."""
    known = _features(asked, among) if asked else {}
    asked, among = ([row for row in rows if row.sha256 in known] for rows in (asked, among))
    if not (asked and among):
        return {}
    vectors = np.stack([known[row.sha256] for row in (*asked, *among)], dtype=np.float32)
    vectors -= vectors[len(asked) :].mean(0)
    vectors /= vectors[len(asked) :].std(0) + 1e-6
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
    found = {}
    for row, vector in zip(asked, vectors, strict=False):
        nearest: dict[str, SplitRow] = {}
        for other in np.argsort(-(vectors[len(asked) :] @ vector), kind="stable"):
            nearest.setdefault(among[other].group, among[other])
            if len(nearest) == NEIGHBOURS:
                break
        found[row.image] = list(nearest.values())
    return found


def _features(asked: Sequence[SplitRow], among: Sequence[SplitRow]) -> dict[str, np.ndarray]:
    """By the files' SHA-256. Where the audit made no embeddings, they are the colours of its thumbnails."""
    digests = {row.sha256 for row in (*asked, *among)}
    with workspace() as work:
        embedded = work.recall(BACKBONE, digests)
        if len(embedded) >= EMBEDDED * len(digests):
            return {digest: np.frombuffer(vector, np.float16) for digest, vector in embedded.items()}
        thumbnails = known_thumbnails(digests, work)
    if not thumbnails:
        return {}
    return dict(zip(thumbnails, colours(thumbnails.values()), strict=True))
