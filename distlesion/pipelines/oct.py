"""The OCT method: a U-Net draws structures, XGBoost classifies their measurements, SHAP explains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

import distlesion
from distlesion.data.corpus import digest_of
from distlesion.data.splits import PARTS
from distlesion.errors import UserError
from distlesion.files import write_text
from distlesion.inference.table import Predictions
from distlesion.oct.classifier import CrossValidation, Fit, Measured
from distlesion.oct.explain import describe_classes
from distlesion.oct.measuring import agreement, feature_array
from distlesion.oct.model import OctModel
from distlesion.oct.pages import examples_of, render_run
from distlesion.oct.scoring import held_out, summarise
from distlesion.oct.units import list_segmenters
from distlesion.pipelines.facts import split_facts
from distlesion.pipelines.oct_measuring import OctData, measure_data, open_data, settle
from distlesion.pipelines.stages import Result, Stages
from distlesion.reporting.assessment import assess
from distlesion.reporting.scored import Scored
from distlesion.reporting.tables import write_report_tables
from distlesion.runs.folder import read_json, write_json
from distlesion.runs.sketches import save_sketches
from distlesion.schema import Config


def train_oct(
    config: Config, recipe: str, data: Sequence[str | Path], out: str | Path, dry_run: bool
) -> Result:
    with Stages(settle(config, data), out, list_segmenters, dry_run) as stages:
        run, opened = stages.run, open_data(stages, data)
        if dry_run:
            return Result(run.path, opened.plan.describe())
        key = digest_of([opened.key, stages.config.oct, config.seed, config.report])
        if not opened.plan.pending and _is_complete(stages, key):
            stages.display.say("This run has finished; there is nothing left to train.")
            stages.publish(metrics := read_json(run.metrics))
            return Result(run.path, opened.plan.describe(), metrics)

        table = measure_data(stages, opened)
        measured = _labelled(table, opened)
        known = measured.part("train", "validation")
        stages.display.say("Fitting the classifier ...")
        conditions = [name for name in known.classes if opened.normal and name != opened.normal]
        problems = [known, *(known.among([str(opened.normal), name]) for name in conditions)]
        folds = [CrossValidation(problem, config).boost() for problem in problems]
        boosters = _fit([own.fit for own in folds], config)
        model = OctModel(
            stages.config,
            known.classes,
            opened.normal,
            opened.intake.audit.synthetic,
            opened.meter.working,
            describe_classes(known),
            boosters[0],
            dict(zip(conditions, boosters[1:], strict=True)),
        )
        metrics = _metrics(model, folds, measured, table)
        metrics["run"] = _facts(stages, opened, recipe) | {"key": key}
        _save(stages, opened, model, measured, folds[0], metrics)
        stages.publish(metrics)
    return Result(run.path, opened.plan.describe(), metrics)


def _labelled(table: pa.Table, opened: OctData) -> Measured:
    oct = opened.meter.config.oct
    return Measured(opened.split.rows, opened.split.classes, list(oct.features), feature_array(table, oct))


def _fit(fits: Sequence[Fit], config: Config) -> list[xgboost.Booster]:
    if not config.compute.ray:
        return [xgboost.train(fit.parameters, fit.measured.matrix(), fit.rounds) for fit in fits]
    from distlesion.cluster.boosting import fit_boosters

    return fit_boosters(fits, config.oct.boost.actors)


def _metrics(
    model: OctModel, folds: list[CrossValidation], measured: Measured, table: pa.Table
) -> dict[str, Any]:
    test, oct = measured.part("test"), model.config.oct
    versus = {
        name: summarise(own, fold, test)
        for (name, own), fold in zip(model.versus.items(), folds[1:], strict=True)
    }
    parts = np.array(["validation" if row.fold else row.split for row in measured.rows])
    return summarise(model.booster, folds[0], test) | {
        "versus_normal": versus,
        "segmentation": {
            part: agreement(table.filter(parts == part), oct)
            for part in PARTS
            if model.working and part in parts
        },
        "statistics": describe_classes(measured),
        "units": {name: oct.unit_of(name) for name in oct.features},
        "synthetic": model.synthetic,
        "classes": model.classes,
    }


def _facts(stages: Stages, opened: OctData, recipe: str) -> dict[str, Any]:
    split, audit, protocol = opened.split, opened.intake.audit, stages.config.split.protocol
    parts = {part: rows for part in PARTS if (rows := split.part(part))}
    return stages.facts(recipe) | {
        **split_facts(split, audit, protocol, parts),
        "start": stages.config.oct.start,
        "version": distlesion.__version__,
        "networks": {
            unit.name: read_json(stages.run.network(unit.name).result)["tuning"] for unit in stages.units
        },
    }


def _save(
    stages: Stages,
    opened: OctData,
    model: OctModel,
    measured: Measured,
    folds: CrossValidation,
    metrics: dict[str, Any],
) -> None:
    run, test, (held, validation) = stages.run, measured.part("test"), held_out(folds)
    run.metrics.unlink(missing_ok=True)
    model.save(run)
    rows, found = test.rows + validation.rows, np.concatenate([model.probabilities(test.values), held])
    Predictions([row.image for row in rows], model.classes, found, [None] * len(rows)).write(
        run.predictions,
        model.synthetic,
        label=[row.label for row in rows],
        split=["test" if row.split == "test" else "validation" for row in rows],
    )
    curves = {unit.name: read_json(run.network(unit.name).result)["history"] for unit in stages.units}
    samples, found = {sample.image: sample for sample in opened.intake.audit.samples}, found[: len(test.rows)]
    scored = Scored(
        [samples[row.image] for row in test.rows],
        [row.group for row in test.rows],
        Predictions([row.image for row in test.rows], model.classes, found, [None] * len(found)),
    )
    metrics["test"] = assess(scored)
    write_report_tables(run.path, metrics, scored)
    save_sketches(run, opened.split)
    examples = examples_of(model, opened.meter, opened.intake, test, stages.config.report.images)
    page = render_run(model, measured, scored, metrics, examples, curves, opened.intake.audit)
    write_text(run.report, page)
    write_json(run.metrics, metrics)


def _is_complete(stages: Stages, key: str) -> bool:
    run = stages.run
    try:
        OctModel.load(run)
        same = read_json(run.metrics)["run"]["key"] == key
    except (KeyError, OSError, UserError):
        return False
    return same and all(path.is_file() for path in (run.report, run.predictions, run.path / "features.csv"))
