"""Layers that are faster as plain matrix products, since oneDNN spends much of their time on setting up."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FEW_ROWS = 32
FEW_PIXELS = 16
FEW_TOKENS = 300  # `attend` keeps a number for each pair of tokens
WIDE = 48  # channels


def small_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In float32. For FEW_ROWS, casting the weight would take longer than the product."""
    with torch.autocast("cpu", enabled=False):
        return functional.linear(rows.float(), weight.float(), None if bias is None else bias.float())


def suits_product(maps: Tensor, weight: Tensor, padding: tuple[int, int]) -> bool:
    """Of a convolution without stride, dilation or groups, in bf16."""
    outputs, inputs, *kernel = weight.shape
    if kernel != [2 * each + 1 for each in padding]:
        return False
    return maps.shape[2] * maps.shape[3] <= FEW_PIXELS or (kernel == [1, 1] and min(outputs, inputs) >= WIDE)


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    (images, _, height, width), kernel = maps.shape, weight.shape[2:]
    rows = maps.permute(0, 2, 3, 1)
    if kernel != (1, 1):
        taps = _taps(height, width, *kernel).expand(images, -1, -1)
        rows = torch.bmm(taps, rows.flatten(1, 2)).view(images, height, width, -1)
    return functional.linear(rows, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


def suits_attend(keys: Tensor, options: dict[str, Any]) -> bool:
    """Of attention in bf16. It must have no mask, dropout or scale of its own."""
    return keys.shape[-2] <= FEW_TOKENS and all(
        option is None or (isinstance(option, int | float) and not option) for option in options.values()
    )


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """With its gradients, this takes half the time of PyTorch's fused attention."""
    return ((queries * queries.shape[-1] ** -0.5) @ keys.mT).softmax(-1) @ values


@cache
def _taps(height: int, width: int, down: int, across: int) -> Tensor:
    """(pixels x taps, pixels): 1 where a tap of the kernel, centred on one pixel, meets the other."""
    pixels = torch.eye(height * width).view(-1, 1, height, width)
    patches = functional.unfold(pixels, (down, across), padding=(down // 2, across // 2))
    return patches.permute(2, 1, 0).flatten(0, 1).bfloat16()
