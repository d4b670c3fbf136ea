"""The members' saved predictions, gathered from their networks' files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from distlesion.data.splits import Split
from distlesion.ensemble.members import Member
from distlesion.runs.folder import RunFolder, read_json
from distlesion.runs.predictions import read_by_image, read_predictions
from distlesion.training.units import Unit


class MemberPredictions:
    """Under k-fold, a member is its folds' mean on test rows, and elsewhere the fold that left it out."""

    def __init__(self, units: Sequence[Unit], split: Split, run: RunFolder) -> None:
        self._run, self._folds = run, defaultdict(list)
        for unit in units:
            for member in unit.members:
                self._folds[member].append(unit)
        self._held_out = {fold: split.part("validation", fold) for fold in split.folds}
        self.members = list(self._folds)
        self.results = [read_json(run.network(unit.name).result) for unit in units]
        self.rows = {
            "validation": [row for part in self._held_out.values() for row in part],
            "test": split.part("test"),
        }

    def read(self, part: str, variant: str = "") -> np.ndarray:
        """(members, rows, classes)"""
        return self._gather(part, lambda path, images, head: read_predictions(path, images, head, variant))

    def unfamiliarity(self, part: str) -> np.ndarray | None:
        """(members, rows), unless a network was saved without it."""

        def read(path: Path, images: list[str], _head: str) -> np.ndarray:
            scores = read_by_image(path, "unfamiliarity")
            return np.array([scores[image] for image in images])

        return self._gather(part, read) if all(own.get("familiarity") for own in self.results) else None

    def _gather(self, part: str, read: Callable[[Path, list[str], str], np.ndarray]) -> np.ndarray:
        def of(member: Member, unit: Unit) -> np.ndarray:
            images = [row.image for row in (self.rows[part] if part == "test" else self._held_out[unit.fold])]
            return read(self._run.network(unit.name).predictions, images, member.head)

        folds = ([of(member, unit) for unit in units] for member, units in self._folds.items())
        return np.stack([np.mean(own, 0) if part == "test" else np.concatenate(own) for own in folds])


def weigh(weights: np.ndarray, scores: np.ndarray | None) -> np.ndarray | None:
    return None if scores is None else weights @ scores
