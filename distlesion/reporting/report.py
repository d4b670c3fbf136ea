"""report.html: one page that needs no other file, no script and no network."""

from pathlib import Path
from typing import Any

import numpy as np

from distlesion.reporting import wording
from distlesion.reporting.charts import learning_charts, roc_charts
from distlesion.reporting.duplicates import duplicate_sets
from distlesion.reporting.pages import render_page


def render_report(
    metrics: dict[str, Any],
    test_probabilities: np.ndarray,
    test_labels: np.ndarray,
    curves: dict[str, list[dict[str, Any]]],
    config_yaml: str,
    audit: dict[str, Any],
    image_paths: dict[str, Path],
) -> str:
    """The page for the content of metrics.json and the final model's (rows, classes) test probabilities.

    `curves` holds each network's epochs. Duplicates are pictured only if `image_paths` has their ids.
    """
    test = metrics["test"]
    counts = [own["count"] for own in test["per_class"].values() if own["count"]]
    one_image = 1 / (min(counts) * len(counts))
    leads = {
        name: test["balanced_accuracy"] - own["test"]["balanced_accuracy"]
        for name, own in metrics["combiners"].items()
    }
    duplicates = duplicate_sets(audit, image_paths)
    return render_page(
        "report.html",
        metrics,
        beats_chance=test["balanced_accuracy"] > 1 / len(counts) + wording.TIE,
        one_image=one_image,
        staged=metrics.get("segmenter") or metrics.get("without", {}).get("test"),
        study=metrics.get("study"),
        endings=sorted({name.rpartition("/")[2] for name in metrics["members"]}),
        leads=leads,
        beaten_by=sum(lead < -wording.TIE for lead in leads.values()),
        chi2_verdict=wording.chi2_verdict(leads, one_image),
        fitted_on="Out-of-fold" if metrics["run"]["protocol"] == "kfold" else "Validation",
        roc=roc_charts(test_probabilities, test_labels, metrics["classes"]),
        learning=learning_charts(curves),
        networks=len(curves),
        audit=audit,
        duplicates=duplicates,
        pictured=any(picture.uri for found in duplicates for picture in found.pictures),
        config_yaml=config_yaml,
    )
