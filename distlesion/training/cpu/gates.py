"""Squeeze-excitation, whose products PyTorch takes pixel by pixel: slowly, if channels are few."""

from functools import partial
from types import NoneType
from typing import Any

import numpy as np
import torch
from numba import prange
from timm.layers import SEModule
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from distlesion.training.cpu.loops import as_rows, channels_last, parallel, read, rounded
from distlesion.training.cpu.products import small_linear

# The layers between the channels' means and their gates.
LAYERS = {
    SEModule: ("fc1", "act", "fc2", "gate"),
    SqueezeExcite: ("conv_reduce", "act1", "conv_expand", "gate"),
}


def fuse_gates(network: nn.Module) -> None:
    for module in network.modules():
        usual = type(getattr(module, "bn", None)) in (NoneType, nn.Identity)
        if type(module) in LAYERS and usual and not getattr(module, "add_maxpool", False):
            module.forward = partial(_forward, [getattr(module, name) for name in LAYERS[type(module)]])


@wrap_torch_function(lambda layers, maps: (maps,))
def _forward(layers: list[Any], maps: Tensor) -> Tensor:
    means, maps = _Squeeze.apply(channels_last(maps))
    narrow, activation, widen, gate = layers
    hidden = activation(small_linear(means, narrow.weight.flatten(1), narrow.bias))
    return _Excite.apply(maps, gate(small_linear(hidden, widen.weight.flatten(1), widen.bias)))


class _Squeeze(torch.autograd.Function):
    """It passes the maps on too, so that it is given both parts of their gradient."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
        ctx.pixels = maps.shape[2] * maps.shape[3]
        return torch.from_numpy(_sums(maps) / ctx.pixels), maps.view_as(maps)

    @staticmethod
    def backward(ctx: Any, for_means: Tensor, for_maps: Tensor) -> Tensor:
        return _affine(channels_last(for_maps), 1, for_means.numpy() / ctx.pixels)


class _Excite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, gates: Tensor) -> Tensor:
        ctx.save_for_backward(maps)
        ctx.gates = gates.detach().numpy()
        return _affine(maps, ctx.gates, 0)

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor, Tensor]:
        (maps,), output = ctx.saved_tensors, channels_last(output)
        return _affine(output, ctx.gates, 0), torch.from_numpy(_sums(maps, output))


def _sums(maps: Tensor, factors: Tensor | None = None) -> np.ndarray:
    """Over the pixels of each image, of the maps or of their product with `factors`."""
    rows = as_rows(maps, True)
    sums = np.zeros((len(rows), rows.shape[2]), np.float32)
    _add_up(rows, rows if factors is None else as_rows(factors, True), factors is not None, sums)
    return sums.reshape(len(rows), -1, maps.shape[1]).sum(1)


def _affine(maps: Tensor, scales: np.ndarray | int, shifts: np.ndarray | int) -> Tensor:
    """Each is one number, or one for each image and channel."""
    rows, out, channels = as_rows(maps, True), torch.empty_like(maps), maps.shape[1]
    vectors = np.empty((2, len(rows), rows.shape[2]), np.float32)
    repeats = vectors.reshape(2, len(rows), -1, channels).swapaxes(1, 2)
    repeats[0], repeats[1] = scales, shifts
    _scale_and_shift(rows, vectors[0], vectors[1], as_rows(out, True))
    return out


@parallel
def _add_up(x: Any, factors: Any, multiply: bool, sums: Any) -> None:
    for image in prange(len(x)):
        total = sums[image]
        for row in range(x.shape[1]):
            values, others = x[image, row], factors[image, row]
            for c in range(len(total)):
                total[c] += read(values[c]) * (read(others[c]) if multiply else np.float32(1))


@parallel
def _scale_and_shift(x: Any, scales: Any, shifts: Any, y: Any) -> None:
    for image in prange(len(x)):
        scale, shift = scales[image], shifts[image]
        for row in range(x.shape[1]):
            values, out = x[image, row], y[image, row]
            for c in range(len(out)):
                out[c] = rounded(read(values[c]) * scale[c] + shift[c], y)
