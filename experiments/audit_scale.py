"""How the audit's time and memory grow from 10,000 to 100,000 generated pictures, 1% of them copies.

python experiments/audit_scale.py             64 px pictures: every stage but the one for other photographs
python experiments/audit_scale.py --side 128  every stage
python experiments/audit_scale.py --search    only the neighbour search, the one quadratic step
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from distlesion.data.audit import audit
from distlesion.data.duplicates.retakes import propose
from distlesion.data.duplicates.workspace import workspace
from distlesion.data.manifest import Manifest, Sample

COUNTS = (10_000, 100_000)


def generate(folder: Path, side: int) -> None:
    """A dark disc on mottled skin. Every hundredth picture is the one before it, recompressed."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:side, :side] / side
    for i in range(max(COUNTS)):
        if i % 100 == 99:
            Image.open(folder / f"{i - 1}.jpg").save(folder / f"{i}.jpg", quality=70)
            continue
        disc = np.hypot(x - random.uniform(0.4, 0.6), y - random.uniform(0.4, 0.6)) < random.uniform(
            0.15, 0.3
        )
        mottle = Image.fromarray(random.uniform(-12, 12, (24, 24)).astype(np.float32)).resize((side, side))
        pixels = random.normal((205, 165, 145), 6) + (np.asarray(mottle) - 80 * disc)[..., None]
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.jpg", quality=90)


def measure(folder: Path, count: int, search_only: bool) -> tuple[float, str]:
    os.environ["DISTLESION_CACHE"] = str(folder / f"cache-{count}")
    start = time.perf_counter()
    if search_only:
        with workspace() as work:
            embeddings = np.random.default_rng(0).standard_normal((count, 464), np.float32)
            outcome = f"{len(propose(embeddings, work)):,} pairs proposed"
    else:
        sets = audit(Manifest([Sample(f"{i:06}", folder / f"{i}.jpg", "a") for i in range(count)])).duplicates
        planted = sum(sets.count([f"{i - 1:06}", f"{i:06}"]) for i in range(99, count, 100))
        outcome = f"{planted:,} of {count // 100:,} copies found, {len(sets) - planted} other sets"
    seconds = time.perf_counter() - start
    return seconds, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB, {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--search", action="store_true")
    options = parser.parse_args()
    times = []
    with tempfile.TemporaryDirectory() as folder:
        if not options.search:
            generate(Path(folder), options.side)
        for count in COUNTS:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that peak memory is its own
                seconds, outcome = fresh.submit(measure, Path(folder), count, options.search).result()
            print(f"{count:,} images: {seconds:.1f} s, {outcome}", flush=True)
            times.append(seconds)
    print(f"ratio of times: {times[1] / times[0]:.1f}")


if __name__ == "__main__":
    main()
