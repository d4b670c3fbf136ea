import platform

import pytest
import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import nn

from distlesion.training.cpu.folding import folded
from distlesion.training.cpu.layers import speed_up

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="norms are folded only on x86")


class EarlyShortcut(nn.Sequential):
    def forward(self, maps):
        maps = self[0](maps)
        return maps + self[1](maps)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(
    ("layers", "folds"),
    [
        (lambda: nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()), True),
        (lambda: nn.Sequential(nn.Conv2d(8, 8, 3, 2, groups=2, bias=False), nn.BatchNorm2d(8)), True),
        (lambda: nn.Sequential(Conv2dSame(8, 8, 5, 2, groups=8), BatchNormAct2d(8, act_layer="silu")), True),
        (lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.Tanh(), nn.BatchNorm2d(8)), False),
        (lambda: EarlyShortcut(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)), False),
    ],
)
def test_folded_norms_give_the_same_outputs_and_are_put_back(layers, folds, bf16):
    torch.manual_seed(0)
    network, maps = layers(), torch.randn(3, 8, 10, 12).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        network(5 * maps + 2)  # moves the running statistics
        wanted = network.eval()(maps)
        speed_up(network)
        with torch.autocast("cpu", torch.bfloat16, bf16), folded(network, lambda: network(maps[:1]), 16):
            assert ("forward" in vars(network[0])) == folds
            assert (network(maps) - wanted).norm() < (0.02 if bf16 else 1e-5) * wanted.norm()
        torch.testing.assert_close(network(maps), wanted)
    assert "forward" not in vars(network[0])
