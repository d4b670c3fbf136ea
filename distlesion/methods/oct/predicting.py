"""`predict` and `shap_values` for an OCT model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.files import write_text
from distlesion.core.words import counted, tally
from distlesion.data.images import BadImage
from distlesion.data.reading.tables import is_table
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.prevalence import class_shares
from distlesion.ensemble.trust import reasons_in
from distlesion.methods.oct.explain import explain_case, shap_explanation
from distlesion.methods.oct.familiarity import ScanFeatures
from distlesion.methods.oct.measuring import MeasuredScan
from distlesion.methods.oct.model import OctModel
from distlesion.methods.oct.pages import render
from distlesion.methods.oct.plots import overlay
from distlesion.methods.oct.queries import Query, list_queries
from distlesion.methods.oct.saving import load_model
from distlesion.methods.oct.settings import OctPredictConfig, check_by_scan
from distlesion.runs.folder import RunFolder
from distlesion.workflow.destination import check_destination, check_page, replacing
from distlesion.workflow.method import Paths
from distlesion.workflow.notes import skipped

if TYPE_CHECKING:
    import shap

MAX_EXPLAINED = 200  # the most scans that the page explains


def predict_scans(
    run: RunFolder, images: Paths, out: Path | None, config: OctPredictConfig, table: Path | None
) -> Predictions:
    """Writes the predictions to `out`, and beside it an HTML page that explains each scan."""
    model = load_model(run)
    oct, page = model.config.oct, _check_outputs(out, config, model) if out else None
    check_by_scan(config.data.per)
    shares = class_shares(config.prevalence, model.classes, model.trust, run.read_counts())
    passed_over: list[Path] = []
    queries = list_queries(images, oct, config, table, passed_over)
    scans, errors = list[ScanFeatures](), []
    pictures: dict[int, str] = {}  # by row
    with Display() as display:
        for note in skipped((file for file in passed_over if not is_table(file.name)), "scans", [page]):
            display.say(note)
        for query, measured, error in _measure(model, run, queries, config, display):
            if page and query.scan and measured.masks and not error and len(pictures) < MAX_EXPLAINED:
                pictures[len(scans)] = overlay(measured.pixels, measured.masks, query.scan.pitch, oct)
            scans.append(measured.features)
            errors.append(error)
        predictions = model.predict([query.image for query in queries], scans, errors).reweighted(shares)
        _say_referrals(predictions, display)
        if out and page:
            columns = {
                name: [None if np.isnan(own.values[n]) else own.values[n] for own in scans]
                for n, name in enumerate(oct.features)
            }
            with replacing(out, model.config.columns):
                predictions.write(out, model.synthetic, file=[str(own.file) for own in queries], **columns)
            rows = [n for n, error in enumerate(predictions.errors) if not error]
            cases = [
                explain_case(model, queries[n].image, scans[n], pictures.get(n)) for n in rows[:MAX_EXPLAINED]
            ]
            values = {"cases": cases, "count": len(rows), "titles": run.read_titles()}
            write_text(page, render("oct_predictions.html", model, values))
            display.say(f"{page} explains each prediction.")
    return predictions


def explain_scans(
    run: RunFolder, images: Paths, config: OctPredictConfig, table: Path | None
) -> "shap.Explanation":
    """The scans' SHAP values. A scan that cannot be measured is refused, as NaN breaks shap's plots."""
    model, scans = load_model(run), []
    queries = list_queries(images, model.config.oct, config, table)
    ids = [query.image for query in queries]
    with Display() as display:
        for query, measured, error in _measure(model, run, queries, config, display):
            if error:
                raise UserError(f"{query.place} cannot be explained ({error}); leave it out.")
            scans.append(measured.features)
        _say_referrals(model.predict(ids, scans), display)
    values = np.array([own.values for own in scans], float)
    return shap_explanation(model.booster, values, ids, model.config.columns, model.classes)


def _measure(
    model: OctModel, run: RunFolder, queries: Sequence[Query], config: OctPredictConfig, display: Display
) -> Iterator[tuple[Query, MeasuredScan, str | None]]:
    """Yields each query with its measurements and its error. After an error, every feature is NaN."""
    measure = model.extractor(run, config.device).load() if any(query.scan for query in queries) else None
    if model.synthetic:
        display.say("This model was trained on synthetic scans: its predictions mean nothing for real skin.")
    if measure and model.working_pitch and not model.texture:
        display.say("This model is too old to tell a scan from another picture; train it again to add that.")
    for n, query in enumerate(queries):
        display.progress("Predicting", n, len(queries))
        values = query.values or [np.nan] * len(model.config.oct.features)
        measured, error = MeasuredScan(None, {}, {}, ScanFeatures(values)), query.error
        if measure and query.scan:
            try:
                measured = measure(query.scan, None)
            except BadImage as bad:
                error = str(bad)
        if np.isnan(measured.features.values).all():
            error = error or "has nothing to measure"
            display.say(f"{query.place}: {error}")
        yield query, measured, error


def _say_referrals(predictions: Predictions, display: Display) -> None:
    if referred := list(filter(None, map(reasons_in, predictions.referrals or ()))):
        reasons = tally(reason for own in referred for reason in own)
        display.say(f"Referred {len(referred):,} of {counted(len(predictions.images), 'scan')}: {reasons}.")


def _check_outputs(out: Path, config: OctPredictConfig, model: OctModel) -> Path:
    """Checks that `out` and the page beside it may be replaced, and returns the page's path."""
    if config.format != "table":
        raise UserError(f"format={config.format} is for dermoscopy; leave it at table for an OCT model.")
    check_destination(out, model.config.columns)
    check_page(page := out.with_name(f"{out.name.removesuffix('.csv')}.html"))
    return page
