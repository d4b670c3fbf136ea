"""Batch norm and the activation after it as one layer."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from distlesion.training.cpu.loops import as_rows, channels_last
from distlesion.training.cpu.norm_loops import LINEAR, RELU, SILU, norm_backward, norm_forward

ACTIVATIONS = {nn.Identity: LINEAR, nn.ReLU: RELU, nn.SiLU: SILU}


def fuse_norms(network: nn.Module) -> None:
    """An activation is part of timm's norm, or else may follow PyTorch's in a Sequential."""
    following = {
        norm: (layers, index + 1)
        for layers in network.modules()
        if type(layers) is nn.Sequential
        for index, (norm, after) in enumerate(pairwise(layers))
        if type(norm) is nn.BatchNorm2d and type(after) in ACTIVATIONS
    }
    for norm in list(filter(_is_covered, network.modules())):
        activation: Any = getattr(norm, "act", nn.Identity())
        if norm in following:
            layers, index = following[norm]
            activation, layers[index] = layers[index], nn.Identity()
        norm.forward = partial(_forward, norm, activation)


def activation_after(layer: nn.Module) -> nn.Module | None:
    """The activation that `fuse_norms` has joined to this layer, if it is such a norm."""
    forward = layer.forward
    return forward.args[1] if isinstance(forward, partial) and forward.func is _forward else None


def _is_covered(norm: Any) -> bool:
    if type(norm) not in (nn.BatchNorm2d, BatchNormAct2d) or "forward" in vars(norm):  # fused already
        return False
    drop, activation = (getattr(norm, name, nn.Identity()) for name in ("drop", "act"))
    usual = norm.affine and norm.track_running_stats and norm.momentum
    return bool(usual) and type(drop) is nn.Identity and type(activation) in ACTIVATIONS


@wrap_torch_function(lambda norm, activation, maps: (maps,))  # one call to FastFunctions, not dozens
def _forward(norm: Any, activation: nn.Module, maps: Tensor) -> Tensor:
    needs_gradients = torch.is_grad_enabled() and (maps.requires_grad or norm.weight.requires_grad)
    if maps.numel() == maps.shape[1] or (needs_gradients and not norm.training):
        return activation(nn.BatchNorm2d.forward(norm, maps))
    if norm.training:
        norm.num_batches_tracked += 1
    return _Norm.apply(channels_last(maps), norm.weight, norm.bias, norm, ACTIVATIONS[type(activation)])


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, norm: Any, activation: int) -> Tensor:
        output = torch.empty_like(maps, memory_format=torch.channels_last)
        state = tuple(each.detach().numpy() for each in (weight, bias, norm.running_mean, norm.running_var))
        rows, momentum = as_rows(maps), float(norm.momentum * norm.training)
        ctx.saved, ctx.activation = np.empty((4, rows.shape[2]), np.float32), activation
        norm_forward(rows, state, momentum, norm.eps, activation, as_rows(output), ctx.saved)
        ctx.save_for_backward(maps)
        return output

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (maps,), given = ctx.saved_tensors, as_rows(channels_last(output))
        for_maps = torch.empty_like(maps, memory_format=torch.channels_last)
        gradients = np.empty((2, maps.shape[1]), np.float32)
        norm_backward(given, as_rows(maps), ctx.saved, ctx.activation, as_rows(for_maps), gradients)
        return for_maps, torch.from_numpy(gradients[0]), torch.from_numpy(gradients[1]), None, None
