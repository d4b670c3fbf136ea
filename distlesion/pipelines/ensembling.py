"""From the members' saved predictions to weights and scores. Nothing is trained here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlesion.data.splits import Split, SplitRow
from distlesion.ensemble.combine import fit_ensemble
from distlesion.ensemble.members import Member
from distlesion.reporting.summary import Rows, summarise
from distlesion.runs.folder import RunFolder
from distlesion.runs.predictions import read_predictions
from distlesion.training.units import Unit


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

    def read(member: Member, unit: Unit, rows: list[SplitRow]) -> np.ndarray:
        return read_predictions(run.network(unit.name).predictions, [row.image for row in rows], member.head)

    validation = np.stack(
        [np.concatenate([read(m, unit, held_out[unit.fold]) for unit in folds[m]]) for m in folds]
    )
    test = np.stack([np.mean([read(m, unit, rows["test"]) for unit in folds[m]], axis=0) for m in folds])

    config, labels = units[0].config, split.labels(rows["validation"])
    ensemble = fit_ensemble(list(folds), validation, labels, config.ensemble.statistic, config.seed)
    metrics = summarise(
        ensemble, split.classes, Rows(validation, labels), Rows(test, split.labels(rows["test"]))
    )
    final = {"validation": ensemble.predict(validation)["chi2"], "test": ensemble.predict(test)["chi2"]}
    return Outcome(dict(zip(folds, ensemble.weights.tolist(), strict=True)), metrics, rows, final)
