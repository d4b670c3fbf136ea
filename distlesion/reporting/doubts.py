"""The labels that held-out predictions doubt most, for a second reading."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distlesion.ensemble.lesions import Lesions
from distlesion.reporting.scored import Scored

SHARE = 0.1  # a label is doubted below this share of the probability that it gets on average
ROUNDS = 20  # of scaling; more change no rank


@dataclass(frozen=True)
class Doubt:
    """A row of tables/doubts.csv. The probabilities are the lesion's, for the data's own mix of classes."""

    image: str
    group: str
    split: str
    label: str
    prediction: str
    label_probability: float
    prediction_probability: float


def list_doubts(scored: Scored, splits: Sequence[str]) -> list[Doubt]:
    """The most doubted first. `scored` has only rows that the networks did not train on.

    A label is compared with what that label usually gets, so a class that is merely hard fills no list.
    """
    classes, labels = scored.predictions.classes, scored.labels
    probabilities = _for_mix(_by_lesion(scored), labels)
    own, best = probabilities[np.arange(len(labels)), labels], probabilities.argmax(1)
    support = own / (np.bincount(labels, own)[labels] / np.bincount(labels)[labels])
    return [
        Doubt(
            scored.samples[row].image,
            scored.groups[row],
            splits[row],
            classes[labels[row]],
            classes[best[row]],
            float(own[row]),
            float(probabilities[row, best[row]]),
        )
        for row in np.argsort(support, kind="stable")
        if support[row] < SHARE and best[row] != labels[row]
    ]


def worst_doubts(doubts: Sequence[Doubt], count: int) -> list[Doubt]:
    """At most one of each group."""
    first: dict[str, Doubt] = {}
    for own in doubts:
        first.setdefault(own.group, own)
    return list(first.values())[:count]


def _by_lesion(scored: Scored) -> np.ndarray:
    """Each image gets its lesion's mean, since one poor photograph is no reason to doubt a diagnosis."""
    names = [
        repr((group, sample.lesion or [sample.image]))
        for sample, group in zip(scored.samples, scored.groups, strict=True)
    ]
    lesions = Lesions(names)
    return lesions.mean(scored.predictions.probabilities.astype(float))[lesions.of_rows]


def _for_mix(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scales each class until its mean probability is its share of the labels, whatever mix they were for."""
    shares = np.bincount(labels, minlength=probabilities.shape[1]) + 0.5  # a class may have no such row
    probabilities = probabilities + 1e-12
    for _ in range(ROUNDS):
        probabilities = probabilities * shares / probabilities.mean(0)
        probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities
