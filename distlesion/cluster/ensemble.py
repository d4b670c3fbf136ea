"""The actor that ends a run: it weighs the members and scores the result."""

from collections.abc import Sequence
from typing import Any

import ray

from distlesion.data.splits import Split
from distlesion.pipelines.ensembling import Outcome, ensemble_units
from distlesion.runs.folder import RunFolder
from distlesion.training.units import Unit


class EnsembleActor:
    def combine(self, units: Sequence[Unit], split: Split, run: RunFolder) -> Outcome:
        return ensemble_units(units, split, run)


def run_ensemble(units: Sequence[Unit], split: Split, run: RunFolder) -> Outcome:
    actor: Any = ray.remote(EnsembleActor).options(num_cpus=0).remote()
    outcome: ray.ObjectRef[Outcome] = actor.combine.remote(units, split, run)
    return ray.get(outcome)
