"""A model's predictions beside the truth: what every report is made from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from distlesion.data.manifest import Sample
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import is_referred
from distlesion.ensemble.watching import watched_groups


@dataclass(frozen=True)
class Scored:
    """Every array has an entry for each sample. If the rows are lesions, each has its first image's."""

    samples: Sequence[Sample]
    groups: Sequence[str]
    predictions: Predictions
    data: Sequence[str | Path] = ()  # the folders and tables that the samples were read from
    shares: np.ndarray | None = None  # of the classes in a clinic, from the setting `prevalence`
    threshold: float | None = None  # the setting `report.threshold`
    further: Mapping[str, Sequence[Sample]] = field(default_factory=dict)  # see `further_images`

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([self.predictions.classes.index(sample.label) for sample in self.samples])

    @cached_property
    def answers(self) -> np.ndarray:
        return self.predictions.probabilities.argmax(1)

    @cached_property
    def watched(self) -> list[str]:
        """The classes whose sensitivity a report leads with, also for a model without a fitted rule."""
        return self.predictions.trust.watched or watched_groups([], self.predictions.classes)[0]

    @cached_property
    def cases(self) -> np.ndarray:
        """Whether each image is of a watched class."""
        return np.isin(self.predictions.classes, self.watched)[self.labels]

    @cached_property
    def flagged(self) -> np.ndarray:
        """Whether each image's most probable class is a watched one."""
        return np.isin(self.predictions.classes, self.watched)[self.answers]

    @cached_property
    def referred(self) -> np.ndarray | None:
        reasons = self.predictions.referrals
        return np.array([is_referred(own) for own in reasons]) if reasons else None


def further_images(samples: Sequence[Sample], lesions: Mapping[str, str]) -> dict[str, list[Sample]]:
    """For each image, the others of its lesion. `lesions` is by image, and empty if the rows are images."""
    own = defaultdict(list)
    for sample in (sample for sample in samples if sample.image in lesions):
        own[lesions[sample.image]].append(sample)
    return {one.image: [s for s in each if s is not one] for each in own.values() for one in each}
