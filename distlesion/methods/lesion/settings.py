"""The settings of a recipe for photographs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from distlesion.core.errors import UserError
from distlesion.methods.lesion.study.settings import StudyConfig
from distlesion.settings.fields import Changes, rules_of, section, setting
from distlesion.settings.schema import Config


@dataclass
class AdaptConfig:
    model: str | None = setting(
        None, "The trained model that the run starts from. `adapt` sets it", changes=Changes.NOTHING
    )
    light: bool = setting(False, "Train no network, and refit only the weights, calibration and thresholds")


@dataclass
class LesionConfig(Config):
    study: StudyConfig = section(StudyConfig)
    adapt: AdaptConfig = section(AdaptConfig)

    def check(self) -> None:
        super().check()
        if self.adapt.light and not self.adapt.model:
            raise UserError("adapt.light needs a trained model; give it to `distlesion adapt`.")

    @property
    def tried_condition(self) -> str:
        """The study's condition under which a sweep's trials train."""
        return (self.study.conditions or [""])[-1]

    def follow(self, given: Collection[str]) -> None:
        """If the command takes away the hybrid's backbone or conditions, the last that is left is used."""
        super().follow(given)
        study, hybrid, backbones = self.study, self.study.hybrid, self.grid.backbones
        if "hybrid" not in study.shallow:
            return
        if "grid.backbones" in given and "study.hybrid.backbone" not in given:
            hybrid.backbone = hybrid.backbone if hybrid.backbone in backbones else backbones[-1]
        if "study.conditions" in given and "study.hybrid.conditions" not in given and study.conditions:
            left = [own for own in hybrid.conditions if own in study.conditions]
            hybrid.conditions = left or study.conditions[-1:]

    def default_space(self) -> dict[str, Any]:
        train = self.train
        space = {"train.lr": f"{max(train.lr / 5, 1e-8):.3g} to {train.lr * 5:.3g} log"}
        if train.l2:
            space["train.l2"] = f"{train.l2 / 30:.3g} to {min(train.l2 * 30, 1):.3g} log"
        else:
            space["train.weight_decay"] = "0.0001 to 0.3 log"
        if not self.study.conditions:  # they exist to compare ways of balancing
            space["train.balance"] = "0 to 1"
        return space | {"train.label_smoothing": "0 to 0.2"}

    def unsearchable(self, key: str) -> str:
        rules = rules_of(LesionConfig)[key]
        if rules.balances and self.study.conditions:
            return "study.conditions decides how the classes are balanced"
        if rules.searchable and Changes.SEGMENTER in rules.changes and self.segment.enabled:
            return "all trials share one segmenter, which it would change"
        return super().unsearchable(key)

    def why_idle(self, key: str) -> str:
        condition = self.tried_condition
        if rules_of(LesionConfig)[key].augments and condition and not condition.endswith("augmented"):
            return f"in the condition {condition}"
        return super().why_idle(key)
