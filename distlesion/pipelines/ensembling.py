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


def ensemble_units(units: Sequence[Unit], split: Split, run: RunFolder) -> Outcome:
    """Under k-fold, a member is its folds' mean on test rows, and elsewhere the fold that left it out."""
    folds: dict[Member, list[Unit]] = defaultdict(list)
    for unit in units:
        for member in unit.members:
            folds[member].append(unit)
    held_out = {fold: split.part("validation", fold) for fold in split.folds}
    rows = {"validation": [row for part in held_out.values() for row in part], "test": split.part("test")}

    def read(member: Member, unit: Unit, rows: list[SplitRow], variant: str) -> np.ndarray:
        images = [row.image for row in rows]
        return read_predictions(run.network(unit.name).predictions, images, member.head, variant)

    def members(part: str, variant: str = "") -> np.ndarray:
        if part == "test":
            return np.stack([np.mean([read(m, u, rows[part], variant) for u in folds[m]], 0) for m in folds])
        return np.stack(
            [np.concatenate([read(m, u, held_out[u.fold], variant) for u in folds[m]]) for m in folds]
        )

    parts = {part: Rows(members(part), split.labels(rows[part])) for part in rows}
    config, fitting = units[0].config, parts["validation"]
    ensemble = fit_ensemble(
        list(folds), fitting.probabilities, fitting.labels, config.ensemble.statistic, config.seed
    )
    metrics = summarise(ensemble, split.classes, **parts)
    final = {part: ensemble.predict(parts[part].probabilities)["chi2"] for part in rows}

    saved = [read_json(run.network(unit.name).result).get("variants", []) for unit in units]
    variants = [variant for variant in saved[0] if all(variant in own for own in saved)]
    metrics["without"] = {
        part: gains_over(
            {variant: np.tensordot(ensemble.weights, members(part, variant), 1) for variant in variants},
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
    return Outcome(dict(zip(folds, ensemble.weights.tolist(), strict=True)), metrics, rows, final)
