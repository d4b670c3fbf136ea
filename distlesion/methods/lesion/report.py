"""report.html: one page to pass on, which needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from typing import Any

from distlesion.core.words import TIE, listed
from distlesion.methods.lesion.charts import COMBINERS, leads_chart, model_title, study_chart, study_confusion
from distlesion.methods.lesion.description import describe_methods
from distlesion.methods.lesion.deviations import find_deviations
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.reporting.pages import render_page

TEMPLATES = "distlesion.methods.lesion"
RIVALS = {"average": "plain averaging", "greedy": "greedy selection", "best_member": "the best single member"}


def render_report(
    config: LesionConfig, specs: Sequence[ClassifierSpec], results: Mapping[str, Any], values: dict[str, Any]
) -> str:
    """`results` has each network's result.json. `values` are from `report_values`."""
    leads = {name: own["test"]["chi2_lead"] for name, own in values["combiners"].items()}
    return render_page(
        "report.html",
        values,
        package=TEMPLATES,
        staged=values.get("segmenter") or values.get("without", {}).get("test"),
        study=values.get("study"),
        adapted=values.get("adapted"),
        heat=values.get("heat"),
        endings=sorted({name.rpartition("/")[2] for name in values["members"]}),
        leads=leads,
        rivals=RIVALS,
        combiner_titles=COMBINERS,
        leads_chart=leads_chart(leads),
        study_chart=study_chart(values["study"]) if values.get("study") else None,
        study_confusion=study_confusion,
        model_title=model_title,
        chi2_verdict=leads["chi2"] and chi2_verdict(leads),
        methods=describe_methods(config, specs, results, values),
        deviations=find_deviations(config, specs, values),
    )


def chi2_verdict(leads: Mapping[str, Mapping[str, float]]) -> str:
    """Says whether Chi2 beat its rivals. A lead counts only if its interval excludes 0."""
    ahead = [title for name, title in RIVALS.items() if leads[name]["low"] > TIE]
    behind = [title for name, title in RIVALS.items() if leads[name]["high"] < -TIE]
    if behind:
        return f"Chi2 did not help: {listed(behind)} did better."
    if not ahead:
        return "Chi2 did not measurably help."
    if level := [title for title in RIVALS.values() if title not in ahead]:
        return f"Chi2 beat {listed(ahead)}, but was not measurably better than {listed(level, 'or')}."
    return f"Chi2 helped: it beat {listed(ahead)}."
