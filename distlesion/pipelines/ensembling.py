"""From the members' saved predictions to weights and scores. Nothing is trained here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlesion.data.splits import Split, SplitRow
from distlesion.ensemble.combine import fit_ensemble
from distlesion.ensemble.members import Member
from distlesion.reporting.gains import dice_of, gains_over
from distlesion.reporting.summary import Rows, summarise
from distlesion.runs.folder import RunFolder, read_json
from distlesion.runs.predictions import read_by_image, read_predictions
from distlesion.training.units import LesionSegmenter, Unit


@dataclass(frozen=True)
class Outcome:
    weights: dict[Member, float]
    metrics: dict[str, Any]
    rows: dict[str, list[SplitRow]]  # validation and test
    probabilities: dict[str, np.ndarray]  # the final model's, for those rows


class MemberPredictions:
    """Under k-fold, a member is its folds' mean on test rows, and elsewhere the fold that left it out."""

    def __init__(self, units: Sequence[Unit], split: Split, run: RunFolder) -> None:
        self._run, self._folds = run, defaultdict(list)
        for unit in units:
            for member in unit.members:
                self._folds[member].append(unit)
        self._held_out = {fold: split.part("validation", fold) for fold in split.folds}
        self.members = list(self._folds)
        self.rows = {
            "validation": [row for part in self._held_out.values() for row in part],
            "test": split.part("test"),
        }

    def read(self, part: str, variant: str = "") -> np.ndarray:
        """(members, rows, classes)"""

        def of(member: Member, unit: Unit) -> np.ndarray:
            images = [row.image for row in (self.rows[part] if part == "test" else self._held_out[unit.fold])]
            return read_predictions(self._run.network(unit.name).predictions, images, member.head, variant)

        folds = ([of(member, unit) for unit in units] for member, units in self._folds.items())
        return np.stack([np.mean(own, 0) if part == "test" else np.concatenate(own) for own in folds])


def ensemble_units(units: Sequence[Unit], split: Split, run: RunFolder) -> Outcome:
    members = MemberPredictions(units, split, run)
    rows = members.rows
    parts = {part: Rows(members.read(part), split.labels(rows[part])) for part in rows}
    config, fitting = units[0].config, parts["validation"]
    ensemble = fit_ensemble(
        members.members, fitting.probabilities, fitting.labels, config.ensemble.statistic, config.seed
    )
    metrics = summarise(ensemble, split.classes, **parts)
    final = {part: ensemble.predict(parts[part].probabilities)["chi2"] for part in rows}

    saved = [read_json(run.network(unit.name).result).get("variants", []) for unit in units]
    variants = [variant for variant in saved[0] if all(variant in own for own in saved)]
    metrics["without"] = {
        part: gains_over(
            {variant: np.tensordot(ensemble.weights, members.read(part, variant), 1) for variant in variants},
            final[part],
            parts[part].labels,
            rows[part],
        )
        for part in rows
    }
    metrics["segmenter"] = None
    if config.segment.enabled:
        segmenter = LesionSegmenter.of(config)
        dice = read_by_image(run.network(segmenter.name).predictions, "dice")
        metrics["segmenter"] = {"size": config.segment.size} | {
            part: dice_of(split.part(part, segmenter.fold), dice) for part in rows
        }
    return Outcome(dict(zip(members.members, ensemble.weights.tolist(), strict=True)), metrics, rows, final)
