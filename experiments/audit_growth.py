"""How the audit's time and memory grow: HAM10000, filled up to SIZE with synthetic thumbnails and embeddings.

python experiments/audit_growth.py DATA/ham10000 DATA/tables/ham10000_duplicate_pairs.csv SIZE

The real images are clustered, and the synthetic rows are drawn from a Gaussian fitted to each cluster. They
have no files, so they enter through the cache, and their pairs are counted but not matched. Without SIZE,
the script times the two steps that open files. The cache needs 5 kB of temporary disk for each row.
"""

import argparse
import hashlib
import resource
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from audit_ham10000 import empty_cache
from scipy.cluster.vq import kmeans2

from distlesion.auditing.audit import audit
from distlesion.auditing.duplicates import copies, nearest, pairs, retakes, scan
from distlesion.auditing.duplicates.embedding import BACKBONE, Embedder
from distlesion.auditing.duplicates.scan import Fingerprint
from distlesion.auditing.duplicates.workspace import Workspace, workspace
from distlesion.core.files import cache_folder, read_csv
from distlesion.data.groups import Pair
from distlesion.data.manifest import Manifest, Sample
from distlesion.data.reading.reader import read_manifest
from distlesion.settings.sources import ReaderSettings

CLUSTERS = 40  # among 10,000 synthetic rows, the nearest neighbours are then about as alike as real ones
PER_PATIENT = 400  # about as in ISIC 2024
SECONDS: Counter[str] = Counter()


def timed(name: str, function: Callable) -> Callable:
    def wrapper(*given: object) -> object:
        start = time.process_time()
        result = function(*given)
        SECONDS[name] += time.process_time() - start
        return result

    return wrapper


def time_files(samples: Sequence[Sample], count: int = 1024) -> None:
    embedder, paths = Embedder(), [sample.path for sample in samples[:count]]
    if not embedder.ready:
        raise SystemExit(f"The weights of {BACKBONE} are needed.")
    with empty_cache(), workspace() as work:
        pictures = timed("decode and embed an image", scan.scan)(paths, embedder, work)
        timed("match a pair", retakes.verify)(pictures, [(i, i + 1) for i in range(0, count // 2, 2)], work)
    for (name, seconds), times in zip(SECONDS.items(), (count, count // 4), strict=True):
        print(f"{1000 * seconds / times:.1f} ms of CPU to {name}")


def cache_synthetic(real: Sequence[Fingerprint], count: int, work: Workspace) -> list[str]:
    """Returns the digests under which the synthetic rows are cached."""
    random, digests = np.random.default_rng(0), []
    embeddings = np.stack([picture.embedding for picture in real], dtype=np.float32)
    width = embeddings.shape[1]
    _, clusters = kmeans2(embeddings / embeddings.std(axis=0), CLUSTERS, 5, minit="points", rng=0)
    for cluster, size in Counter(random.choice(clusters, count).tolist()).items():
        own = np.flatnonzero(clusters == cluster)
        rows = np.hstack([embeddings[own], [real[i].thumbnail.ravel() for i in own]], dtype=np.float32)
        spread = (rows - (mean := rows.mean(axis=0))) / len(rows) ** 0.5
        for chunk in work.chunks("", range(size)):
            drawn = mean + random.standard_normal((len(chunk), len(rows)), np.float32) @ spread
            records, vectors = {}, {}
            for row in drawn:
                vector, thumbnail = row[:width].astype(np.float16), row[width:].clip(0, 255).astype(np.uint8)
                digest = hashlib.sha256(vector).digest()
                records[digest.hex()] = scan._HEADER.pack(digest, True) + thumbnail.tobytes()
                vectors[digest.hex()] = vector.tobytes()
            timed("cache", work.remember)("fingerprint", records)
            timed("cache", work.remember)(BACKBONE, vectors)
            digests += records
    return digests


def grow(samples: list[Sample], size: int, published: list[tuple[str, str]]) -> None:
    with workspace() as work:
        real = scan.scan([sample.path for sample in samples], Embedder(), work)
    lesions = {picture.path: sample.lesion for picture, sample in zip(real, samples, strict=True)}
    digests, seen = {picture.path: picture.digest for picture in real}, {}

    def compare(stage: str, pictures: Sequence[Fingerprint], asked: Sequence[Pair], *rest: object) -> dict:
        seen.update(pictures=pictures, pairs=len(asked))
        with_files = [pair for pair in asked if all(pictures[i].path in lesions for i in pair)]
        scores = timed("files", pairs.compare)(stage, pictures, with_files, *rest)
        return {pair: scores.get(pair, [0, 0]) for pair in asked}

    def find_nearest(vectors: np.ndarray, *rest: object) -> nearest.Nearest:
        seen.update(vectors=vectors, found=timed("search", nearest.find_nearest)(vectors, *rest))
        return seen["found"]

    usual = cache_folder("audit")
    with empty_cache(), ExitStack() as patches:
        shutil.copytree(usual, cache_folder("audit"), dirs_exist_ok=True)
        with workspace() as work:
            drawn = cache_synthetic(real, size - len(real), work)
        for n, digest in enumerate(drawn):
            ids = {"image": f"synthetic{n}", "patient": f"patient{n // PER_PATIENT}", "lesion": None}
            samples.append(replace(samples[n % len(real)], path=Path(digest), **ids))
            digests[samples[-1].path] = digest
        patches.enter_context(mock.patch.object(scan, "_digest", lambda path, _: digests[path]))
        patches.enter_context(mock.patch.object(copies, "compare", compare))
        patches.enter_context(mock.patch.multiple(retakes, compare=compare, find_nearest=find_nearest))
        result = timed("audit", audit)(Manifest(samples))
    group = {sample.image: name for sample, name in zip(result.samples, result.groups, strict=True)}
    print(
        f"{size:,} rows: {SECONDS['cache'] + SECONDS['audit'] - SECONDS['files']:.1f} s of CPU, of which "
        f"{SECONDS['search']:.1f} to search and {SECONDS['cache']:.1f} to write the cache; "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB at the peak; "
        f"{seen['pairs']:,} pairs to match; "
        f"{sum(group[a] == group[b] for a, b in published)} of {len(published)} published pairs",
        flush=True,
    )
    if size > nearest.MAX_EXACT:
        recall(seen["pictures"], seen["vectors"], seen["found"], lesions)


def recall(
    pictures: Sequence[Fingerprint], vectors: np.ndarray, found: nearest.Nearest, lesions: dict
) -> None:
    """Of the real pairs of one lesion that the exact search proposes, how many the index proposes too."""
    ids, photographs = [lesions.get(picture.path) for picture in pictures], Counter(lesions.values())
    rows = [i for i, lesion in enumerate(ids) if lesion and photographs[lesion] > 1]
    proposed = set(retakes.outstanding(*found))
    with workspace() as work:
        exact = nearest.search_exactly(vectors, rows, found.positions.shape[1], work)
        found.positions[rows], found.similarity[rows] = exact
        wanted = [(a, b) for a, b in retakes.outstanding(*found) if ids[a] and ids[a] == ids[b]]
        confirmed = [pair for pair, match in retakes.verify(pictures, wanted, work).items() if match.same]
    for name, own in (("proposes", wanted), ("proposes and keypoints confirm", confirmed)):
        print(
            f"The index has {len(proposed & set(own)):,} of {len(own):,} pairs that the exact search {name}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("pairs", type=Path)
    parser.add_argument("size", type=int, nargs="?")
    parser.add_argument("--index", action="store_true", help="use the index at any size")
    options = parser.parse_args()
    samples = list(read_manifest([options.data], ReaderSettings()).samples)
    if options.index:
        nearest.MAX_EXACT = 0
    if options.size:
        grow(samples, options.size, [(row["image_a"], row["image_b"]) for row in read_csv(options.pairs)])
    else:
        time_files(samples)


if __name__ == "__main__":
    main()
