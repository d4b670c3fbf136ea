"""Saves a finished run's model, and adds this method's own figures, tables and pages to the shared ones."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from distlesion.auditing.audit import Audit
from distlesion.data.splits import PARTS
from distlesion.data.titles import Titles
from distlesion.methods.lesion.ensembling import Outcome
from distlesion.methods.lesion.heat_section import HeatSection
from distlesion.methods.lesion.report import TEMPLATES, render_report
from distlesion.methods.lesion.saving import saved_model
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.methods.lesion.tables import write_method_tables
from distlesion.reporting.pages import render_page
from distlesion.workflow.command import Command
from distlesion.workflow.method import Metrics, RunData
from distlesion.workflow.results import run_facts, save_run


def save_results(
    command: Command[LesionConfig],
    data: RunData,
    specs: Sequence[ClassifierSpec],
    outcome: Outcome,
    study: Metrics | None,
    heat: HeatSection | None,
) -> Metrics:
    """Returns the content of metrics.json."""
    run, config, audit, split = command.run, command.config, data.audit, data.dataset.split
    facts = run_facts(command, data, specs, {part: split.part(part) for part in PARTS} | outcome.images)
    facts |= {
        "share_trunk": any(len(spec.members) > 1 for spec in specs),
        "pretrained": config.grid.pretrained,
        "statistic": config.ensemble.statistic,
        "report": asdict(config.report),
        "notes": facts["notes"] + _notes(specs, audit),
    }
    metrics = outcome.metrics | {"synthetic": audit.synthetic, "classes": split.classes, "run": facts}
    for name, own in outcome.metrics["members"].items():
        if own["failed"]:
            command.display.say(
                f"{name} failed: its validation balanced accuracy of "
                f"{own['validation']['balanced_accuracy']:.3f} is near chance, so the ensemble leaves it "
                "out. A lower train.lr or more epochs may help it."
            )
    maps = ""
    if heat:
        metrics["heat"] = heat.metrics
        if "error" in heat.metrics:
            facts["incomplete"] = True  # so that repeating the command tries the heat maps again
        if heat.classes or "error" in heat.metrics:
            maps = render_page("cases_heat.html", package=TEMPLATES, heat=heat, titles=Titles(config.titles))
    if study:
        metrics["study"] = study

    # Networks that have learned nothing since are as synthetic as the first model's.
    synthetic = audit.synthetic or (config.adapt.light and outcome.metrics["adapted"]["first"]["synthetic"])
    saved_model(run, specs, outcome.weights, split, synthetic, outcome.predictions.trust).save(run)
    write_method_tables(run, metrics)
    results = {spec.name: run.network(spec.name).read_result() for spec in specs}
    report = partial(render_report, config, specs, results)
    return save_run(
        command,
        data,
        metrics,
        outcome.rows,
        outcome.predictions,
        report,
        maps,
        heat.illustrate if heat else None,
    )


def _notes(specs: Sequence[ClassifierSpec], audit: Audit) -> list[str]:
    notes = []
    if audit.leaks:
        notes.append("The supplied split leaks and was kept as it is, so these scores are too high.")
    if (workers := max(spec.config.train.workers for spec in specs)) > 1:
        notes.append(
            f"Batches were divided among {workers} workers (DDP), each with its own batch-norm statistics."
        )
    return notes
