"""Gradients of depthwise convolutions, around the cases for which oneDNN has no fast kernel.

Those cases are the weight gradient of kernels over 3x3 and, in bf16, the input gradient at stride 2. Left
alone, they take over half of an EfficientNet's bf16 step.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional

from distlesion.training.cpu.loops import as_array, channels_last, parallel, read


class Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.geometry = stride, padding
        return functional.conv2d(images, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (images, weight), (stride, padding), output = ctx.saved_tensors, ctx.geometry, channels_last(output)
        for_images = None
        if ctx.needs_input_grad[0]:
            dtype = output.dtype if stride == (1, 1) else torch.float32
            like = torch.empty_like(images, dtype=dtype)  # only its shape and layout are read
            options = None, stride, padding, (1, 1), False, (0, 0), len(weight), (True, False, False)
            for_images = torch.ops.aten.convolution_backward(
                output.to(dtype), like, weight.to(dtype), *options
            )
            for_images = for_images[0].to(images.dtype)
        given = as_array(output)
        sums = np.zeros((len(given), *weight.shape[2:], len(weight)), np.float32)
        _correlate(given, as_array(channels_last(images)), *stride, *padding, sums)
        return for_images, torch.from_numpy(sums.sum(0)).permute(2, 0, 1)[:, None], None, None


@parallel
def _correlate(dy: Any, x: Any, down: int, across: int, above: int, before: int, sums: Any) -> None:
    for block in prange(len(x)):
        for image, row in np.ndindex(dy.shape[1:3]):
            top = row * down - above
            for i in range(max(0, -top), min(sums.shape[1], x.shape[2] - top)):
                for column in range(dy.shape[3]):
                    given, left = dy[block, image, row, column], column * across - before
                    for j in range(max(0, -left), min(sums.shape[2], x.shape[3] - left)):
                        values, total = x[block, image, top + i, left + j], sums[block, i, j]
                        for c in range(len(total)):
                            total[c] += read(given[c]) * read(values[c])
