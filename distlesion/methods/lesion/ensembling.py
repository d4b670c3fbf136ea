"""From the members' saved predictions to weights and scores. Nothing is trained here."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from distlesion.data.splits import Split, SplitRow
from distlesion.ensemble.combine import fit_ensemble
from distlesion.ensemble.members import Member
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import fit_trust
from distlesion.methods.lesion.gains import gains_of_stages, score_segmenter
from distlesion.methods.lesion.members import MemberPredictions
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.methods.lesion.summary import Rows, summarise
from distlesion.runs.folder import RunFolder


@dataclass(frozen=True)
class Outcome:
    weights: dict[Member, float]
    metrics: dict[str, Any]
    rows: dict[str, list[SplitRow]]  # validation, and then test. A lesion has the row of its first image
    predictions: Predictions  # the final model's, for all those rows
    images: dict[str, list[SplitRow]]  # as `rows`, with every image of a lesion


def ensemble_members(specs: Sequence[ClassifierSpec], split: Split, run: RunFolder) -> Outcome:
    config, members, classes = specs[0].config, MemberPredictions(specs, split, run), split.classes
    parts = {
        part: Rows(members.read(part), own, members.groups[part]) for part, own in members.labels.items()
    }
    probabilities, labels = parts["validation"].probabilities, parts["validation"].labels
    ensemble = fit_ensemble(members.members, probabilities, labels, config.ensemble.statistic, config.seed)
    mean, scores = members.combine(ensemble.weights, "validation")
    trust = fit_trust(mean, labels, classes, scores, config.refer, per=members.per)

    # The test rows' figures are completed by `assess`, which needs their patient fields.
    metrics = summarise(ensemble, classes, **parts)
    metrics["validation"] = members.score((mean, scores), trust, "validation")
    metrics["trust"] = asdict(trust) | {"settings": asdict(config.refer)}
    metrics["without"] = {part: gains_of_stages(members, ensemble.weights, part) for part in parts}
    metrics["segmenter"] = score_segmenter(config, split, run) if config.segment.enabled else None

    test_mean, test_scores = members.combine(ensemble.weights, "test")
    final = np.concatenate([trust.calibrate(mean), trust.calibrate(test_mean)])
    unfamiliarity = None if scores is None else np.r_[scores, test_scores]
    images, names = list[str](), list[str]()
    for part, lesions in members.lesions.items():
        images += lesions.joined([row.image for row in members.images[part]])
        names += lesions.rows
    ids = names if members.per == "lesion" else None
    predictions = Predictions(images, classes, final, [None] * len(images), trust, unfamiliarity, lesions=ids)
    weights = dict(zip(members.members, ensemble.weights.tolist(), strict=True))
    return Outcome(weights, metrics, members.rows, predictions, members.images)
