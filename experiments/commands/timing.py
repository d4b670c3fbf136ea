"""The three ways to run a job. Each gives wall seconds and peak bytes."""

import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import httpx2
from jobs import Job

COMMAND = [sys.executable, "-m", "distlesion"]
CLIENTS = 20
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


@contextmanager
def _called(job: Job, work: Path, size: int) -> Iterator:
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        os.environ["DISTLESION_CACHE"] = str((work if job.cached else Path(scratch)) / "cache")
        yield job.call(work, size, Path(scratch, "out"))


def _peak(process: subprocess.Popen) -> int:
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 130):
        sys.exit(f"{process.args} failed:\n{said}")
    return usage.ru_maxrss * PEAK_UNIT


def _start(words: list) -> subprocess.Popen:
    return subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def by_cli(job: Job, work: Path, size: int) -> tuple[float, int]:
    with _called(job, work, size) as verb:
        started = time.perf_counter()
        peak = _peak(_start(verb.words))
        return time.perf_counter() - started, peak


def by_api(job: Job, work: Path) -> list[tuple[float, int]]:
    found = []
    for size in (job.sizes[0], *job.sizes):
        with _called(job, work, size) as call, open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
            started = time.perf_counter()
            call()
            seconds = time.perf_counter() - started
        found.append((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * PEAK_UNIT))
    return found[1:]


def by_http(job: Job, work: Path, size: int) -> tuple[float, int]:
    """From the server's start to its last answer. The clients share its cores."""
    with _called(job, work, size) as (words, files, query):
        started, server = time.perf_counter(), _start(words)
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            with httpx2.Client(base_url=url, params=query, trust_env=False, timeout=600) as client:

                def ask(file: Path) -> None:
                    client.post("api/predict", files={"images": file.read_bytes()}).raise_for_status()

                with ThreadPoolExecutor(CLIENTS) as pool:
                    list(pool.map(ask, files))
            seconds = time.perf_counter() - started
        finally:
            os.kill(server.pid, signal.SIGINT)
        return seconds, _peak(server)
