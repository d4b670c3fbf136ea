"""A finished OCT model: model.json, its boosters in XGBoost's JSON format, and the U-Nets beside them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from distlesion.config import flatten, load_settings
from distlesion.errors import UserError
from distlesion.files import write_text
from distlesion.oct.classifier import probabilities
from distlesion.oct.features import Pitch
from distlesion.oct.measuring import Meter
from distlesion.runs.folder import RunFolder, write_json
from distlesion.schema import Config


@dataclass(frozen=True)
class OctModel:
    config: Config
    classes: list[str]
    normal: str | None
    synthetic: bool
    working: Pitch | None  # the pitch that its U-Nets see, if it has any
    statistics: dict[str, Any]  # class -> feature -> its figures on the rows outside the test set
    booster: xgboost.Booster
    versus: dict[str, xgboost.Booster]  # by condition; their classes are normal and that condition

    def meter(self, run: RunFolder, device: str) -> Meter:
        return Meter(run, self.config, self.working, device)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        return probabilities(self.booster, values)

    def save(self, run: RunFolder) -> None:
        run.model.unlink(missing_ok=True)  # it must never describe other boosters
        for stale in run.path.glob("boosters/*.json"):
            stale.unlink()
        for condition, booster in [(None, self.booster), *self.versus.items()]:
            booster.feature_names = list(self.config.oct.features)
            write_text(_booster_file(run, self.classes, condition), booster.save_raw("json").decode())
        settings = {k: v for k, v in flatten(self.config).items() if k.startswith(("oct.", "split."))}
        facts = {"classes": self.classes, "normal": self.normal, "synthetic": self.synthetic}
        write_json(
            run.model,
            {
                "method": "oct",
                **facts,
                "working_pitch": self.working,
                "settings": settings,
                "statistics": self.statistics,
            },
        )

    @classmethod
    def load(cls, run: RunFolder) -> "OctModel":
        saved = run.read_model()
        try:
            classes, normal, pitch = saved["classes"], saved["normal"], saved["working_pitch"]

            def booster(condition: str | None) -> xgboost.Booster:
                if not (content := _booster_file(run, classes, condition).read_bytes()):
                    raise ValueError  # XGBoost would abort
                return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))

            config = load_settings(Config, saved["settings"])
            versus = {name: booster(name) for name in classes if normal and name != normal}
            working = Pitch(*pitch) if pitch else None
            return cls(
                config,
                classes,
                normal,
                saved["synthetic"],
                working,
                saved["statistics"],
                booster(None),
                versus,
            )
        except (KeyError, TypeError, ValueError, FileNotFoundError):
            raise UserError(
                f"{run.model} or its boosters are damaged; run the train command again to rewrite them."
            ) from None


def _booster_file(run: RunFolder, classes: list[str], condition: str | None) -> Path:
    """By number, since a class's name may not suit a file."""
    return (
        run.path
        / "boosters"
        / ("all.json" if condition is None else f"versus-{classes.index(condition)}.json")
    )
