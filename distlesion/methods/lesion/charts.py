"""The charts that only this method has: Chi2 against its rivals, and the study."""

from dataclasses import replace

from distlesion.data.titles import Titles
from distlesion.reporting.charts import Estimate, confusion_chart, interval_chart
from distlesion.reporting.figures import Chart, file_stem
from distlesion.reporting.tables import Row

COMBINERS = {  # each one's title, and how it works
    "chi2": ("Layered Chi2", "the final model"),
    "average": ("Plain averaging", "equal weights in each node"),
    "greedy": ("Greedy selection", "members added by log loss"),
    "best_member": ("Best single member", ""),
    "majority_vote": ("Majority vote", "in each node"),
    "random_weights": ("Random weights", "one draw, dealt out by rank"),
    "single_layer": ("Single-layer Chi2", "all members at once"),
    "no_attention": ("No attention", "layered Chi2 of plain and linear heads"),
}
_MODELS = {
    "basic_cnn": "Basic CNN",
    "proposed_cnn": "Proposed CNN",
    "svm": "SVM",
    "forest": "Random forest",
    "hybrid": "Hybrid",
}


def model_title(model: str, condition: str = "") -> str:
    return _MODELS.get(model, model) + (f" ({condition.replace('-', ', ')})" if condition else "")


def leads_chart(leads: Row) -> Chart:
    names = [name for name in COMBINERS if name in leads and name != "chi2"]
    return interval_chart(
        "leads",
        "Chi2's lead over each rival in test balanced accuracy, with its 95% interval.",
        [COMBINERS[name][0] for name in names],
        {"Chi2's lead, points": [Estimate(leads[name]) for name in names]},
        differences=True,
    )


def study_confusion(result: Row, classes: list[str], titles: Titles) -> Chart:
    model, condition = result["model"], result["condition"]
    return replace(
        confusion_chart(result["test"]["confusion"], classes, titles),
        name=file_stem(f"confusion {model} {condition}"),
        caption=f"{model_title(model, condition)}.",
    )


def study_chart(study: Row) -> Chart | None:
    if not (results := [own for own in study["results"] if own["test"]["interval"]]):
        return None
    return interval_chart(
        "study",
        "Each model under each condition, with its 95% interval.",
        [model_title(own["model"], own["condition"]) for own in results],
        {"Test balanced accuracy": [Estimate(own["test"]["interval"]) for own in results]},
    )
