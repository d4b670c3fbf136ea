"""The audit on HAM10000: time, groups, and the published duplicate pairs that it finds.

python experiments/audit_ham10000.py DATA/ham10000 DATA/tables/ham10000_duplicate_pairs.csv
"""

import argparse
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from distlesion.auditing.audit import Audit, audit
from distlesion.auditing.duplicates.embedding import Embedder
from distlesion.core.files import read_csv
from distlesion.data.groups import sharing
from distlesion.data.images import load_image
from distlesion.data.manifest import Manifest
from distlesion.data.reading.reader import read_manifest
from distlesion.settings.sources import ReaderSettings


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, DISTLESION_CACHE=cache):
        yield


def run(name: str, manifest: Manifest, published: list[tuple[str, str]]) -> Audit:
    start, cpu = time.perf_counter(), time.process_time()
    result = audit(manifest)
    group = {sample.image: name for sample, name in zip(result.samples, result.groups, strict=True)}
    print(
        f"{name}: {time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.0f} s of CPU), "
        f"{len(set(result.groups)):,} groups, largest {max(Counter(result.groups).values())}, "
        f"{sum(group[a] == group[b] for a, b in published)} of {len(published)} published pairs, "
        f"sets {dict(Counter(result.duplicate_kinds))}",
        *result.skipped,
        flush=True,
    )
    return result


def contact_sheet(result: Audit, sets: list[list[str]], path: Path) -> None:
    """The first and last image of each set, four pairs to a row."""
    paths = {sample.image: sample.path for sample in result.samples}
    pairs = [np.hstack([load_image(paths[ids[i]], 176) for i in (0, -1)]) for ids in sets]
    pairs += [np.zeros_like(pairs[0])] * (-len(pairs) % 4)
    framed = [np.pad(pair, ((4, 4), (4, 4), (0, 0))) for pair in pairs]
    Image.fromarray(np.vstack([np.hstack(framed[i : i + 4]) for i in range(0, len(framed), 4)])).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--sheet", type=Path, help="write a picture of the sets that hold no published pair")
    parser.add_argument(
        "--cached", action="store_true", help="use the usual cache, and so always the weights"
    )
    options = parser.parse_args()
    published = [(row["image_a"], row["image_b"]) for row in read_csv(options.pairs)]
    manifest = read_manifest([options.data], ReaderSettings())
    with nullcontext() if options.cached else empty_cache():
        result = run("first audit", manifest, published)
        print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")
        run("repeat", manifest, published)
        others = [ids for ids in result.duplicates if not any({a, b} <= set(ids) for a, b in published)]
        print(f"{len(others)} sets hold no published pair; conflicting labels: {result.conflicts}")
        if options.sheet:
            contact_sheet(result, others, options.sheet)

        blind = replace(manifest, samples=[replace(sample, lesion=None) for sample in manifest.samples])
        groups = run("without lesion ids", blind, published).groups
        known = sharing(sample.lesion for sample in result.samples)
        joined = sum(groups[a] == groups[b] for a, b in known)
        print(f"  {joined:,} of {len(known):,} repeat photographs grouped")
    if not options.cached:
        with empty_cache(), mock.patch.object(Embedder, "ready", False):
            run("without weights", manifest, published)


if __name__ == "__main__":
    main()
