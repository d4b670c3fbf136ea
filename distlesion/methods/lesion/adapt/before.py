"""Compares the first model with the adapted one, on the same test rows."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from distlesion.core.errors import UserError
from distlesion.data.dataset import digest_of
from distlesion.data.fields import patient_fields
from distlesion.data.manifest import Sample
from distlesion.ensemble.lesions import by_lesion
from distlesion.inference.prediction import Predictor
from distlesion.methods.lesion.adapt.first import FirstModel
from distlesion.methods.lesion.ensembling import Outcome
from distlesion.reporting.paired import paired_difference
from distlesion.runs.folder import read_json, write_json
from distlesion.settings.verbs import InferenceConfig
from distlesion.workflow.command import Command
from distlesion.workflow.method import RunData


def compare_with_first(
    command: Command, first: FirstModel, data: RunData, outcome: Outcome
) -> dict[str, Any]:
    """The section `adapted` of metrics.json. The first model may answer only with the run's classes."""
    classes, rows = data.dataset.split.classes, outcome.rows["test"]
    joined, samples = first.join(classes), {sample.image: sample for sample in data.audit.samples}
    tested = [samples[row.image] for row in outcome.images["test"]]
    before = np.array(_first_answers(command, first, joined, data, tested))
    after = np.array(outcome.predictions.predictions[-len(rows) :])
    labels, groups = np.array([row.label for row in rows]), np.array([row.group for row in rows])

    def compared(among: np.ndarray) -> dict[str, Any]:
        return paired_difference(*(own[among].tolist() for own in (before, after, labels, groups)))

    is_known = np.isin(labels, list(joined))
    return {
        "light": first.light,
        "first": first.source(),
        "all": compared(np.ones(len(rows), bool)),
        "known": compared(is_known) if is_known.any() and not is_known.all() else None,
        "classes": {
            name: {"known": name in joined, "count": int(own.sum())}
            | {"before": int((before[own] == name).sum()), "after": int((after[own] == name).sum())}
            for name in classes
            for own in [labels == name]
        },
    }


def _first_answers(
    command: Command, first: FirstModel, joined: dict[str, str], data: RunData, tested: list[Sample]
) -> list[str]:
    """Its class for each test row. They are saved, so that new report settings need no prediction."""
    known = {old: name for name, old in joined.items()}
    fields = list(patient_fields(tested, first.model.fields, []).values())
    lesions = [data.lesions.get(sample.image, sample.image) for sample in tested]
    pictures = [data.dataset.sources[sample.image].file.digest for sample in tested]
    key = digest_of([first.digest, first.model.networks, known, fields, lesions, pictures])
    path = command.run.first_answers
    with suppress(FileNotFoundError, KeyError, UserError):  # then they are made again
        return read_json(path)[key]
    found = Predictor(first.folder, InferenceConfig(command.config.compute.device), first.model).predict(
        [sample.path for sample in tested],
        fields,
        partial(command.display.progress, "Predicting with the first model"),
    )
    found = by_lesion(found, lesions)
    best = np.where(np.isin(found.classes, list(known)), found.probabilities, -1).argmax(1)
    answers = [known.get(found.classes[index], "") for index in best]
    write_json(path, {key: answers})
    return answers
