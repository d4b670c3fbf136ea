"""Describes one network that a recipe asks for. Ray's controller loads these, so they import no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from distlesion.data.dataset import Dataset, Decoder, digest_of
from distlesion.data.sampling import BatchSettings
from distlesion.settings.fields import Changes, flatten, rules_of
from distlesion.settings.networks import TrainConfig
from distlesion.settings.schema import Config

if TYPE_CHECKING:
    from distlesion.training.task import Task


@dataclass(frozen=True, eq=False)
class NetworkSpec(ABC):
    """One network on one fold. It has its own seeds, optimiser and files, and one worker group trains it."""

    config: Config
    fold: int | None = None

    score: ClassVar[str]  # the entry of its history that says how good it is
    depends_on: ClassVar[Changes] = Changes.NETWORKS  # the settings that are fixed once it has trained

    @property
    @abstractmethod
    def name(self) -> str:
        """It also names the network's folder in the run."""

    @property
    @abstractmethod
    def family(self) -> str:
        """Equal for networks that differ only in their heads or fold."""

    @property
    @abstractmethod
    def decoder(self) -> Decoder: ...

    @property
    @abstractmethod
    def task(self) -> type["Task"]: ...

    @abstractmethod
    def inputs(self, dataset: Dataset) -> str | None:
        """A digest of what it learns from, besides the images and labels that splits.csv records."""

    @abstractmethod
    def final_passes(self, rows: Mapping[str, int]) -> int:
        """How many images it predicts after training, given the rows in each part of the split."""

    @property
    def member_names(self) -> list[str]:
        """The names of the ensemble's members that come from this network."""
        return []

    @property
    def pretrained(self) -> str | None:
        """The backbone whose published weights it starts from."""
        return None

    @property
    def adapted(self) -> bool:
        """Whether it starts from a trained network, whose weights are then in its folder's `start`."""
        return False

    @property
    def train(self) -> TrainConfig:
        return self.config.train

    @property
    def batch_settings(self) -> BatchSettings:
        return BatchSettings(self.config.seed, self.train, self.config.augment, self.config.data.size)

    @property
    def batch_key(self) -> str:
        """Equal for networks that consume the same batches, and so can form a cohort."""
        rules = rules_of(type(self.config))
        values = [value for key, value in flatten(self.config).items() if rules[key].batches]
        return repr((self.fold, self.config.seed, self.decoder.name, values))

    def why_gone(self, specs: Sequence["NetworkSpec"]) -> str:
        """Says why `specs`, the networks of a changed recipe, have none of this one's family."""
        return f"{self.name} is no longer trained"


class SegmenterSpec(NetworkSpec):
    """A network that draws masks. It trains before any that use them."""

    score = "validation_dice"

    def inputs(self, dataset: Dataset) -> str:
        return digest_of(sorted((image, s.annotated_digest) for image, s in dataset.sources.items()))

    def final_passes(self, rows: Mapping[str, int]) -> int:
        return sum(rows.values())
