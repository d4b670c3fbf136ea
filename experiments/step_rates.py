"""Steady-state training rates of a recipe's networks: plain PyTorch, tuned PyTorch and distlesion.

    python experiments/step_rates.py RECIPE [--ways plain,tuned,distlesion] [--steps 3] [KEY=VALUE ...]

Batches are random pixels that are already on the device, so this leaves out start-up, compilation, data
loading and validation. It needs no Ray, data or weights. A recipe with a U-Net has that alone measured.
Give grid.share_trunk as a way, not a setting.
Each way is a new process on all the cores that the command may use. Plain has the default allocator.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from plain import PlainMember, PlainTrainer

from distlesion.config import load_recipe
from distlesion.oct.units import list_segmenters
from distlesion.training.cohorts import WORKER_ENVIRONMENT
from distlesion.training.devices import local_device, prepare_device, synchronize
from distlesion.training.learner import Learner
from distlesion.training.units import all_units

PEERS = {"plain": (False, False), "tuned": (True, False), "tuned+compile": (True, True)}
OURS = {
    "distlesion": [],
    "distlesion+fp32": ["train.precision=fp32"],
    "distlesion+compile": [],
    "distlesion-graphs": ["compute.cuda_graphs=false"],
    "distlesion+share_trunk": ["grid.share_trunk=true"],
}


def lesson_of(unit, device):
    """Its networks and loss, without its data."""
    lesson = object.__new__(unit.task)
    lesson.device, lesson.batches = device, SimpleNamespace(shares=np.full(7, 1 / 7), steps=10**6)
    return lesson


def batch_of(unit, device):
    batch, size = unit.config.train.batch_size, unit.config.data.size
    shape = (size, size, 3) if unit.members else unit.task.input_shape(unit)
    images = torch.randint(256, (batch, *shape), dtype=torch.uint8)
    if unit.members:
        return images.to(device), torch.randint(7, (batch,), device=device)
    with torch.no_grad():
        outputs = unit.task.create_network(unit)(images[:2]).shape[1:]
    return images.to(device), torch.randint(2, (batch, *outputs), dtype=torch.uint8, device=device)


def stepper(way, unit, device):
    (images, targets), lesson = batch_of(unit, device), lesson_of(unit, device)
    if way in OURS:
        learner = Learner(unit, lesson, compile="compile" in way)
        return lambda step: learner.step(images, targets, step)
    if unit.members:
        trainer = PlainTrainer(PlainMember(unit.backbone, unit.members[0].head, 7), device, *PEERS[way])
    else:
        trainer = PlainTrainer(lesson.create_network(unit), device, *PEERS[way], lesson.create_loss(unit))
    maps = images.permute(0, 3, 1, 2).float().contiguous(memory_format=trainer.layout)
    inputs = maps / 255 if unit.members else maps.permute(0, 2, 3, 1)
    return lambda step: trainer.step(inputs, targets)


def measure(way: str, recipe: str, settings: list[str], steps: int) -> tuple[float, float]:
    """Member-images per second, the median of three rounds, and the seconds that came before them."""
    started, device = time.perf_counter(), local_device("auto")
    prepare_device(device, len(os.sched_getaffinity(0)))
    if way in PEERS:
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, PEERS[way][0]
    config = load_recipe(
        recipe, ["grid.pretrained=false", "compute.compile=true", *settings, *OURS.get(way, [])]
    )
    units = list_segmenters(config) if config.method == "oct" else all_units(config)
    units = units if units[0].members else units[:1]
    if way in PEERS and units[0].members and recipe != "regnet-chi2":
        raise SystemExit("The peers train only U-Nets and the members of regnet-chi2.")
    steppers = [stepper(way, unit, device) for unit in units]

    def seconds(count: int) -> float:
        start = time.perf_counter()
        # A peer trains one member after another; a cohort takes each batch together.
        for together in [[each] for each in steppers] if way in PEERS else [steppers]:
            for step in range(count):
                for each in together:
                    each(step)
        synchronize(device)
        return time.perf_counter() - start

    seconds(4)
    warm_up = time.perf_counter() - started
    images = sum(max(1, len(unit.members)) * unit.config.train.batch_size for unit in units)
    return images * steps / statistics.median(seconds(steps) for _ in range(3)), warm_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--ways", type=lambda text: text.split(","), default="plain,tuned,distlesion")
    parser.add_argument("--steps", type=int, default=20 if torch.cuda.is_available() else 3)
    arguments = parser.parse_intermixed_args()
    if not set(arguments.ways) <= {*OURS, *PEERS}:
        parser.error(f"the ways are {', '.join([*PEERS, *OURS])}")
    for way in arguments.ways:
        with (
            mock.patch.dict(os.environ, WORKER_ENVIRONMENT if way != "plain" else {}),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            job = process.submit(measure, way, arguments.recipe, arguments.settings, arguments.steps)
            rate, warm_up = job.result()
        print(f"{way:<24}{rate:>9,.1f} member-images/s after {warm_up:.0f} s", flush=True)


if __name__ == "__main__":
    main()
