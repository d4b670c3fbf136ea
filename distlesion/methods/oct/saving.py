"""An OCT model's files: model.json, its boosters in XGBoost's JSON format, and the U-Nets beside them."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from distlesion.core.errors import UserError
from distlesion.core.files import write_text
from distlesion.ensemble.trust import Trust
from distlesion.methods.oct.familiarity import (
    TEXTURE_SIZE,
    PitchRange,
    ScanFeatures,
    TextureDistribution,
)
from distlesion.methods.oct.features import Pitch
from distlesion.methods.oct.model import OctModel
from distlesion.methods.oct.settings import OctConfig, OctRecipe
from distlesion.methods.oct.specs import list_segmenters
from distlesion.runs.checksums import checksums_of, network_checksums, verify
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.settings.fields import flatten
from distlesion.settings.reading import load_settings

_FIGURES = ("count", "mean", "low", "high")  # the statistics that model.json must have
_DAMAGE = (AttributeError, LookupError, TypeError, ValueError, FileNotFoundError, UserError)


def save_model(model: OctModel, folder: RunFolder) -> None:
    """Writes model.json and the boosters. The U-Nets must be in the folder already."""
    folder.model.unlink(missing_ok=True)  # first, so that an interruption leaves no mixed model
    for stale in folder.path.glob("boosters/*.json"):
        stale.unlink()
    boosters = {
        _booster_file(folder, model.classes, condition): booster
        for condition, booster in [(None, model.booster), *model.versus.items()]
    }
    for file, booster in boosters.items():
        booster.feature_names = model.config.columns
        write_text(file, booster.save_raw("json").decode())
    settings = {k: v for k, v in flatten(model.config).items() if k.startswith(("oct.", "split.", "refer."))}
    networks = [spec.name for spec in list_segmenters(model.config)]
    write_json(
        folder.model,
        {
            "method": "oct",
            "classes": model.classes,
            "normal": model.normal,
            "synthetic": model.synthetic,
            "working_pitch": model.working_pitch,
            "settings": settings,
            "statistics": model.statistics,
            "trust": asdict(model.trust),
            "pitches": model.pitches and [model.pitches.finest, model.pitches.coarsest],
            "texture": model.texture and asdict(model.texture),
            "checksums": checksums_of(folder, boosters) | network_checksums(folder, networks),
        },
    )


def load_model(folder: RunFolder) -> OctModel:
    return folder.keep("model", lambda: _load(folder))


def _load(folder: RunFolder) -> OctModel:
    saved = folder.read_model()
    verify(folder, saved.get("checksums", {}))
    try:
        model = _parse(saved, folder)
        _check(model)
    except _DAMAGE:
        raise UserError(
            f"{folder.model} or its boosters are damaged; restore them from a copy, or make the model again."
        ) from None
    return model


def kept_boosters(
    run: RunFolder, config: OctRecipe, statistics: dict[str, Any]
) -> list[xgboost.Booster] | None:
    """The run's saved boosters, if they were fitted with the same settings to the same data.

    Another version of XGBoost samples other columns, so a new fit would change a finished model's answers.
    """

    def settings(oct: OctConfig) -> object:
        return replace(oct, boost=replace(oct.boost, actors=1)), list(oct.features)

    def figures(of: dict[str, Any]) -> np.ndarray:
        return np.array(
            [[list(of[name][f].values()) for f in config.oct.features] for name in statistics], float
        )

    try:
        saved = read_json(run.model)
        verify(run, saved.get("checksums", {}))
        _check(model := _parse(saved, run))
        same = settings(model.config.oct) == settings(config.oct) and model.classes == list(statistics)
        # Another version of PyTorch may draw a few pixels of a mask differently.
        same = same and np.allclose(figures(model.statistics), figures(statistics), 1e-3, 0, equal_nan=True)
    except _DAMAGE:
        return None
    return [model.booster, *model.versus.values()] if same else None


def _parse(saved: dict[str, Any], folder: RunFolder) -> OctModel:
    """Builds the model from model.json. Version 0.4.0 saved no trust, no texture and only a median pitch."""
    classes, normal = saved["classes"], saved["normal"]

    def booster(condition: str | None) -> xgboost.Booster:
        if not (content := _booster_file(folder, classes, condition).read_bytes()):
            raise ValueError  # XGBoost would abort
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))

    config = load_settings(OctRecipe, saved["settings"])
    working_pitch = Pitch(*saved["working_pitch"]) if saved["working_pitch"] else None
    pitches = saved.get("pitches") or (
        working_pitch and config.oct.unit != "pixel" and [np.divide(working_pitch, config.oct.unet.shrink)]
    )
    return OctModel(
        config,
        classes,
        normal,
        saved["synthetic"],
        working_pitch,
        saved["statistics"],
        booster(None),
        {name: booster(name) for name in classes if normal and name != normal},
        Trust(**saved.get("trust", {})),
        PitchRange.fit(pitches) if pitches else None,
        TextureDistribution(**saved["texture"]) if saved.get("texture") else None,
    )


def _check(model: OctModel) -> None:
    """Raises an error unless the model's parts fit together and it can predict."""
    oct, classes, trust = model.config.oct, model.classes, model.trust
    oct.check()  # structures' names become file names, so they must not hold paths
    figures = [model.statistics[c][name][key] for c in classes for name in oct.features for key in _FIGURES]
    limits = [trust.threshold, trust.others_threshold, trust.unfamiliar_above]
    pitches = [*(model.working_pitch or ()), *(model.pitches.finest if model.pitches else ())]
    probe = ScanFeatures([0.0] * len(oct.features), Pitch(1, 1), [0.0] * TEXTURE_SIZE)
    answer = model.predict([""], [probe])
    holds = (
        isinstance(classes, list) and all(isinstance(name, str) for name in classes),
        answer.probabilities.shape == (1, len(set(classes))) == (1, len(classes)),
        not answer.errors[0],
        {*trust.watched, *trust.others, *filter(None, [model.normal])} <= set(classes),
        np.isfinite([number for number in figures + limits if number is not None]).all(),
        all(0 < pitch < np.inf for pitch in pitches),
        bool(model.working_pitch) == (oct.start == "scans"),
        all(own.feature_names == list(oct.features) for own in (model.booster, *model.versus.values())),
    )
    if not all(holds):
        raise ValueError


def _booster_file(folder: RunFolder, classes: list[str], condition: str | None) -> Path:
    """The file is named by the class's number, since its name may not be a valid file name."""
    name = "all" if condition is None else f"versus-{classes.index(condition)}"
    return folder.path / "boosters" / f"{name}.json"
