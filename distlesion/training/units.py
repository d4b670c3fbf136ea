"""What a recipe's grid asks to be trained."""

import dataclasses
from dataclasses import dataclass

from distlesion.config import for_backbone
from distlesion.ensemble.members import Member
from distlesion.schema import Config


@dataclass(frozen=True, eq=False)
class Unit:
    """One network on one fold: a member, or all heads of a shared trunk. It is scheduled whole."""

    config: Config  # with this unit's backbone and heads alone
    fold: int | None = None

    @property
    def backbone(self) -> str:
        return self.config.grid.backbones[0]

    @property
    def members(self) -> list[Member]:
        return [Member(self.backbone, head) for head in self.config.grid.heads]

    @property
    def name(self) -> str:
        return f"{self.backbone}/{'+'.join(self.config.grid.heads)}" + (
            f".fold{self.fold}" if self.fold else ""
        )

    @property
    def feed(self) -> str:
        """Equal for units that consume the same batches, and so can form a cohort."""
        config, train = self.config, self.config.train
        sizes = (train.epoch_size, train.min_epoch_size, train.max_epoch_size, train.batch_size)
        return repr(
            (self.fold, config.seed, config.data, config.augment, sizes, train.balance, train.workers)
        )


def list_units(config: Config) -> list[Unit]:
    folds = range(1, config.split.folds + 1) if config.split.protocol == "kfold" else [None]
    units = []
    for backbone in config.grid.backbones:
        own = for_backbone(config, backbone)
        for heads in [own.grid.heads] if own.grid.share_trunk else [[head] for head in own.grid.heads]:
            single = dataclasses.replace(own, grid=dataclasses.replace(own.grid, heads=heads))
            units += [Unit(single, fold) for fold in folds]
    return units
