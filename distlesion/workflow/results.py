"""Saves a finished run of any method: its predictions, tables, two pages and metrics.json."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from distlesion.auditing.audit import Audit
from distlesion.core.files import write_text
from distlesion.core.version import VERSION
from distlesion.data.image_kinds import name_kind
from distlesion.data.origins import name_data
from distlesion.data.splits import SplitRow
from distlesion.data.titles import Titles
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.prevalence import class_shares
from distlesion.reporting.assessment import assess, page_values
from distlesion.reporting.cases import Illustrate, render_cases
from distlesion.reporting.charts import learning_chart
from distlesion.reporting.doubts import Doubt, list_doubts
from distlesion.reporting.files import write_report
from distlesion.reporting.scored import Scored, further_images
from distlesion.reporting.sharing import audit_summary, shareable_yaml
from distlesion.reporting.tables import write_report_tables, write_tables
from distlesion.runs.folder import RunFolder, class_counts, write_json
from distlesion.runs.regrouping import describe_left_out
from distlesion.settings.schema import Config
from distlesion.training.specs import NetworkSpec
from distlesion.workflow.command import Command
from distlesion.workflow.method import Metrics, RunData
from distlesion.workflow.notes import diverged, divided_batches
from distlesion.workflow.sketches import save_sketches

type Parts = Mapping[str, Sequence[SplitRow]]


def run_facts(command: Command, data: RunData, trained: Sequence[NetworkSpec], parts: Parts) -> Metrics:
    """The section `run` of metrics.json. `trained` are the networks that the model consists of."""
    split, protocol = data.dataset.split, command.config.split.protocol
    results = {spec: command.run.network(spec.name).read_result() for spec in command.specs}
    by_name = {spec.name: result for spec, result in results.items()}
    notes = [note for own in results.items() for note in (*diverged(*own), *divided_batches(*own))]
    supplied = any(sample.split for sample in data.audit.samples) and protocol != "kfold"
    counts = {part: Counter(row.label for row in rows) for part, rows in parts.items()}
    return {
        "recipe": command.recipe,
        "data": command.config.report.data_name or name_data(data.audit.samples),
        "devices": str(command.devices),
        "seconds": command.seconds,
        "failed": command.failed,
        "diverged": [spec.name for spec, result in results.items() if diverged(spec, result)],
        "notes": notes + describe_left_out(split),
        "protocol": "supplied" if supplied else protocol,
        "folds": len(split.folds),
        "counts": {part: dict(sorted(own.items())) for part, own in counts.items()},
        "groups": {part: len({row.group for row in rows}) for part, rows in parts.items()},
        "image_kind": command.config.report.image_kind or name_kind(data.audit.samples),
        "titles": command.config.titles,
        "version": VERSION,
        "networks": {spec.name: by_name[spec.name]["tuning"] for spec in trained},
    }


def save_run(
    command: Command,
    data: RunData,
    metrics: Metrics,
    parts: Parts,
    predictions: Predictions,
    render_report: Callable[[dict[str, Any]], str],
    sections: str = "",
    illustrate: Illustrate | None = None,
    thumbnails: bool = True,
) -> Metrics:
    """Scores the test rows, and writes everything except the model. Returns the content of metrics.json.

    `predictions` has the rows of `parts`, in order. `render_report` is given the `report_values`.
    `sections` is the method's own HTML for cases.html, and `illustrate` gives its evidence on each mistake.
    """
    run, config, audit = command.run, command.config, data.audit
    splits = [part for part, rows in parts.items() for _ in rows]
    samples, rows = {sample.image: sample for sample in audit.samples}, parts["test"]
    tested = predictions.take([n for n, part in enumerate(splits) if part == "test"])
    shares = class_shares(config.prevalence, tested.classes, tested.trust, class_counts(metrics["run"]))
    held, groups = [samples[row.image] for row in rows], [row.group for row in rows]
    further = further_images(audit.samples, data.lesions)
    test = Scored(held, groups, tested, data.paths, shares, config.report.threshold, further)
    metrics = metrics | {"test": assess(test)} | ({"columns": config.columns} if config.columns else {})

    labels = [row.label for own in parts.values() for row in own]
    predictions.write(run.predictions, audit.synthetic, label=labels, split=splits)
    save_sketches(run, data.dataset.split)
    write_report_tables(run.path, metrics, test)
    histories = {name: run.network(name).read_result()["history"] for name in metrics["run"]["networks"]}
    write_report(run.report, render_report, report_values(metrics, test, config, histories, audit))
    shown = replace(config.report, images=config.report.images and thumbnails)
    cases = render_cases(
        test,
        shown,
        audit.synthetic,
        audit,
        command.failed,
        sections=sections,
        titles=Titles(config.titles),
        illustrate=illustrate,
        split=data.dataset.split,
        doubts=_save_doubts(run, audit, parts, predictions),
    )
    write_text(run.cases, cases)
    write_json(run.metrics, metrics)
    return metrics


def _save_doubts(run: RunFolder, audit: Audit, parts: Parts, predictions: Predictions) -> list[Doubt]:
    samples = {sample.image: sample for sample in audit.samples}
    rows = [row for own in parts.values() for row in own]
    held_out = Scored([samples[row.image] for row in rows], [row.group for row in rows], predictions)
    doubts = list_doubts(held_out, [part for part, own in parts.items() for _ in own])
    write_tables(run.path / "tables", {"doubts": map(asdict, doubts)}, audit.synthetic)
    return doubts


def report_values(
    metrics: Metrics, test: Scored, config: Config, histories: dict[str, list], audit: Audit
) -> dict[str, Any]:
    """The values that the shared templates need for a run's report, including all of metrics.json."""
    return {
        **metrics,
        **page_values(test, metrics["test"], Titles(config.titles)),
        "fitted_on": "Out-of-fold" if metrics["run"]["protocol"] == "kfold" else "Validation",
        "target": config.refer.sensitivity,
        "learning": learning_chart(histories),
        "audit": audit_summary(audit),
        "config_yaml": shareable_yaml(config),
    }
