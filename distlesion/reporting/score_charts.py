"""The charts of a model's scores on test rows. Each has the rows of its CSV table."""

from distlesion.data.titles import Titles
from distlesion.reporting.charts import (
    Estimate,
    Ranking,
    calibration_chart,
    confusion_chart,
    interval_chart,
    roc_chart,
)
from distlesion.reporting.figures import Chart
from distlesion.reporting.scored import Scored
from distlesion.reporting.tables import Row, ends, scalars, with_ends
from distlesion.reporting.wording import sentence


def score_charts(scored: Scored, test: Row, titles: Titles) -> dict[str, Chart | None]:
    """`test` is from `assess`."""
    found = scored.predictions
    rankings = [
        Ranking(titles.label(name), found.probabilities[:, index], scored.labels == index, {"class": name})
        for index, name in enumerate(found.classes)
    ]
    return {
        "classes": _recalls(test["per_class"], titles),
        "confusion": confusion_chart(test["confusion"], found.classes, titles),
        "roc": roc_chart("roc", "ROC curves of each class against the rest. Dashes mark chance.", rankings),
        "calibration": test["calibration"] and calibration_chart(test["calibration"]),
        "subgroups": _subgroups(test, titles),
    }


def _recalls(classes: Row, titles: Titles) -> Chart:
    return interval_chart(
        "classes",
        "Recall of each class, with its 95% interval.",
        [titles.label(name) for name in classes],
        {"Recall": [Estimate(own["interval"]) for own in classes.values()]},
        [{"class": name} | scalars(own) | ends("recall", own["interval"]) for name, own in classes.items()],
    )


def _subgroups(test: Row, titles: Titles) -> Chart | None:
    each = {
        (field, value): own for field, values in test["subgroups"].items() for value, own in values.items()
    }
    if not each:
        return None

    def score(own: Row) -> Estimate:
        key = "balanced_accuracy" if own["balanced_accuracy"] else "accuracy"
        return Estimate(own[key], own["whole_set"], key in own["below"])

    panels = {"Recall" if test["scope"]["unscored"] else "Balanced accuracy": list(map(score, each.values()))}
    referral, watched = test["referral"] or {}, test["watched"]["classes"] if test["watched"] else []
    disease = titles.name(watched[0]) if len(watched) == 1 else "Cases"
    for key, title, whole in (
        ("referred", f"{disease} referred", referral.get("sensitivity")),
        ("others_referred", "Other cases referred", referral.get("others_sensitivity")),
    ):
        if whole:
            panels[title] = [
                Estimate(own["accuracy"] and own[key], whole["value"], key in own["below"])
                for own in each.values()
            ]
    caption = (
        "Subgroups, with 95% intervals. A tick marks the whole set's figure, and a triangle a flag. "
        "A gap means too few groups, or no cases."
    )
    labels = [f"{sentence(field)}: {value}" for field, value in each]
    rows = [{"field": field, "value": value} | _subgroup(own) for (field, value), own in each.items()]
    return interval_chart("subgroups", caption, labels, panels, rows)


def _subgroup(own: Row) -> Row:
    row = {"images": own["images"], "groups": own["groups"], "classes": len(own["counts"])}
    row |= with_ends(own, "balanced_accuracy") | {"whole_set": own["whole_set"]} | with_ends(own, "accuracy")
    row["watched_images"] = own["sensitivity"]["images"] if own["sensitivity"] else 0
    return (
        row | with_ends(own, "sensitivity", "referred", "others_referred") | {"below": " ".join(own["below"])}
    )
