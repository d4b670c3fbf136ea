"""A backbone with its heads: the thing that is trained, saved and asked for predictions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from distlesion.errors import UserError
from distlesion.models.backbones import create_backbone
from distlesion.models.heads import create_head
from distlesion.schema import Config


@dataclass(frozen=True)
class Architecture:
    backbone: str
    heads: tuple[str, ...]
    classes: int
    size: int
    head_width: int = 128
    shortcut: bool = False

    @classmethod
    def of(cls, config: Config, classes: int) -> "Architecture":
        """The network of a config that has one backbone."""
        grid = config.grid
        return cls(
            grid.backbones[0], tuple(grid.heads), classes, config.data.size, grid.head_width, grid.shortcut
        )


def inference_batch(device: torch.device) -> int:
    """Large enough to fill a GPU, or small enough to stay in a CPU's cache."""
    return 128 if device.type == "cuda" else 16


class Network(nn.Module):
    """Maps uint8 images (batch, size, size, 3) to logits (batch, heads, classes)."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, weights: Path | None = None) -> None:
        super().__init__()
        self.size = architecture.size
        self.trunk = create_backbone(architecture.backbone, architecture.size, weights)
        features = getattr(self.trunk, "head_hidden_size", None) or self.trunk.num_features
        self.heads = nn.ModuleList(
            create_head(kind, features, architecture.classes, architecture.head_width, architecture.shortcut)
            for kind in architecture.heads
        )
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.trunk.pretrained_cfg[name]))
        self._frozen: list[nn.Module] = []

    def forward(self, images: Tensor) -> Tensor:
        vector = self.trunk(((images - self.mean) / self.std).permute(0, 3, 1, 2))
        return torch.stack([head(vector) for head in self.heads], 1).float()

    def place(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def freeze(self, stages: int) -> None:
        """Fix the trunk's first stages, counting the stem as one, and their batch-norm statistics."""
        if not stages:
            return
        groups = timm.models.group_parameters(self.trunk, self.trunk.group_matcher(coarse=True), True)
        if stages > len(groups):
            raise UserError(
                f"train.freeze={stages} exceeds this backbone's stages; give at most {len(groups)}."
            )
        for stage in sorted(groups)[:stages]:
            for parameter in groups[stage]:
                parameter.requires_grad_(False)
        self._frozen = [
            module
            for module in self.trunk.modules()
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad
        ]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    @torch.inference_mode()
    def probabilities(self, images: Tensor, views: int = 1) -> Tensor:
        """The mean over `views` flips and turns of the centre of each stored square."""
        self.eval()
        start = (images.shape[1] - self.size) // 2
        centre = images[:, start : start + self.size, start : start + self.size]
        flips = ((), (1, 2), (2,), (1,))
        turned = (
            (centre.transpose(1, 2) if view > 3 else centre).flip(flips[view % 4]) for view in range(views)
        )
        # cuDNN's default, TF32, would keep a CPU from reproducing what a GPU reported.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            return torch.stack([self(view.contiguous()).softmax(2) for view in turned]).mean(0)


def empty_network(architecture: Architecture) -> Network:
    """A network on the meta device: shapes without values, whatever its size."""

    # Only parameters go there while it is built, as some timm models compute their layout with tensors.
    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        return Network(architecture).to("meta")
