"""`predict` and `evaluate` for an OCT model. Neither starts Ray."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from distlesion.data.images import BadImage
from distlesion.data.manifest import Manifest
from distlesion.data.splits import SplitRow
from distlesion.display import Display
from distlesion.errors import UserError
from distlesion.files import write_text
from distlesion.inference.destination import check_destination, check_page
from distlesion.inference.table import Predictions
from distlesion.oct.cases import Case, explain_case
from distlesion.oct.classifier import Measured
from distlesion.oct.explain import describe_classes
from distlesion.oct.intake import Intake, read_data
from distlesion.oct.measuring import agreement, feature_array, measure_scans, table_of, write_features
from distlesion.oct.model import OctModel
from distlesion.oct.pages import examples_of, render_cases, render_evaluation
from distlesion.oct.plots import overlay
from distlesion.oct.queries import list_queries, pitch_for
from distlesion.oct.scoring import score_booster
from distlesion.oct.tables import holds_features
from distlesion.pipelines.intake import check_files
from distlesion.pipelines.outside import check_folder, join_classes, leave_out_seen
from distlesion.reporting.evaluation import save_evaluation
from distlesion.runs.folder import RunFolder, write_json
from distlesion.schema import EvaluateConfig, PredictConfig

MAX_EXPLAINED = 200  # scans on one page


def predict_scans(
    run: RunFolder, images: Sequence[str | Path], out: Path | None, config: PredictConfig, table: Path | None
) -> Predictions:
    """Beside `out`, a page of the same name explains each scan."""
    model = OctModel.load(run)
    oct, page = model.config.oct, out and _check_outputs(out, config)
    queries, cases = list_queries(images, oct, config, table), list[Case]()
    values, errors = np.full((len(queries), len(oct.features)), np.nan), [query.error for query in queries]
    read = model.meter(run, config.device).start() if any(query.scan for query in queries) else None
    with Display() as display:
        if model.synthetic:
            display.say(
                "This model was trained on synthetic scans: its predictions mean nothing for real skin."
            )
        for n, query in enumerate(queries):
            display.progress("Predicting", n, len(queries))
            shown, picture = page and len(cases) < MAX_EXPLAINED, None
            try:
                if read and query.scan:
                    reading = read(query.scan, None)
                    values[n] = list(reading.features.values())
                    if shown and reading.masks:
                        picture = overlay(reading.pixels, reading.masks, query.scan.pitch, oct)
                elif query.values:
                    values[n] = query.values
                if np.isnan(values[n]).all():
                    raise BadImage(query.error or "has nothing to measure")
            except BadImage as error:
                errors[n] = str(error)
                part = "" if query.image == query.file.stem else f" ({query.image})"  # a page or row
                display.say(f"{query.file}{part}: {error}")
                continue
            cases += [explain_case(model, query.image, values[n], picture)] if shown else []
        found = np.where(
            np.array([bool(error) for error in errors])[:, None], np.nan, model.probabilities(values)
        )
        predictions = Predictions([query.image for query in queries], model.classes, found, errors)
        if out and page:
            columns = {
                name: [None if np.isnan(value) else value for value in own.tolist()]
                for name, own in zip(oct.features, values.T, strict=True)
            }
            predictions.write(out, model.synthetic, file=[str(query.file) for query in queries], **columns)
            write_text(page, render_cases(model, cases, errors.count(None)))
            display.say(f"{page} explains each prediction.")
    return predictions


def _check_outputs(out: Path, config: PredictConfig) -> Path:
    """Returns the page's path. It may replace an earlier page, and no other file."""
    if config.format != "table":
        raise UserError(f"format={config.format} is for dermoscopy; leave it at table for an OCT model.")
    check_destination(out)
    check_page(page := out.with_name(f"{out.name.removesuffix('.csv')}.html"))
    return page


def evaluate_scans(
    run: RunFolder, data: Sequence[str | Path], out: Path, config: EvaluateConfig
) -> dict[str, Any]:
    model = OctModel.load(run)
    check_folder(out)
    oct, settings = model.config.oct, replace(config.data, keep_split=False)
    oct = replace(oct, start="features") if holds_features(data, settings, oct) else oct
    with Display() as display:
        intake = read_data(data, settings, oct, pitch_for(oct, config.oct), display)
        check_files(intake.audit.problems, settings, display)
        samples = join_classes(Manifest(intake.audit.samples), model.classes).samples
        outside = leave_out_seen(
            replace(intake.audit, samples=samples, digests=_digests(intake, run)), run, display
        )
        ids, meter = [sample.image for sample in outside.samples], model.meter(run, config.device)
        if intake.values:
            table = table_of(intake.values, ids, oct)
        else:
            table = measure_scans(meter, [(intake.scans[image].scan, None) for image in ids], map, display)
    rows = [
        SplitRow(s.image, s.label, group, "test", None, "")
        for s, group in zip(outside.samples, outside.groups, strict=True)
    ]
    test = Measured(rows, model.classes, list(oct.features), feature_array(table, oct))
    synthetic = model.synthetic or intake.audit.synthetic
    predictions = Predictions(ids, model.classes, model.probabilities(test.values), [None] * len(ids))
    report = replace(config.report, images=False)  # scans are pictured in explanations.html
    metrics = save_evaluation(out, run, outside, predictions, synthetic, report, data) | {
        "versus_normal": {
            name: {"test": score_booster(booster, test.among([str(model.normal), name]))}
            for name, booster in model.versus.items()
        },
        "segmentation": {"test": agreement(table, oct)} if meter.working and intake.scans else {},
        "statistics": describe_classes(test),
    }
    write_json(out / "metrics.json", metrics)
    labels = [row.label for row in rows]
    write_features(
        out / "features.csv", table, oct, intake.audit.synthetic, label=labels, patient=outside.groups
    )
    examples = examples_of(model, meter, intake, test, config.report.images)
    write_text(out / "explanations.html", render_evaluation(model, metrics, examples))
    return metrics


def _digests(intake: Intake, run: RunFolder) -> list[str]:
    """Without scans to compare, a row is one of the run's if its id and its patient are."""
    found = intake.audit
    if any(checked.scan.page for checked in intake.scans.values()):
        return found.digests
    known = {(row.image, row.group): row.sha256 for row in run.read_split().rows}
    rows = zip(found.samples, found.groups, found.digests, strict=True)
    return [known.get((sample.image, group), digest) for sample, group, digest in rows]
