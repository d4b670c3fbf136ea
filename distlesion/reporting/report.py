"""report.html: one page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distlesion.config import to_yaml
from distlesion.reporting import wording
from distlesion.reporting.assessment import page_values
from distlesion.reporting.charts import learning_charts
from distlesion.reporting.deviations import find_deviations
from distlesion.reporting.duplicates import duplicate_sets
from distlesion.reporting.methods import describe_methods
from distlesion.reporting.pages import render_page
from distlesion.reporting.scored import Scored
from distlesion.schema import Config
from distlesion.training.units import Unit


def render_report(
    metrics: dict[str, Any],
    test: Scored,
    config: Config,
    units: Sequence[Unit],
    results: Mapping[str, Any],
    audit: dict[str, Any],
    image_paths: dict[str, Path],
    heat: Any = None,
) -> str:
    """The page for the content of metrics.json.

    `results` has each unit's result.json, and `heat` is the Grad-CAM section. Duplicates are pictured only if
    `image_paths` has their ids.
    """
    values = page_values(test, metrics["test"], config.report)
    duplicates = duplicate_sets(audit, image_paths if config.report.images else {})
    pictures = [own["picture"] for own in values["mistakes"]]
    pictures += [picture.uri for found in duplicates for picture in found.pictures]
    leads = {name: own["test"]["chi2_lead"] for name, own in metrics["combiners"].items()}
    return render_page(
        "report.html",
        metrics | values,
        staged=metrics.get("segmenter") or metrics.get("without", {}).get("test"),
        study=metrics.get("study"),
        heat=heat,
        endings=sorted({name.rpartition("/")[2] for name in metrics["members"]}),
        leads=leads,
        rivals=wording.RIVALS,
        chi2_verdict=wording.chi2_verdict(leads),
        fitted_on="Out-of-fold" if metrics["run"]["protocol"] == "kfold" else "Validation",
        target=config.refer.sensitivity,
        learning=learning_charts({name: result["history"] for name, result in results.items()}),
        networks=len(results),
        methods=describe_methods(config, units, results, metrics),
        deviations=find_deviations(config, units, metrics),
        audit=audit,
        duplicates=duplicates,
        shows_patients=(any(pictures) or bool(heat and heat.pictured)) and not metrics["synthetic"],
        config_yaml=to_yaml(config),
    )
