"""The stages of the search for duplicates, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from distlesion.auditing.duplicates import retakes
from distlesion.auditing.duplicates.copies import find_copies
from distlesion.auditing.duplicates.embedding import BACKBONE, Embedder
from distlesion.auditing.duplicates.scan import MIN_SIDE, Fingerprint, scan
from distlesion.auditing.duplicates.workspace import Progress, Workspace, workspace
from distlesion.data.groups import Pair, components, sharing
from distlesion.data.manifest import Problem, Sample

FEW = 64  # up to here, matching every pair is quicker than importing torch
MAX_RETAKES = 50  # photographs of one lesion; a longer chain is taken for look-alikes


@dataclass
class Search:
    """The samples that decode, and pairs of positions among them."""

    samples: list[Sample] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    identical: list[Pair] = field(default_factory=list)
    copies: list[Pair] = field(default_factory=list)
    retakes: list[Pair] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def links(self) -> list[Pair]:
        return self.identical + self.copies + self.retakes

    def sets(self) -> list[tuple[list[str], str]]:
        """The image ids of each set of duplicates, with the weakest kind of link in it."""
        copies, retaken = {a for a, _ in self.copies}, {a for a, _ in self.retakes}
        sets = []
        for members in map(set, components(self.links)):
            kind = "same lesion" if members & retaken else "copy" if members & copies else "identical"
            sets.append(([self.samples[i].image for i in sorted(members)], kind))
        return sets


def search(
    samples: Sequence[Sample],
    embedder: Embedder | None,
    progress: Progress | None = None,
    stacks: bool = False,
) -> Search:
    """Check every file and find the duplicates. Without an embedder, other photographs are not sought."""
    found = Search()
    with workspace(progress) as work:
        paths = [sample.path for sample in samples]
        results = scan(paths, embedder if len(samples) > FEW else None, work, stacks)
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, str):
                found.problems.append(Problem(str(sample.path), result))
            else:
                found.samples.append(sample)
                found.fingerprints.append(result)
        found.identical = sharing(picture.pixels for picture in found.fingerprints)
        # Take one sample of each picture, sorted by content, so that file names do not affect the result.
        positions = {picture.pixels: i for i, picture in enumerate(found.fingerprints)}
        distinct = [positions[pixels] for pixels in sorted(positions)]
        copies = find_copies([found.fingerprints[i] for i in distinct], work)
        found.copies = [(distinct[a], distinct[b]) for a, b in copies]
        if embedder:
            _add_retakes(found, distinct, embedder, work)
    return found


def _add_retakes(found: Search, distinct: list[int], embedder: Embedder, work: Workspace) -> None:
    if small := sum(not picture.large for picture in found.fingerprints):
        found.skipped.append(
            f"Images under {MIN_SIDE} px ({small:,}) were checked for copies, "
            "but not for other photographs of the same lesion."
        )
    # One picture stands for each set of copies, which would otherwise be each other's only neighbours.
    original = {i: members[0] for members in components(found.copies) for i in members}
    chosen = list({original.get(i, i): i for i in distinct if found.fingerprints[i].large}.values())
    pictures = [found.fingerprints[i] for i in chosen]
    embeddings = [picture.embedding for picture in pictures if picture.embedding is not None]
    if len(pictures) <= FEW:
        pairs = list(combinations(range(len(pictures)), 2))
    elif len(embeddings) == len(pictures):
        pairs = retakes.propose(np.stack(embeddings), work)
    else:
        found.skipped.append(
            "Other photographs of the same lesion were sought by colour and layout alone, which finds fewer "
            f"than the published weights of {BACKBONE} do; run this where it can reach the hub, or put them "
            "in the grid.weights folder."
        )
        pairs = retakes.propose(retakes.colours(own.thumbnail for own in pictures), work)
    lesions = [found.samples[i].lesion for i in chosen]
    unknown = [(a, b) for a, b in pairs if lesions[a] is None or lesions[a] != lesions[b]]
    matches = retakes.verify(pictures, unknown, work)
    sets, refused = DisjointSet(range(len(pictures))), 0
    same = [pair for pair in unknown if matches[pair].same]
    for a, b in sorted(same, key=matches.__getitem__, reverse=True):
        if sets.connected(a, b):
            continue
        if sets.subset_size(a) + sets.subset_size(b) > MAX_RETAKES:
            refused += 1
        else:
            sets.merge(a, b)
            found.retakes.append((chosen[a], chosen[b]))
    if refused:
        found.skipped.append(
            f"Some matching pairs ({refused:,}) were not grouped, as they would chain over {MAX_RETAKES} "
            "photographs into one lesion; if the data holds augmented images, give them lesion ids."
        )
