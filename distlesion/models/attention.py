"""The attention triplet of Efat (PLoS One 20(5), 2025)."""

import torch
from torch import Tensor, nn

REDUCTION = 8
SOFT_MAPS = 16


def _gate(inputs: int, channels: int) -> nn.Sequential:
    hidden = channels // REDUCTION
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid())


class ChannelAttention(nn.Module):
    """Gates each channel by the means and standard deviations of all channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = _gate(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3), keepdim=True)
        deviation = ((x - mean).square().mean((2, 3)) + 1e-5).sqrt()
        return x * self.gate(torch.cat([mean.flatten(1), deviation], 1))[:, :, None, None]


class SqueezeExcitation(nn.Module):
    """Gates each channel by the means of all channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = _gate(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3)))[:, :, None, None]


class SoftAttention(nn.Module):
    """Adds back each position, weighted by the sum of several softmax maps."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scores = nn.Conv2d(channels, SOFT_MAPS, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.scores(x).flatten(2).softmax(2).sum(1)
        return x + x * maps.view(-1, 1, *x.shape[2:]).to(x.dtype)
