"""Gives any network the faster layers. Its state stays as it is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from filelock import FileLock
from timm.layers import SEModule
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from distlesion.core.files import cache_folder
from distlesion.training.cpu.depthwise import Depthwise
from distlesion.training.cpu.gates import fuse_gates
from distlesion.training.cpu.loops import share_threads
from distlesion.training.cpu.norms import fuse_norms
from distlesion.training.cpu.products import (
    FEW_ROWS,
    attend,
    convolve,
    small_linear,
    suits_attend,
    suits_product,
)


def speed_up(network: nn.Module) -> type["FastFunctions"]:
    """Returns the context for its training steps."""
    share_threads()
    fuse_norms(network)
    fuse_gates(network)
    return FastFunctions


def compile_loops(bf16: bool) -> None:
    """Compiles the usual loops ahead of the first step, unless Numba's cache has them.

    A machine's workers take turns, so that only the first does the work.
    """
    with suppress(OSError), FileLock(cache_folder("kernels") / ".lock", timeout=120):
        speed_up(layers := nn.Sequential(nn.BatchNorm2d(16), SEModule(16)))
        maps = torch.ones(2, 16, 2, 2)
        layers(maps.bfloat16() if bf16 else maps).sum().backward()
        with torch.no_grad():
            layers(maps)  # predictions are in float32


class FastFunctions(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:
            images, weight, bias, stride, padding, dilation, groups = args
            depthwise = groups == images.shape[1] == len(weight) > 1
            if depthwise and dilation == (1, 1) and isinstance(padding, tuple):
                dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else weight.dtype
                maps = Depthwise.apply(images.to(dtype), weight.to(dtype), stride, padding)
                return maps if bias is None else maps + bias.to(dtype)[:, None, None]
            dense = stride == dilation == (1, 1) and groups == 1 and isinstance(padding, tuple)
            if dense and torch.is_autocast_enabled("cpu") and suits_product(images, weight, padding):
                return convolve(images, weight, bias)
        elif func is functional.linear and torch.is_autocast_enabled("cpu") and not kwargs:
            if args[0].shape[:-1].numel() <= FEW_ROWS:
                return small_linear(*args).bfloat16()
        elif func is functional.scaled_dot_product_attention and torch.is_autocast_enabled("cpu"):
            if len(args) == 3 and suits_attend(args[1], kwargs or {}):
                return attend(*args)
        elif func is functional.adaptive_avg_pool2d and args[1:] == (1,) and args[0].ndim == 4:
            # The gradient of a mean is written out channels-first, which slows all that then reads it.
            return args[0].sum((2, 3), keepdim=True) / (args[0].shape[2] * args[0].shape[3])
        return func(*args, **(kwargs or {}))
