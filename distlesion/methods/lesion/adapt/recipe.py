"""The recipe of an adapted run: the first model's networks, with a schedule for a few hundred lesions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from distlesion.core.errors import UserError
from distlesion.data.manifest import Sample
from distlesion.data.reading.reader import read_manifest
from distlesion.ensemble.watching import malignant_classes
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.methods.lesion.adapt.first import FirstModel
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.models.families import trunk_lr_of
from distlesion.models.network import empty_network
from distlesion.runs.folder import RunFolder
from distlesion.settings.reading import Settings, parse
from distlesion.settings.recipes import build_recipe
from distlesion.workflow.fetching import fetch_inputs
from distlesion.workflow.method import Paths

FROZEN_STAGES = 3
TRUNK_SHARE = 0.3  # of its family's rate. The heads learn faster, since they may have new classes
DEFAULTS: dict[str, Any] = {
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


def adapted_recipe(folder: RunFolder, paths: Paths, settings: Settings) -> LesionConfig:
    model, given = SavedModel.load(folder), parse(LesionConfig, settings)
    values: dict[str, Any] = DEFAULTS | _networks(model) | {"adapt.model": str(folder.path)}
    if "per_backbone" in given:  # it adds to the first model's shapes
        asked, shapes = build_recipe(LesionConfig, values, given), values["per_backbone"]
        given["per_backbone"] = {
            name: shapes.get(name, {}) | asked.per_backbone.get(name, {}) for name in asked.grid.backbones
        }
    config = build_recipe(LesionConfig, values, given)
    if config.adapt.light:
        if model.segmenter or model.fields or config.segment.enabled or config.metadata.fields:
            raise UserError("adapt.light cannot have a segmenter or patient fields; leave that setting out.")
        # No network learns, so nearly all rows that would have trained them fit the ensemble.
        values |= LIGHT | {"split.validation": round(min(0.9, 0.95 - config.split.test), 2)}
    fetch_inputs(paths, config)
    inherited = _inherited(FirstModel(config), read_manifest(paths, config.data).samples)
    config = build_recipe(LesionConfig, values | inherited, given)
    return replace(config, titles=inherited["titles"] | config.titles)


def _networks(model: SavedModel) -> dict[str, Any]:
    steps = model.networks[0].preparation
    own: dict[str, dict[str, Any]] = {}
    for saved in sorted(model.networks, key=lambda saved: -sum(saved.weights)):
        heads = own.setdefault(saved.architecture.backbone, _settings_of(saved))["grid.heads"]
        if len(saved.architecture.heads) == 1 and saved.architecture.heads[0] not in heads:
            heads.append(saved.architecture.heads[0])
    layouts = {saved.architecture.backbone: saved.architecture.layout for saved in model.networks}
    return {
        "data.crop_borders": steps.crop_borders,
        "data.shades_of_grey": steps.shades_of_grey,
        "grid.backbones": sorted(own),
        "grid.sources": {name: {"layout": layout} for name, layout in layouts.items() if layout},
        "per_backbone": own,
    }


def _inherited(first: FirstModel, samples: Sequence[Sample]) -> dict[str, Any]:
    """How the first model names, refers and combines, as far as that holds for these classes and ids."""
    classes, trust = sorted({sample.label for sample in samples}), first.model.trust
    joined, titles = first.join(classes), first.folder.read_titles().given
    refer = dict(first.read_metrics().get("trust", {}).get("settings", {}))
    if named := refer.get("classes"):
        new = malignant_classes([name for name in classes if name not in joined])
        refer["classes"] = [name for name in classes if joined.get(name) in named or name in new]
    return {
        "titles": {name: titles[old] for name, old in joined.items() if old in titles},
        "refer": refer,
        "data.per": trust.per if any(sample.lesion for sample in samples) else "image",
    }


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
