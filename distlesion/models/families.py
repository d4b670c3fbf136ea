"""How fast each family of pretrained backbones may learn without losing what it knows."""

from functools import cache

from torch import nn

from distlesion.models.architecture import Architecture
from distlesion.models.backbones import create_backbone
from distlesion.models.network import without_values

# Shares of `train.lr`, whose usual values suit networks with batch norm.
BATCH_NORM, OTHER_CNN, TRANSFORMER = 1.0, 0.2, 0.05


@cache
def trunk_lr_of(architecture: Architecture) -> float:
    """The default of `train.trunk_lr`. The layers decide it, so it needs no list of timm's names."""
    with without_values():
        trunk = create_backbone(architecture.backbone, None, layout=architecture.layout)
    kinds = {type(module) for module in trunk.modules()}
    layer_norm = any(
        issubclass(kind, nn.LayerNorm | nn.GroupNorm) or "RmsNorm" in kind.__name__ for kind in kinds
    )
    if not layer_norm and any(issubclass(kind, nn.BatchNorm2d) for kind in kinds):
        return BATCH_NORM
    return TRANSFORMER if any("Attention" in kind.__name__ for kind in kinds) else OTHER_CNN
