"""Any timm model as a feature extractor."""

import json
from pathlib import Path
from typing import Any

import timm
from safetensors import safe_open

from distlesion.core.errors import UserError
from distlesion.models import light_cnn  # noqa: F401  (registers its two backbones)
from distlesion.models.sources import CFG_KEYS, HUB, Layout, read_source
from distlesion.models.weights import MissingWeights, Own, find_weights, full_name


def create_backbone(
    backbone: str, size: int | None, weights: Path | None = None, layout: Layout | None = None
) -> Any:
    """A timm model that maps normalised `size` px images to one pooled vector each.

    `layout` describes a backbone that timm does not list. Without a size, it has its published one.
    """
    try:
        return _create(backbone, size, weights, layout, classes=0)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        if not layout:
            raise
        raise UserError(
            f"timm cannot build {backbone} from its config ({type(error).__name__}: {error}); "
            "mend its architecture and model_args."
        ) from error


def check_weights(backbone: str, size: int, folder: str | None, own: Own | None = None) -> None:
    """Fetch the backbone's weights if need be. A user's file must hold every tensor, in the right shape."""
    weights, layout = find_weights(backbone, folder, own=own), own["layout"] if own else None
    if not (folder or own):
        return
    if own and not own.get("copy") and _has_changed(backbone, own.get("source", HUB)):
        raise MissingWeights(f"{own['source']} has changed since it was {backbone}; name the folder itself.")
    name = backbone if layout else full_name(backbone)
    cfg = json.loads(layout)["pretrained_cfg"] if layout else vars(timm.get_pretrained_cfg(name))
    # timm reports missing tensors only if the model has as many classes as the file's classifier.
    layers = cfg.get("classifier")
    classifier = f"{layers[0] if isinstance(layers, list | tuple) else layers}.weight"
    with safe_open(weights, "pt") as file:
        classes = file.get_slice(classifier).get_shape()[0] if classifier in file.keys() else 0  # noqa: SIM118
    try:
        _create(name, size, weights, layout, classes, num_classes=classes)
    except (KeyError, RuntimeError) as error:
        raise MissingWeights(
            f"{weights} does not fit {name}; replace it with that model's weights."
        ) from error


def _has_changed(backbone: str, source: str) -> bool:
    """A saved recipe names a folder's content as it was then."""
    try:
        return not source.startswith(HUB) and read_source(source)[0] != backbone
    except UserError:  # it has gone, and grid.weights holds the file
        return False


def _create(
    backbone: str, size: int | None, weights: Path | None, layout: Layout | None, classes: int, **overlay: Any
) -> Any:
    options: dict[str, Any] = {"num_classes": classes, "pretrained": bool(weights)}
    overlay |= {"file": str(weights), "custom_load": False} if weights else {}
    options["pretrained_cfg_overlay"] = overlay
    if not layout:
        name = full_name(backbone)
        if size and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        return timm.create_model(name, **options)
    described = json.loads(layout)
    arguments = described["model_args"]
    cfg = {key: value for key, value in described["pretrained_cfg"].items() if key in CFG_KEYS}
    if size and cfg.get("fixed_input_size"):
        options["img_size"] = size
    options |= {"in_chans": 3, "pretrained_cfg": cfg, "pretrained_model_args": arguments}
    # Not `create_model`, with which a layout could name another source, or a pickle as `checkpoint_path`.
    return timm.models.model_entrypoint(described["architecture"])(**arguments | options)
