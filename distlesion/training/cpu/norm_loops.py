"""Batch norm with its activation, in under half the passes over memory that PyTorch makes.

Each map is an array from `as_rows`.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy import float32, int32

from distlesion.training.cpu.loops import parallel, read, rounded, serial

LINEAR, RELU, SILU = range(3)
_MINUS_LOG2_E = float32(-1 / np.log(2))
# Adding this rounds a float32 to a whole number n, and leaves the exponent bits of 2 ** n in its lowest bits.
_SHIFT = float32(1.5 * 2**23 + 127)


@serial
def _over_sigmoid(z: Any) -> Any:
    """1 + exp(-z), to float32's precision. A call of exp would keep a loop from using vector instructions."""
    z = z if z > float32(-69) else float32(-69)
    z = z if z < float32(69) else float32(69)
    shifted = float32(z * _MINUS_LOG2_E + _SHIFT)
    rest = z * _MINUS_LOG2_E - (shifted - _SHIFT)
    series = float32(0.05550713) + rest * (float32(0.009675541) + rest * float32(0.001327647))
    series = float32(1) + rest * (float32(0.693147) + rest * (float32(0.2402212) + rest * series))
    return float32(1) + series * int32(shifted.view(int32) << int32(23)).view(float32)


@serial
def _totals(sums: Any, channels: int) -> Any:
    """Of (blocks, kinds, width), for each kind and channel."""
    totals = np.zeros((sums.shape[1], channels))
    for block in range(len(sums)):
        for kind in range(sums.shape[1]):
            total = totals[kind]
            for start in range(0, sums.shape[2], channels):
                part = sums[block, kind, start : start + channels]
                for c in range(channels):
                    total[c] += part[c]
    return totals


@parallel
def _moments(x: Any, origin: Any, sums: Any) -> None:
    for block in prange(len(x)):
        first, second = sums[block, 0], sums[block, 1]
        for row in range(x.shape[1]):
            values = x[block, row]
            for c in range(len(values)):
                value = read(values[c]) - origin[c]
                first[c] += value
                second[c] += value * value


@parallel
def _activate(x: Any, mean: Any, scale: Any, bias: Any, activation: int, y: Any) -> None:
    for block in prange(len(x)):
        for row in range(x.shape[1]):
            values, out = x[block, row], y[block, row]
            if activation == SILU:
                for c in range(len(values)):
                    z = (read(values[c]) - mean[c]) * scale[c] + bias[c]
                    out[c] = rounded(z / _over_sigmoid(z), y)
            else:
                floor = float32(0 if activation == RELU else -np.inf)
                for c in range(len(values)):
                    z = (read(values[c]) - mean[c]) * scale[c] + bias[c]
                    out[c] = rounded(floor if z < floor else z, y)


@parallel
def _before_activation(
    dy: Any, x: Any, mean: Any, scale: Any, bias: Any, activation: int, dz: Any, sums: Any
) -> None:
    """The gradient there, with its sum and that of its product with the centred input."""
    for block in prange(len(x)):
        first, second = sums[block, 0], sums[block, 1]
        for row in range(x.shape[1]):
            values, given, out = x[block, row], dy[block, row], dz[block, row]
            if activation == SILU:
                for c in range(len(values)):
                    z = (read(values[c]) - mean[c]) * scale[c] + bias[c]
                    gate = float32(1) / _over_sigmoid(z)
                    out[c] = rounded(read(given[c]) * gate * (float32(1) + z * (float32(1) - gate)), dz)
            else:
                floor = float32(0 if activation == RELU else -np.inf)
                for c in range(len(values)):
                    z = (read(values[c]) - mean[c]) * scale[c] + bias[c]
                    gradient = read(given[c])
                    out[c] = rounded(float32(0) if z <= floor else gradient, dz)
            for c in range(len(values)):
                first[c] += read(out[c])
                second[c] += read(out[c]) * (read(values[c]) - mean[c])


@parallel
def _through_norm(dz: Any, x: Any, mean: Any, scale: Any, slope: Any, offset: Any) -> None:
    for block in prange(len(x)):
        for row in range(x.shape[1]):
            values, out = x[block, row], dz[block, row]
            for c in range(len(values)):
                centred = read(values[c]) - mean[c]
                out[c] = rounded(read(out[c]) * scale[c] - centred * slope[c] - offset[c], dz)


@serial
def norm_forward(x: Any, state: Any, momentum: float, eps: float, act: int, y: Any, saved: Any) -> None:
    """Batch norm and activation of `x`, into `y`. `saved`, (4, width), gets what `norm_backward` needs.

    With momentum 0 it uses the running `means` and `variances`; otherwise the batch's, and updates those.
    """
    weight, bias, means, variances = state
    channels, width, count = len(weight), x.shape[2], x.size // len(weight)
    sums = np.zeros((len(x) if momentum else 0, 2, width), float32)
    if momentum:
        for c in range(width):  # sums of squares are exact enough about a point near the mean
            saved[0, c] = read(x[0, x.shape[1] // 2, c % channels])
        _moments(x, saved[0], sums)
    totals = _totals(sums, channels)
    for c in range(channels):
        mean, variance = means[c], variances[c]
        if momentum:
            distance = totals[0, c] / count
            mean, variance = saved[0, c] + distance, abs(totals[1, c] / count - distance**2)
            means[c] += momentum * (mean - means[c])
            variances[c] += momentum * (variance * count / (count - 1) - variances[c])
        inverse = 1 / np.sqrt(variance + eps)
        for at in range(c, width, channels):
            saved[0, at], saved[1, at] = mean, weight[c] * inverse
            saved[2, at], saved[3, at] = bias[c], inverse
    _activate(x, saved[0], saved[1], saved[2], act, y)


@serial
def norm_backward(dy: Any, x: Any, saved: Any, act: int, dx: Any, gradients: Any) -> None:
    """For the batch's statistics. Fills `dx`, and the `gradients` of the weight and the bias."""
    channels, width, count = gradients.shape[1], x.shape[2], x.size // gradients.shape[1]
    sums = np.zeros((len(x), 2, width), float32)
    _before_activation(dy, x, saved[0], saved[1], saved[2], act, dx, sums)
    totals = _totals(sums, channels)
    terms = np.empty((2, width), float32)
    for c in range(channels):
        scale, inverse = saved[1, c], saved[3, c]
        gradients[0, c], gradients[1, c] = totals[1, c] * inverse, totals[0, c]
        for at in range(c, width, channels):
            terms[0, at] = scale * inverse**2 * totals[1, c] / count
            terms[1, at] = scale * totals[0, c] / count
    _through_norm(dx, x, saved[0], saved[1], terms[0], terms[1])
