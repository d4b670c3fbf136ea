"""Squeeze-excitation, whose products PyTorch takes pixel by pixel: slowly, if channels are few."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import prange
from timm.layers import SEModule
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from distlesion.training.cpu.loops import as_rows, channels_last, parallel, read, rounded

# The layers between the channels' means and their gates.
LAYERS = {
    SEModule: ("fc1", "bn", "act", "fc2", "gate"),
    SqueezeExcite: ("conv_reduce", "act1", "conv_expand", "gate"),
}


def fuse_gates(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) in LAYERS and not getattr(module, "add_maxpool", False):
            gate = nn.Sequential(*(getattr(module, name) for name in LAYERS[type(module)]))
            module.forward = partial(_forward, gate)


@wrap_torch_function(lambda gate, maps: (maps,))
def _forward(gate: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    means, maps = _Squeeze.apply(channels_last(maps))
    return _Excite.apply(maps, gate(means))


class _Squeeze(torch.autograd.Function):
    """It passes the maps on too, so that it is given both parts of their gradient."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
        return (_sums(maps) / maps[0, 0].numel()).to(maps.dtype), maps.view_as(maps)

    @staticmethod
    def backward(ctx: Any, for_means: Tensor, for_maps: Tensor) -> Tensor:
        shifts = for_means.float() / for_maps[0, 0].numel()
        return _affine(for_maps, torch.ones_like(shifts), shifts)


class _Excite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, gates: Tensor) -> Tensor:
        ctx.save_for_backward(maps, gates)
        return _affine(maps, gates, torch.zeros_like(gates))

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor, Tensor]:
        (maps, gates), output = ctx.saved_tensors, channels_last(output)
        return _affine(output, gates, torch.zeros_like(gates)), _sums(maps, output)


def _sums(maps: Tensor, factors: Tensor | None = None) -> Tensor:
    """Over the pixels of each image, of the maps or of their product with `factors`."""
    rows = as_rows(maps, len(maps))
    sums = np.zeros_like(rows[:, 0], np.float32)
    _add_up(rows, rows if factors is None else as_rows(factors, len(maps)), factors is not None, sums)
    return torch.from_numpy(sums.reshape(len(maps), -1, maps.shape[1]).sum(1))[:, :, None, None]


def _affine(maps: Tensor, scales: Tensor, shifts: Tensor) -> Tensor:
    rows, out = as_rows(maps, len(maps)), torch.empty_like(maps)
    repeats = rows.shape[2] // maps.shape[1]
    vectors = (np.tile(each.detach().float().numpy()[:, :, 0, 0], repeats) for each in (scales, shifts))
    _scale_and_shift(rows, *map(np.ascontiguousarray, vectors), as_rows(out, len(maps)))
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
