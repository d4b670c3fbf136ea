"""Sends the calls that are slow on a CPU another way, whatever network makes them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from distlesion.training.cpu.depthwise import Depthwise


class FastFunctions(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d and len(args) == 7:
            images, weight, bias, stride, padding, dilation, groups = args
            depthwise = groups == images.shape[1] == len(weight) > 1
            if depthwise and bias is None and dilation == (1, 1) and isinstance(padding, tuple):
                dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else weight.dtype
                return Depthwise.apply(images.to(dtype), weight.to(dtype), stride, padding)
        elif func is Tensor.mean and args[1:] == ((2, 3),):
            return _mean_of_pixels(args[0], **kwargs)
        elif func is functional.adaptive_avg_pool2d and args[1:] == (1,) and args[0].ndim == 4:
            return _mean_of_pixels(args[0], keepdim=True)
        return func(*args, **kwargs)


def _mean_of_pixels(maps: Tensor, **options: Any) -> Tensor:
    """The gradient of `mean` is written out channels-first, which slows all that then reads it."""
    return maps.sum((2, 3), **options) / (maps.shape[2] * maps.shape[3])
