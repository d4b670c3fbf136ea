"""Scores and saves an OCT model, and adds this method's own figures and pages to the shared ones."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np

from distlesion.data.splits import PARTS
from distlesion.data.titles import Titles
from distlesion.methods.oct.classifier import CrossValidation
from distlesion.methods.oct.measuring import FeatureTable, agreement
from distlesion.methods.oct.model import OctModel
from distlesion.methods.oct.pages import SingleScans, render_report
from distlesion.methods.oct.preparing import OctData
from distlesion.methods.oct.saving import save_model
from distlesion.methods.oct.scoring import summarise
from distlesion.methods.oct.settings import OctRecipe
from distlesion.workflow.command import Command
from distlesion.workflow.method import Metrics
from distlesion.workflow.results import run_facts, save_run


def save_results(
    command: Command[OctRecipe],
    data: OctData,
    features: FeatureTable,
    model: OctModel,
    folds: list[CrossValidation],
) -> Metrics:
    """Returns the content of metrics.json."""
    config, split = command.config, data.dataset.split
    parts = {part: rows for part in PARTS if (rows := split.part(part))}
    facts = run_facts(command, data, command.specs, parts) | {"start": config.oct.start}
    metrics = _metrics(model, folds, features) | {"run": facts}
    save_model(model, command.run)

    # The booster was also fitted to the validation rows, so those get their out-of-fold probabilities.
    test, (out_of_fold, validation) = split.part("test"), folds[0].validation()
    rows = test + validation.rows
    predictions = model.predict([row.image for row in rows], features.of(rows))
    probabilities = np.concatenate([predictions.probabilities[: len(test)], out_of_fold])
    scans = SingleScans(
        model, data.extractor, data.scan_data, features, config.report.images, Titles(config.titles)
    )
    return save_run(
        command,
        data,
        metrics,
        {"test": test, "validation": validation.rows},
        replace(predictions, probabilities=probabilities),
        partial(render_report, model, features.labelled, data.audit),
        scans.examples(),
        scans.mistakes,
        thumbnails=False,
    )


def _metrics(model: OctModel, folds: list[CrossValidation], features: FeatureTable) -> Metrics:
    test, oct = features.labelled.part("test"), model.config.oct
    parts = np.array(["validation" if row.fold else row.split for row in features.rows])
    return summarise(model.booster, folds[0], test) | {
        "versus_normal": {
            name: summarise(booster, own, test)
            for (name, booster), own in zip(model.versus.items(), folds[1:], strict=True)
        },
        "segmentation": {
            part: agreement(features.table.filter(parts == part), oct)
            for part in PARTS
            if model.working_pitch and part in parts
        },
        "statistics": features.labelled.statistics(),
        "units": oct.units,
        "trust": asdict(model.trust) | {"settings": asdict(model.config.refer)},
        "synthetic": model.synthetic,
        "classes": model.classes,
    }
