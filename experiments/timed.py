"""Time, peak memory and accuracy of a recipe from an empty cache. Fetch the weights first.

python experiments/timed.py RECIPE DATA RUN [KEY=VALUE ...]
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil


def memory(process: psutil.Process) -> tuple[int, int]:
    """Of a process and all below it: with shared pages counted once (PSS), and in each process (RSS)."""
    once = each = 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            used = member.memory_full_info()
            once, each = once + used.pss, each + used.rss
    return once, each


def main(recipe: str, data: str, out: str, *settings: str) -> None:
    if os.path.exists(out):
        sys.exit(f"{out} exists; name a new folder.")
    command = [sys.executable, "-m", "distlesion", "train", recipe, "--data", data, "--out", out, *settings]
    with tempfile.TemporaryDirectory() as cache:
        started, samples = time.monotonic(), []
        process = psutil.Popen(command, env=os.environ | {"DISTLESION_CACHE": cache})
        while process.poll() is None:
            samples.append(memory(process))
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(5)
        minutes = (time.monotonic() - started) / 60
    once, each = (max(column) / 1e9 for column in zip(*samples, strict=True))
    print(f"{minutes:.1f} minutes; at most {once:.1f} GB (PSS), or {each:.1f} GB as the sum of each RSS")


if __name__ == "__main__":
    main(*sys.argv[1:])
