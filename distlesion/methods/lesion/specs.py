"""The networks that a recipe for photographs asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from distlesion.data.dataset import Dataset, digest_of
from distlesion.data.preparation import MaskedPreparation, Preparation
from distlesion.data.sampling import BatchSettings
from distlesion.ensemble.members import Member
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.models.architecture import Architecture
from distlesion.settings.fields import Changes
from distlesion.settings.networks import AugmentConfig, TrainConfig
from distlesion.settings.recipes import for_backbone
from distlesion.settings.schema import Config
from distlesion.training.specs import NetworkSpec, SegmenterSpec

if TYPE_CHECKING:
    from distlesion.training.task import Task


@dataclass(frozen=True, eq=False)
class ClassifierSpec(NetworkSpec):
    """One backbone with one head, or with all its heads if they share the trunk."""

    config: LesionConfig  # with this backbone and these heads alone
    condition: str = ""  # in a study

    score: ClassVar[str] = "validation_balanced_accuracy"

    @property
    def backbone(self) -> str:
        return self.config.grid.backbones[0]

    @property
    def members(self) -> list[Member]:
        return [Member(self.backbone, head, self.condition) for head in self.config.grid.heads]

    @property
    def member_names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def name(self) -> str:
        tags = ["+".join(self.config.grid.heads), self.condition, f"fold{self.fold}" if self.fold else ""]
        return f"{self.backbone}/{'.'.join(filter(None, tags))}"

    @property
    def family(self) -> str:
        return f"{self.backbone}/{self.condition}"

    @property
    def pretrained(self) -> str | None:
        return self.backbone if self.config.grid.pretrained and not self.adapted else None

    @property
    def adapted(self) -> bool:
        return bool(self.config.adapt.model)

    @property
    def decoder(self) -> Preparation:
        return Preparation.of(self.config)

    @property
    def task(self) -> type["Task"]:
        from distlesion.methods.lesion.classification import Classification

        return Classification

    def inputs(self, dataset: Dataset) -> str | None:
        if not self.config.metadata.fields:
            return None
        return digest_of(sorted((image, sorted(s.fields.items())) for image, s in dataset.sources.items()))

    def final_passes(self, rows: Mapping[str, int]) -> int:
        for_metadata = rows["train"] if self.config.metadata.fields else 0
        validated = rows["validation"] if self.train.epochs else 0  # the last epoch gave their first view
        return (rows["validation"] + rows["test"]) * self.config.ensemble.views + for_metadata - validated

    def why_gone(self, specs: Sequence[NetworkSpec]) -> str:
        if any(spec.name.startswith(f"{self.backbone}/") for spec in specs):
            return super().why_gone(specs)
        if source := self.config.grid.sources.get(self.backbone, {}).get("source"):
            return f"{source} has changed, or grid.backbones no longer has it"
        return f"grid.backbones no longer has {self.backbone}"


class LesionSegmenterSpec(SegmenterSpec):
    """The R2U-Net that finds the lesion."""

    depends_on = Changes.SEGMENTER
    name = family = "segmenter/r2unet"

    @classmethod
    def of(cls, config: Config) -> Self:
        """Under k-fold, it is validated on the first fold."""
        return cls(config, 1 if config.split.protocol == "kfold" else None)

    @property
    def train(self) -> TrainConfig:
        own = self.config.segment
        return TrainConfig(epochs=own.epochs, epoch_size=own.epoch_size, batch_size=own.batch_size, lr=own.lr)

    @property
    def batch_settings(self) -> BatchSettings:
        augment = AugmentConfig(brightness=0.1, contrast=0.15)
        return BatchSettings(self.config.seed, self.train, augment, self.config.segment.size)

    @property
    def decoder(self) -> MaskedPreparation:
        data = self.config.data
        return MaskedPreparation(self.config.segment.size, "squash", data.crop_borders, data.shades_of_grey)

    @property
    def task(self) -> type["Task"]:
        from distlesion.methods.lesion.segmenter import LesionSegmentation

        return LesionSegmentation


def list_segmenters(config: Config) -> list[NetworkSpec]:
    return [LesionSegmenterSpec.of(config)] if config.segment.enabled else []


def list_classifiers(config: LesionConfig) -> list[ClassifierSpec]:
    folds = range(1, config.split.folds + 1) if config.split.protocol == "kfold" else [None]
    specs = []
    for backbone in config.grid.backbones:
        own = _with_family_rate(for_backbone(config, backbone))
        if own.adapt.light:
            own = replace(own, train=replace(own.train, epochs=0))
        for heads in [own.grid.heads] if own.grid.share_trunk else [[head] for head in own.grid.heads]:
            single = replace(own, grid=replace(own.grid, heads=heads))
            for condition in config.study.conditions or [""]:
                specs += [ClassifierSpec(under(condition, single), fold, condition) for fold in folds]
    return specs


def _with_family_rate(config: LesionConfig) -> LesionConfig:
    if config.train.trunk_lr is not None:
        return config
    from distlesion.models.families import trunk_lr_of  # imports torch

    share = trunk_lr_of(Architecture.of(config, 2)) if config.grid.pretrained else 1.0
    return replace(config, train=replace(config.train, trunk_lr=share))


def under(condition: str, config: LesionConfig) -> LesionConfig:
    """The settings in one of a study's conditions."""
    if not condition:
        return config
    return replace(
        config,
        train=replace(config.train, downsample=condition.startswith("balanced")),
        augment=config.augment if condition.endswith("augmented") else AugmentConfig(flips=False),
    )
