"""Time, peak memory and accuracy of a recipe from empty caches. Fetch the weights first.

python experiments/timed.py RECIPE DATA RUN [KEY=VALUE ...]
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HEADER = "| Way | Minutes | Memory, GB | Test balanced accuracy |\n| --- | --- | --- | --- |"


class Timing(NamedTuple):
    seconds: float
    memory: int
    score: float

    def row(self, way: str) -> str:
        return f"| {way} | {self.seconds / 60:.1f} | {self.memory / 1e9:.1f} | {self.score:.3f} |"


def memory(process: psutil.Process) -> int:
    """Of a process and all below it, with shared pages counted once (PSS)."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def timed(command: list, score_of=lambda output: float(output.split()[-1]), **environment: str) -> Timing:
    """From start to exit, with nothing decoded or compiled beforehand. Memory is sampled every 15 s."""
    with tempfile.TemporaryDirectory() as cache, open(f"{cache}/output", "w+") as output:
        caches = ("DISTLESION_CACHE", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        environment = os.environ | environment | {name: f"{cache}/{name}" for name in caches}
        started, peak = time.monotonic(), 0
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=output)
        while process.poll() is None:
            peak = max(peak, memory(psutil.Process(process.pid)))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
        seconds = time.monotonic() - started
        if process.returncode:
            sys.exit(f"{command[1]} ended with status {process.returncode}.")
        output.seek(0)
        return Timing(seconds, peak, score_of(output.read()))


def train(recipe: str, data: Path, out: Path, settings: list[str]) -> Timing:
    if out.exists():
        sys.exit(f"{out} exists; name a new folder.")
    return timed(
        [sys.executable, "-m", "distlesion", "train", recipe, "--data", data, "--out", out, *settings],
        lambda _: json.loads((out / "metrics.json").read_bytes())["test"]["balanced_accuracy"],
    )


if __name__ == "__main__":
    recipe, data, out, *settings = sys.argv[1:]
    print(HEADER, train(recipe, Path(data), Path(out), settings).row(recipe), sep="\n")
