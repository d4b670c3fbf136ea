"""Any timm model as a feature extractor."""

from pathlib import Path
from typing import Any

import timm

from distlesion.models.weights import full_name


def create_backbone(backbone: str, size: int, weights: Path | None = None) -> Any:
    """A timm model that maps normalised `size` px images to one pooled vector each."""
    name = full_name(backbone)
    options: dict[str, Any] = {"num_classes": 0}
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = size
    if weights:
        options |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False},
        }
    return timm.create_model(name, **options)
