"""Estimates of a network's time, memory and disk, from one pass on the meta device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from distlesion.data.sampling import steps_per_epoch
from distlesion.training.cohorts import Cost
from distlesion.training.devices import choose_precision
from distlesion.training.specs import NetworkSpec


@dataclass(frozen=True)
class Rates:
    """Seconds per multiply-add, per activation, per trained parameter and step, and per layer and step."""

    multiply: float
    activation: float
    parameter: float
    layer: float


# Rough figures for one EPYC core and for an H100: enough to pack cohorts, and to tell minutes from days.
RATES = {
    "fp32": Rates(1.3e-11, 2.2e-9, 1.5e-9, 1e-4),
    "bf16": Rates(0.6e-11, 1.2e-9, 2e-9, 1.5e-4),
    "gpu": Rates(2e-14, 1e-11, 2e-11, 1e-5),
}
BACKWARD = 2.5  # the cost of a layer's gradients, in forward passes


def check_builds(specs: Sequence[NetworkSpec]) -> None:
    """Refuse an unknown backbone, or one that cannot run with its settings."""
    for spec in specs:
        spec.task.sizes(spec)


def estimate(spec: NetworkSpec, rows: dict[str, int], gpu: bool) -> Cost:
    """`rows` counts the network's train, validation and test images."""
    train, sizes = spec.train, spec.task.sizes(spec)
    rates = RATES["gpu" if gpu else choose_precision(train, torch.device("cpu"))]
    stored, trained = sum(size.stored for size in sizes), sum(size.trained for size in sizes)
    multiplies, activations, backward = np.array([layer for size in sizes for layer in size.layers]).T

    def forward(rates: Rates) -> np.ndarray:
        return multiplies * rates.multiply + activations * rates.activation

    step = train.batch_size * (1 - train.drop_patches) * forward(rates) @ (1 + BACKWARD * backward)
    step += trained * rates.parameter + len(backward) * rates.layer
    epoch = steps_per_epoch(train, rows["train"]) * step + rows["validation"] * forward(rates).sum()
    kept = int(activations @ backward + 4 * activations.max())
    final = spec.final_passes(rows) * forward(rates if gpu else RATES["fp32"]).sum()
    return Cost(
        seconds=float(train.epochs * epoch + final),
        state=4 * (2 * stored + 3 * trained),
        activations=(8 if gpu else 12) * kept * train.batch_size // train.workers,
        weights=4 * stored,
    )
