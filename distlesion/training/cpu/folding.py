"""For prediction: a convolution, its batch norm and its activation as one call of oneDNN.

That saves a pass over each map, and laying the weights out again for each batch.
"""

import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from timm.layers import Conv2dSame, pad_same
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from distlesion.training.cpu.loops import channels_last
from distlesion.training.cpu.norms import activation_after

ACTIVATIONS: dict[type, str] = {nn.Identity: "none", nn.ReLU: "relu", nn.SiLU: "swish"}
TOLERANCE = 1e-4  # of the outputs' norm

type Pairs = list[tuple[Any, Any, torch.Size]]  # a convolution, its norm, and the shape of its input


@contextmanager
def folded(network: nn.Module, example: Callable[[], Tensor], batch: int) -> Iterator[None]:
    """For a network that `speed_up` has changed. `example` runs it in evaluation mode, on one image.

    If folding changes that output, as where a shortcut starts before a norm, nothing is folded.
    """
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    pairs: Pairs = []
    if torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64"):
        with torch.autocast("cpu", enabled=False):
            pairs, wanted = _find_pairs(network, example)
            with _replaced(pairs, torch.float32, 1):
                if pairs and not (example() - wanted).norm() <= TOLERANCE * wanted.norm():
                    pairs = []
    with _replaced(pairs, dtype, batch):
        yield


def _find_pairs(network: nn.Module, example: Callable[[], Tensor]) -> tuple[Pairs, Tensor]:
    """Each convolution whose output goes straight to a norm, and the network's output."""
    pairs: Pairs = []
    last: list[Any] = [None, None, None]

    def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        convolution, shape, maps = last
        if isinstance(layer, nn.Conv2d):
            last[:] = layer, inputs[0].shape, output
        elif inputs[0] is maps:
            pairs.append((convolution, layer, shape))

    with ExitStack() as hooks:
        for layer in network.modules():
            plain = type(layer) in (nn.Conv2d, Conv2dSame) and layer.padding_mode == "zeros"
            if (plain and isinstance(layer.padding, tuple)) or activation_after(layer):
                hooks.enter_context(layer.register_forward_hook(note))
        return pairs, example()


@contextmanager
def _replaced(pairs: Pairs, dtype: torch.dtype, batch: int) -> Iterator[None]:
    before = [(convolution, norm, norm.forward) for convolution, norm, _ in pairs]
    calls = [_fold(convolution, norm, [batch, *shape[1:]], dtype) for convolution, norm, shape in pairs]
    try:
        for (convolution, norm, _), call in zip(pairs, calls, strict=True):
            convolution.forward, norm.forward = call, lambda maps: maps
        yield
    finally:
        for convolution, norm, forward in before:
            convolution.__dict__.pop("forward", None)
            norm.forward = forward


@torch.no_grad()
def _fold(layer: Any, norm: Any, shape: list[int], dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics, norm.weight, norm.bias)
    pad: Callable[[Tensor], Tensor] = channels_last
    if isinstance(layer, Conv2dSame):
        kernel, stride, dilation = map(list, (layer.kernel_size, layer.stride, layer.dilation))
        pad = partial(pad_same, kernel_size=kernel, stride=stride, dilation=dilation)
        shape = list(pad(torch.empty(shape, device="meta")).shape)
    geometry = layer.padding, layer.stride, layer.dilation, layer.groups
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight.to(dtype), *geometry, shape)
    offset, activation = bias.to(dtype).detach(), ACTIVATIONS[type(activation_after(norm))]
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return lambda maps: convolve(pad(maps.to(dtype)), packed, offset, *geometry, activation, [], "")
