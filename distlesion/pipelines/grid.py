"""Backbones x heads, ensembled by Chi2 weights: audit, split, segment, train, compare, combine, report."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from distlesion.data.reader import read_manifest
from distlesion.errors import UserError
from distlesion.inference.model import SavedModel
from distlesion.pipelines.ensembling import ensemble_units
from distlesion.pipelines.explaining import explain_run
from distlesion.pipelines.intake import audit_and_split, preview
from distlesion.pipelines.lesions import cut_to_lesions, gather_corpus
from distlesion.pipelines.results import save_results
from distlesion.pipelines.stages import Result, Stages
from distlesion.pipelines.study import Study
from distlesion.runs.folder import RunFolder, read_json
from distlesion.runs.resume import saved_config
from distlesion.schema import Config, ReferConfig, ReportConfig
from distlesion.training.units import Unit, all_units, list_units


def train_grid(
    config: Config, recipe: str, data: Sequence[str | Path], out: str | Path, dry_run: bool
) -> Result:
    stages = Stages(config, out, all_units, dry_run)
    run, display = stages.run, stages.display
    classifiers = [unit for unit in stages.units if unit.members]
    study = Study(config, classifiers)
    manifest = read_manifest(data, config.data)
    with stages:
        if dry_run:
            corpus = gather_corpus(*preview(manifest, config, run, display), config, display, dry_run)
            return Result(run.path, stages.plan(corpus).describe() + study.describe(corpus.split))

        stages.fetch_weights(stages.units)
        audit, split = audit_and_split(manifest, config, run, display)
        plan = stages.plan(gather_corpus(audit, split, config, display))
        described = plan.describe() + (shallow := study.describe(split))
        if not plan.pending and _is_complete(run, study, classifiers):
            display.say("Every member has finished; there is nothing left to train.")
            stages.publish(metrics := read_json(run.metrics))
            return Result(run.path, described, metrics)
        stages.begin(plan, audit.synthetic)
        if shallow:
            display.say(shallow.lstrip())

        corpus = cut_to_lesions(stages, plan.corpus)
        if trained := stages.train(classifiers, corpus):
            compared = study.run(stages, trained, corpus)
            outcome = stages.chores.call(ensemble_units, trained, split, run)
            heat = explain_run(stages, trained, corpus, audit, outcome)
            metrics = save_results(
                run, config, trained, split, audit, outcome, stages.facts(recipe), compared, heat, data=data
            )
            stages.publish(metrics)
        stages.raise_failures(has_model=bool(trained))
    return Result(run.path, described, metrics)


def _is_complete(run: RunFolder, study: Study, units: Sequence[Unit]) -> bool:
    """Whether the run's results are whole, and those of exactly these units."""
    try:
        SavedModel.load(run)
        metrics, saved = read_json(run.metrics), saved_config(run)
        networks = set(metrics["run"]["networks"])
    except (KeyError, OSError, UserError):
        return False
    same_units = networks == {unit.name for unit in units} == {u.name for u in list_units(saved)}
    # Not config.yaml, which a killed command may have changed while the old threshold and pictures stayed.
    refer = metrics.get("trust", {}).get("settings", asdict(ReferConfig()))
    same_units &= refer == asdict(units[0].config.refer)
    same_units &= metrics["run"].get("report", asdict(ReportConfig())) == asdict(units[0].config.report)
    same_units &= "error" not in metrics.get("heat", {})
    return same_units and study.is_complete(metrics) and run.report.is_file() and run.predictions.is_file()
