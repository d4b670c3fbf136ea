"""What `evaluate` writes, for any method: predictions.csv, report.html and metrics.json."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import distlesion
from distlesion.files import write_text
from distlesion.inference.table import Predictions
from distlesion.pipelines.outside import Outside
from distlesion.reporting.charts import roc_charts
from distlesion.reporting.intervals import Bootstrap, interval
from distlesion.reporting.metrics import measure
from distlesion.reporting.pages import render_page
from distlesion.runs.folder import RunFolder, read_json, write_json


def save_evaluation(
    out: Path, run: RunFolder, outside: Outside, predictions: Predictions, synthetic: bool
) -> dict[str, Any]:
    """`predictions` has a row for each of the outside set's samples."""
    samples, classes, probabilities = outside.samples, predictions.classes, predictions.probabilities
    labels = np.array([classes.index(sample.label) for sample in samples])
    draws = Bootstrap(outside.groups).balanced_accuracy(probabilities.argmax(1), labels)
    metrics = {
        "test": measure(probabilities, labels, classes) | {"interval": interval(draws)},
        "classes": classes,
        "synthetic": synthetic,
        "left_out": outside.seen,
        "notes": outside.notes,
    }
    write_json(out / "metrics.json", metrics)  # first, as it marks the folder as ours
    replace(predictions, images=[sample.image for sample in samples]).write(
        out / "predictions.csv", synthetic, label=[sample.label for sample in samples]
    )
    trained = read_json(run.metrics)
    page = render_page(
        "evaluation.html",
        metrics,
        trained=trained,
        validation=trained["validation"],
        members=trained.get("members", []),
        fitted_on="The run's validation",
        roc=roc_charts(probabilities, labels, classes),
        version=distlesion.__version__,
    )
    write_text(out / "report.html", page)
    return metrics
