"""Steady-state training rate of the paper's members: plain PyTorch, tuned PyTorch and distlesion.

    python experiments/step_rates.py [--ways plain,tuned,distlesion] [--steps 20] [KEY=VALUE ...]

The settings override the recipe regnet-chi2. Batches are random pixels that are already on the device, so
this leaves out start-up, compilation, data loading and validation. It needs no Ray, data or weights.
"""

import argparse
import gc
import os
import statistics
import sys
import time
from types import SimpleNamespace

import numpy as np
import torch
from plain import PlainTrainer

from distlesion.config import load_recipe
from distlesion.training.classification import Classification
from distlesion.training.cohorts import WORKER_ENVIRONMENT
from distlesion.training.devices import local_device, prepare_device, synchronize
from distlesion.training.learner import Learner
from distlesion.training.units import list_units

PEERS = {"plain": (False, None), "tuned": (True, None), "tuned+compile": (True, "reduce-overhead")}
OURS = {
    "distlesion": [],
    "distlesion+compile": [],
    "distlesion-graphs": ["compute.cuda_graphs=false"],
    "distlesion+share_trunk": ["grid.share_trunk=true"],
}


class Steps(Classification):
    """The classifiers' networks and loss, without their data."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.batches = device, SimpleNamespace(shares=np.full(7, 1 / 7), steps=10**6)


def measure(way: str, settings: list[str], steps: int, device: torch.device) -> tuple[float, float]:
    """Member-images per second, the median of three rounds, and the seconds that came before them."""
    started = time.perf_counter()
    config = load_recipe("regnet-chi2", ["grid.pretrained=false", *settings, *OURS.get(way, [])])
    units = list_units(config)
    if way in PEERS:
        trainers = [PlainTrainer(unit.backbone, unit.members[0].head, device, *PEERS[way]) for unit in units]
    else:
        trainers = [Learner(unit, Steps(device), compile="compile" in way) for unit in units]
    size, batch = config.data.size, config.train.batch_size
    images = torch.randint(256, (8, batch, size, size, 3), dtype=torch.uint8, device=device)
    labels = torch.randint(7, (8, batch), device=device)

    def seconds(count: int) -> float:
        start = time.perf_counter()
        # A peer trains one member after another; a cohort takes each batch together.
        for together in [[trainer] for trainer in trainers] if way in PEERS else [trainers]:
            for step in range(count):
                for trainer in together:
                    trainer.step(images[step % 8], labels[step % 8], step)
        synchronize(device)
        return time.perf_counter() - start

    seconds(4)
    warm_up = time.perf_counter() - started
    members = sum(len(unit.members) for unit in units)
    return members * batch * steps / statistics.median(seconds(steps) for _ in range(3)), warm_up


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--ways", type=lambda text: text.split(","), default=["plain", "tuned", "distlesion"])
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    device = local_device("auto")
    prepare_device(device, threads=1)
    print(
        torch.cuda.get_device_name() if device.type == "cuda" else "One CPU core", "torch", torch.__version__
    )
    for way in arguments.ways:
        rate, warm_up = measure(
            way, ["grid.backbones=[regnety_002]", *arguments.settings], arguments.steps, device
        )
        print(f"{way:<24}{rate:>9,.0f} member-images/s after {warm_up:.0f} s", flush=True)
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    if not WORKER_ENVIRONMENT.items() <= os.environ.items():  # every way gets the workers' allocator settings
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WORKER_ENVIRONMENT)
    main()
