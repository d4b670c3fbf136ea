"""Throughput, latency and memory of `serve` under 20 concurrent clients.

python experiments/serve.py MODEL IMAGES [ROUNDS]
"""

import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import numpy as np
import psutil

from distlesion.data.discover import find_images

CLIENTS, REQUESTS = 20, 60  # in a round


def ask(client: httpx2.Client, explain: bool, image: bytes) -> tuple[float, bool]:
    started = time.perf_counter()
    response = client.post("api/predict", params={"explain": explain}, files={"images": ("a.jpg", image)})
    return time.perf_counter() - started, response.is_success


def measure(client: httpx2.Client, server: psutil.Process, images: list[bytes], rounds: int) -> None:
    for explain in (False, True):
        ask(client, explain, images[0])
        results, memory = [], []
        started, spent = time.perf_counter(), sum(server.cpu_times()[:2])
        with ThreadPoolExecutor(CLIENTS) as pool:
            for _ in range(rounds):
                results += pool.map(partial(ask, client, explain), images)
                memory.append(round(server.memory_info().rss / 10**6))
        seconds, answered = zip(*results, strict=True)
        print(
            f"explain={explain}: {len(results)} requests, {answered.count(False)} errors, "
            f"{len(results) / (time.perf_counter() - started):.1f} a second, "
            f"{1000 * (sum(server.cpu_times()[:2]) - spent) / len(results):.0f} ms of CPU each, "
            f"95% within {np.quantile(seconds, 0.95):.1f} s; MB after each round: {memory}"
        )


def main(model: str, folder: str, rounds: str = "5") -> None:
    images = [file.read_bytes() for file in find_images([folder])[:REQUESTS]]
    command = [sys.executable, "-m", "distlesion", "serve", model, "port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            with httpx2.Client(base_url=url, trust_env=False, timeout=600) as client:
                measure(client, psutil.Process(server.pid), images, int(rounds))
        finally:
            server.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main(*sys.argv[1:])
