"""Gradients of depthwise convolutions on a CPU, around the cases for which oneDNN has no fast kernel.

Those cases are the weight gradient of kernels over 3x3 and, in bf16, the input gradient at stride 2. Left
alone, they take over half of an EfficientNet's bf16 step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class FastDepthwise(TorchFunctionMode):
    """Inside this context, any network's plain depthwise convolutions get the faster gradients."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:
            images, weight, bias, stride, padding, dilation, groups = args
            depthwise = groups == images.shape[1] == len(weight) > 1
            if depthwise and bias is None and dilation == (1, 1) and isinstance(padding, tuple):
                dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else weight.dtype
                return _Depthwise.apply(images.to(dtype), weight.to(dtype), stride, padding)
        return func(*args, **(kwargs or {}))


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.geometry = stride, padding
        return functional.conv2d(images, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (images, weight), (stride, padding) = ctx.saved_tensors, ctx.geometry
        batch, channels, height, width = images.shape

        def gradient(which: int, *tensors: Tensor) -> Tensor:
            options = (
                None,
                stride,
                padding,
                (1, 1),
                False,
                (0, 0),
                channels,
                (which == 0, which == 1, False),
            )
            return torch.ops.aten.convolution_backward(*tensors, *options)[which]

        for_images = None
        if ctx.needs_input_grad[0]:
            dtype = output.dtype if stride == (1, 1) else torch.float32
            like = torch.empty_like(images, dtype=dtype)  # only its shape and layout are read
            for_images = gradient(0, output.to(dtype), like, weight.to(dtype)).to(images.dtype)
        if weight.shape[3] <= 3:
            return for_images, gradient(1, output, images, weight), None, None
        # The weight gradient is itself a depthwise convolution: of each channel by its output gradient.
        stacked = images.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = output.reshape(batch * channels, 1, *output.shape[2:])
        each = functional.conv2d(stacked, kernels, None, 1, padding, stride, batch * channels)
        for_weight = each[..., : weight.shape[2], : weight.shape[3]].reshape(batch, *weight.shape).sum(0)
        return for_images, for_weight, None, None
