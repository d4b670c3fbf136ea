"""Estimates of a unit's time, memory and disk, from one pass on the meta device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from distlesion.data.batches import steps_per_epoch
from distlesion.errors import UserError
from distlesion.models.network import Architecture, Network, empty_network
from distlesion.training.cohorts import Cost
from distlesion.training.devices import choose_precision
from distlesion.training.units import Unit


@dataclass(frozen=True)
class Rates:
    """Seconds per multiply-add, per activation, per trained parameter and step, and per layer and step."""

    multiply: float
    activation: float
    parameter: float
    layer: float


# Fitted to RegNet, EfficientNet, ResNet and ViT steps on one EPYC core, and on an H100.
RATES = {
    "fp32": Rates(1.3e-11, 2.2e-9, 1.5e-9, 1e-4),
    "bf16": Rates(0.6e-11, 1.6e-9, 2e-9, 1.5e-4),
    "gpu": Rates(2e-14, 1e-11, 2e-11, 1e-5),
}
_CLASSES = 8  # their number hardly changes the cost


def check_builds(units: Sequence[Unit]) -> None:
    """Refuse an unknown backbone, or one that cannot run with its settings."""
    for unit in units:
        _trace(Architecture.of(unit.config, _CLASSES), unit.config.train.freeze)


def estimate(unit: Unit, rows: dict[str, int], gpu: bool) -> Cost:
    """`rows` counts the unit's train, validation and test images."""
    config, train = unit.config, unit.config.train
    network, layers = _trace(Architecture.of(config, _CLASSES), train.freeze)
    rates = RATES["gpu" if gpu else choose_precision(config, torch.device("cpu"))]
    stored = sum(parameter.numel() for parameter in network.parameters())
    trained = sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)

    def forward(rates: Rates, only_trained: bool = False) -> float:
        chosen = (layer for layer in layers if layer.trained or not only_trained)
        return sum(
            layer.multiplies * rates.multiply + layer.activations * rates.activation for layer in chosen
        )

    step = train.batch_size * (forward(rates) + 2 * forward(rates, only_trained=True))
    step += trained * rates.parameter + len(layers) * rates.layer
    epoch = steps_per_epoch(train, rows["train"]) * step + rows["validation"] * forward(rates)
    final = (
        (rows["validation"] + rows["test"]) * config.ensemble.views * forward(rates if gpu else RATES["fp32"])
    )
    kept = sum(layer.activations for layer in layers if layer.trained) + 4 * max(
        each.activations for each in layers
    )
    return Cost(
        seconds=train.epochs * epoch + final,
        state=4 * (2 * stored + 3 * trained),
        activations=(8 if gpu else 12) * kept * train.batch_size // train.workers,
        weights=4 * stored,
    )


@dataclass(frozen=True)
class _Layer:
    multiplies: int
    activations: int
    trained: bool


@cache
def _trace(architecture: Architecture, freeze: int) -> tuple[Network, list[_Layer]]:
    layers = []

    def record(module: nn.Module, _: object, output: Tensor) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear):
            layers.append(
                _Layer(output.numel() * module.weight[0].numel(), output.numel(), output.requires_grad)
            )

    size = architecture.size
    try:
        network = empty_network(architecture).eval()
        network.freeze(freeze)
        for module in network.modules():
            module.register_forward_hook(record)
        with torch.device("meta"):
            network(torch.empty(1, size, size, 3, dtype=torch.uint8))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"{architecture.backbone} does not run at data.size={size} ({str(error).partition(chr(10))[0]}); "
            "choose a size that it accepts, or another backbone."
        ) from error
    return network, layers
