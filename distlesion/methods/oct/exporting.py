"""Exports an OCT model: its U-Nets as ONNX, and its boosters in XGBoost's JSON."""

from typing import Any

import numpy as np
import torch
from scipy import special

from distlesion.core.display import Display
from distlesion.inference.graphs import write_segmenter
from distlesion.inference.parity import check_close
from distlesion.inference.torch_engine import load_weights
from distlesion.methods.oct.saving import load_model, save_model
from distlesion.methods.oct.segmenting import load_network
from distlesion.methods.oct.specs import list_segmenters
from distlesion.reporting.markdown import as_list
from distlesion.runs.exports import ExportFolder
from distlesion.runs.folder import RunFolder, read_json
from distlesion.workflow.card import ModelText

# A graph is traced at the first size. It is checked at the second, and at the third, which needs padding.
SIZES = ((70, 45), (128, 256), (151, 203))


def export_scans(run: RunFolder, export: ExportFolder, display: Display) -> dict[str, Any]:
    """Writes the export, checks that it answers as the run does, and returns its metrics."""
    model, trained, differences = load_model(run), read_json(run.metrics), []
    specs = list_segmenters(model.config)
    for done, spec in enumerate(specs):
        display.progress("Exporting", done, len(specs))
        network = load_weights(spec.create_network(), run, spec.name, torch.device("cpu"))
        write_segmenter(export, spec.name, network, (*SIZES[0], 1), any_size=True)
        ours, theirs = (load_network(folder, spec, "cpu") for folder in (export, run))
        for scan in map(_speckled_layers, SIZES[1:]):
            differences.append(check_close("masks", special.expit(ours(scan)), special.expit(theirs(scan))))
    save_model(model, export)
    features = model.config.oct.features
    usual = np.array([[own[name]["mean"] for name in features] for own in model.statistics.values()], float)
    found = load_model(export).probabilities(usual)
    differences.append(check_close("probabilities", found, model.probabilities(usual)))
    scores = {part: trained[part] for part in ("validation", "test", "trust", "units") if part in trained}
    scores["test"].pop("subgroups", None)  # they name clinics, and a small one can reveal a diagnosis
    return scores | {"pruned": False, "difference": max(differences), "features": list(features)}


def describe_export(model: dict[str, Any], metrics: dict[str, Any]) -> ModelText:
    source = (
        "A U-Net draws the structures in each scan" if model["working_pitch"] else "It draws no masks itself"
    )
    units = metrics.get("units", {})
    names = [metrics["titles"].measurement(name, units.get(name, "")) for name in metrics["features"]]
    return ModelText(
        "OCT scans by their measured structures",
        [f"{source}. XGBoost classifies these measurements: {as_list(names)}."],
        ["if its pitch or measurements are unlike those of the training scans"],
    )


def _speckled_layers(size: tuple[int, int]) -> np.ndarray:
    brightness = 120 + 100 * np.sin(np.arange(size[0]) / 9)[:, None]
    return (brightness * np.random.default_rng(0).uniform(0.3, 1.1, size)).astype(np.uint8)[None, ..., None]
