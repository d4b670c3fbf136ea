"""The recipe of an adapted run: the first model's networks, with a schedule for a few hundred lesions."""

from typing import Any

from distlesion.core.errors import UserError
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.models.families import trunk_lr_of
from distlesion.models.network import empty_network
from distlesion.runs.folder import RunFolder
from distlesion.settings.reading import Settings
from distlesion.settings.recipes import build_recipe

FROZEN_STAGES = 3
TRUNK_SHARE = 0.3  # of its family's rate. The heads learn faster, since they may have new classes
DEFAULTS = {
    "augment": {"brightness": 0.1, "contrast": 0.15, "tint": 0.05},
    "train": {
        "epochs": 3,
        "min_epoch_size": 400,
        "max_epoch_size": 7200,
        "batch_size": 16,
        "lr": 0.0003,
        "weight_decay": 0.02,
    },
}
LIGHT = {"report.explained": 0, "compute.ray": False}


def adapted_recipe(first: RunFolder, settings: Settings) -> LesionConfig:
    model = SavedModel.load(first)
    steps = model.networks[0].preparation
    own: dict[str, dict[str, Any]] = {}
    for saved in sorted(model.networks, key=lambda saved: -sum(saved.weights)):
        heads = own.setdefault(saved.architecture.backbone, _settings_of(saved))["grid.heads"]
        if len(saved.architecture.heads) == 1 and saved.architecture.heads[0] not in heads:
            heads.append(saved.architecture.heads[0])
    layouts = {saved.architecture.backbone: saved.architecture.layout for saved in model.networks}
    values = DEFAULTS | {
        "data": {"crop_borders": steps.crop_borders, "shades_of_grey": steps.shades_of_grey},
        "grid.backbones": sorted(own),
        "grid.sources": {
            each.backbone: {"layout": each.layout}
            for each in (saved.architecture for saved in model.networks)
            if each.layout
        },
        "grid.sources": {name: {"layout": layout} for name, layout in layouts.items() if layout},
        "per_backbone": own,
        "adapt.model": str(first.path),
    }
    config = build_recipe(LesionConfig, values, settings)
    if not config.adapt.light:
        return config
    if model.segmenter or model.fields or config.metadata.fields:
        raise UserError("adapt.light cannot keep a segmenter or patient fields; leave that setting out.")
    # No network learns, so nearly all rows that would have trained them fit the ensemble.
    share = round(min(0.9, 0.95 - config.split.test), 2)
    return build_recipe(LesionConfig, values | LIGHT | {"split.validation": share}, settings)


def _settings_of(saved: SavedNetwork) -> dict[str, Any]:
    own = saved.architecture
    return {
        "data.size": own.size,
        "data.crop": own.size / saved.side,
        "data.fit": saved.fit,
        "grid.heads": list(own.heads),
        "grid.share_trunk": len(own.heads) > 1,
        "grid.head_width": own.head_width,
        "grid.shortcut": own.shortcut,
        "train.freeze": min(FROZEN_STAGES, len(empty_network(own).stages()) // 2 + 1),
        "train.trunk_lr": round(TRUNK_SHARE * trunk_lr_of(own), 6),
        "ensemble.views": saved.views,
    }
