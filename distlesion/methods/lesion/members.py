"""The members' saved predictions, gathered from their networks' files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distlesion.data.splits import Split
from distlesion.ensemble.lesions import Lesions
from distlesion.ensemble.members import Member
from distlesion.ensemble.trust import Trust
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.reporting.metrics import measure
from distlesion.reporting.trust import measure_trust
from distlesion.runs.folder import RunFolder
from distlesion.runs.lesions import read_lesions
from distlesion.runs.predictions import probabilities_of, read_rows, unfamiliarity_of

Answers = tuple[np.ndarray, np.ndarray | None]  # an ensemble's probabilities and its unfamiliarity


def networks_by_member(specs: Sequence[ClassifierSpec]) -> dict[Member, list[ClassifierSpec]]:
    """A member has one network for each fold."""
    networks = defaultdict(list)
    for spec in specs:
        for member in spec.members:
            networks[member].append(spec)
    return networks


class MemberPredictions:
    """Under k-fold, a test row gets the mean of the folds, and any other row the fold that left it out.

    Under data.per=lesion, a row is a lesion, and `rows` has its first image.
    """

    def __init__(self, specs: Sequence[ClassifierSpec], split: Split, run: RunFolder) -> None:
        self._run, self._folds, self._classes = run, networks_by_member(specs), split.classes
        self._tables: dict[tuple[str, str], pa.Table] = {}  # by network and part
        self._held_out = {fold: split.part("validation", fold) for fold in split.folds}
        results = [run.network(spec.name).read_result() for spec in specs]
        self._has_unfamiliarity = all(own.get("familiarity") for own in results)
        saved = [own.get("variants", []) for own in results]
        self.variants = [variant for variant in saved[0] if all(variant in own for own in saved)]
        self.members = list(self._folds)
        validation = [row for rows in self._held_out.values() for row in rows]
        self.images = {"validation": validation, "test": split.part("test")}
        self.per = specs[0].config.data.per
        ids = {part: [row.image for row in rows] for part, rows in self.images.items()}
        self.lesions = {
            part: Lesions(read_lesions(run, own) if self.per == "lesion" else own)
            for part, own in ids.items()
        }
        self.rows = {part: self.lesions[part].firsts(rows) for part, rows in self.images.items()}
        self.labels = {part: split.labels(rows) for part, rows in self.rows.items()}
        self.groups = {part: [row.group for row in rows] for part, rows in self.rows.items()}

    def read(self, part: str, variant: str = "") -> np.ndarray:
        """The probabilities, as (members, rows, classes)."""
        return self.lesions[part].mean(self._gather(part, partial(probabilities_of, variant=variant)))

    def combine(self, weights: np.ndarray, part: str, variant: str = "") -> Answers:
        mean = np.tensordot(weights, self.read(part, variant), 1)
        if not self._has_unfamiliarity:
            return mean, None
        scores = weights @ self._gather(part, lambda table, _head: unfamiliarity_of(table))
        return mean, self.lesions[part].worst(scores)

    def score(self, answers: Answers, trust: Trust, part: str) -> dict[str, Any]:
        final, labels = trust.calibrate(answers[0]), self.labels[part]
        referral = measure_trust(trust, final, labels, self._classes, answers[1], self.groups[part])
        return measure(final, labels, self._classes) | referral | {"per": self.per}

    def _gather(self, part: str, read: Callable[[pa.Table, str], np.ndarray]) -> np.ndarray:
        def of(member: Member, spec: ClassifierSpec) -> np.ndarray:
            if (key := (spec.name, part)) not in self._tables:
                rows = self.images[part] if part == "test" else self._held_out[spec.fold]
                path = self._run.network(spec.name).predictions
                self._tables[key] = read_rows(path, [row.image for row in rows])
            return read(self._tables[key], member.head)

        folds = ([of(member, spec) for spec in specs] for member, specs in self._folds.items())
        return np.stack([np.mean(own, 0) if part == "test" else np.concatenate(own) for own in folds])
