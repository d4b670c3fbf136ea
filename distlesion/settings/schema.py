"""The settings that every recipe has. A method's own class adds its sections and its checks."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from distlesion.core.errors import UserError
from distlesion.settings.fields import Changes, rules_of, section, setting
from distlesion.settings.networks import (
    AugmentConfig,
    EnsembleConfig,
    GridConfig,
    MetadataConfig,
    SegmentConfig,
    TrainConfig,
)
from distlesion.settings.sources import DataConfig

PREVALENCE = "For a class, or for `malignant`, its share of your clinic's lesions"

_splitting = partial(setting, changes=Changes.EVERYTHING)
_report = partial(setting, changes=Changes.REPORT)
_search = partial(setting, changes=Changes.SEARCH)
_free = partial(setting, changes=Changes.NOTHING)


@dataclass
class SplitConfig:
    protocol: str = _splitting("grouped", "How rows are held out", choices=("grouped", "kfold", "paper"))
    validation: float = _splitting(0.15, "The share of the images for validation", 0.01, 0.9)
    test: float = _splitting(0.15, "The share of the images for testing", 0.01, 0.45)
    folds: int = _splitting(5, "How many folds `kfold` makes", 2, 20)
    seed: int | None = _splitting(0, "Draws the split and its folds. `null` follows `seed`", 0)
    allow_leaks: bool = _splitting(
        False, "Train on a supplied split that divides a group. The report says so"
    )


@dataclass
class ReferConfig:
    classes: list[str] = _report(
        [], "The classes not to miss. By default, the malignant and premalignant ones"
    )
    sensitivity: float = _report(
        0.9, "The share of melanomas to refer, and also the share of the other such classes together", 0.5, 1
    )
    unfamiliar: float = _report(
        0.01, "The share of ordinary images that may be referred as unfamiliar. 0 turns that off", 0, 0.5
    )


@dataclass
class ReportConfig:
    images: bool = _report(True, "`false` leaves the pictures out of `cases.html`, which still has ids")
    mistakes: int = _report(12, "How many of the worst mistakes `cases.html` shows", 0, 200)
    explained: int = _report(112, "How many test images get heat maps, besides the mistakes. 0 makes none", 0)
    data_name: str | None = _report(
        None, "The data set's name, **which the report shows**. Some published sets are known by their ids"
    )
    image_kind: str | None = _report(
        None, "What the served page says the model is for, such as `dermoscopy images`. Some data sets tell"
    )
    threshold: float | None = _report(
        None, "A probability of malignancy to score beside the model's own rule. It refers nothing", 0, 1
    )


@dataclass
class TuneConfig:
    trials: int = _free(12, "How many trials, with the recipe's own. A small space may end sooner", 1)
    space: dict[str, Any] | None = _search(
        None, "For each searched setting, a list of choices, `LOW to HIGH` or `LOW to HIGH log`"
    )
    backbones: list[str] = _search(
        [], "The backbones that a trial trains. By default, the first", names_backbones=True
    )
    grace: float = _search(
        0.25, "The share of its training before a trial can be stopped. 1 stops none", 0.01, 1
    )
    reduction: int = _search(2, "One in so many trials passes each comparison", 2, 10)


@dataclass
class WandbConfig:
    project: str | None = _free(None, "The W&B project. Naming one turns tracking on")
    entity: str | None = _free(None, "The team or user that owns it")
    group: str | None = _free(
        None, "The group that holds this run's records. By default, its `id` in `run.json`"
    )
    timeout: float = _free(30.0, "Seconds to wait for W&B to open or close a record", 1, 600)
    patient_data: bool = _free(
        False, "Also upload `report.html` and `predictions.csv`, **which has image ids**"
    )


@dataclass
class ComputeConfig:
    ray: bool = _free(True, "`false` trains in the calling process, on one device")
    device: str = _free(
        "auto", "`cpu` ignores GPUs, and `gpu` insists on them", choices=("auto", "cpu", "gpu")
    )
    cpus: int | None = _free(None, "How many cores to use. By default, all", 1)
    threads: int | None = _free(None, "Threads for each CPU worker. By default, the plan chooses", 1)
    compile: bool | None = _free(None, "Forces `torch.compile` on or off")
    cuda_graphs: bool = _free(True, "`false` runs GPU steps eagerly, for a backbone that cannot be captured")


@dataclass
class Config:
    method: str = _splitting("ensemble", "`ensemble` for photographs, or `oct` for OCT scans")
    seed: int = _splitting(
        0, "Decides the start values, the order of images and their augmentation", 0, 2**32 - 1
    )
    data: DataConfig = section(DataConfig)
    split: SplitConfig = section(SplitConfig)
    grid: GridConfig = section(GridConfig)
    augment: AugmentConfig = section(AugmentConfig)
    train: TrainConfig = section(TrainConfig)
    segment: SegmentConfig = section(SegmentConfig)
    metadata: MetadataConfig = section(MetadataConfig)
    ensemble: EnsembleConfig = section(EnsembleConfig)
    refer: ReferConfig = section(ReferConfig)
    report: ReportConfig = section(ReportConfig)
    tune: TuneConfig = section(TuneConfig)
    wandb: WandbConfig = section(WandbConfig)
    compute: ComputeConfig = section(ComputeConfig)
    prevalence: dict[str, float] = _report({}, PREVALENCE)
    titles: dict[str, str] = _report(
        {}, "For a class or an OCT measurement, the name that pages show. Well-known codes have one already"
    )
    per_backbone: dict[str, dict[str, Any]] = setting(
        {}, "For a backbone's name, the settings that it has alone", names_backbones=True
    )

    @property
    def columns(self) -> list[str]:
        """The extra columns that this method writes in tables with a row for each image."""
        return []

    def check(self) -> None:
        """Refuses settings that do not fit together."""
        check_names("grid.heads", self.grid.heads)
        self.train.check()
        if self.split.protocol != "kfold" and self.split.validation + self.split.test > 0.96:
            raise UserError(
                "split.validation and split.test leave too little to train on; lower one of them."
            )
        if self.metadata.fields and self.metadata.batch_size < (least := 2 * self.train.workers):
            raise UserError(f"metadata.batch_size is too small for train.workers; give at least {least}.")
        if self.grid.weights and not self.grid.pretrained:
            raise UserError(
                "grid.weights names a folder but grid.pretrained is false; set grid.pretrained=true."
            )

    def follow(self, given: Collection[str]) -> None:
        """Updates the settings that depend on `given`, the keys that the command line has overridden."""
        if "grid.backbones" in given and "tune.backbones" not in given:
            self.tune.backbones = [name for name in self.tune.backbones if name in self.grid.backbones]

    def default_space(self) -> dict[str, Any]:
        """What `tune` searches if the recipe does not say."""
        return {}

    def unsearchable(self, key: str) -> str:
        """The reason why a sweep may not search a setting, if there is one."""
        rules = rules_of(type(self))[key]
        if rules.unfair or rules.searchable:
            return rules.unfair
        if key.startswith(("seed", "split.", "data.")):
            return "it changes the data or its split, so that trials could not be compared"
        return "a trial trains and scores single classifiers, and so would not measure it"

    def why_idle(self, key: str) -> str:
        """The reason why a setting would have no effect on a sweep's trial, if there is one."""
        idle = rules_of(type(self))[key].idle
        return idle.words if idle and idle.holds(self) else ""


def check_names(key: str, names: list[str]) -> None:
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise UserError(f"{key} cannot be {names}; give at least one name, and each name once.")
