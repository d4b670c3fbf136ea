"""The model card. It is made of counts and scores, and names no image, patient or file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distlesion.data.titles import Titles
from distlesion.ensemble.trust import Trust
from distlesion.inference.parity import TOLERANCE
from distlesion.reporting.markdown import as_list, as_table, as_text
from distlesion.reporting.scope import describe_scope
from distlesion.reporting.sharing import recipe_title
from distlesion.reporting.trust import describe_rule
from distlesion.reporting.wording import decimal
from distlesion.workflow.method import Method

Json = dict[str, Any]
SYNTHETIC = "**It was trained on synthetic pictures. Its predictions and scores mean nothing for real skin.**"
PAPER = "It was scored only on lesions with one image, so its accuracy does not compare with other splits."
LIMITS = """\
- The scores come from one split of one data set. With other clinics, devices, skin types or ages they may
  be much lower: measure that with `distlesion evaluate` before relying on it.
- It always answers with one of its classes, even for a condition that is none of them.
- Scores for a class with few images are uncertain.
- The licences of its training data and of any pretrained weights may limit its use."""


@dataclass(frozen=True)
class ModelText:
    """A method's own words for the card."""

    takes: str  # the kind of image
    paragraphs: list[str]  # on how the model works
    doubts: Sequence[str] = ()  # its further reasons to refer


def render_card(model: Json, metrics: Json, method: Method, titles: Titles | None = None) -> str:
    """`model` and `metrics` are the export's model.json and metrics.json. `titles` replace its own."""
    titles = titles or Titles(metrics["run"].get("titles", {}))
    run, own = metrics["run"], method.describe_export(model, metrics | {"titles": titles})
    trust = Trust(**model.get("trust", {}))
    limits = [LIMITS, PAPER] if run["protocol"] == "paper" else [LIMITS]
    blocks = [
        f"# Model card: {recipe_title(run['recipe'])}",
        "This is research software and not a medical device. Do not use it to diagnose or treat anyone.",
        SYNTHETIC if metrics["synthetic"] else "",
        f"It classifies {own.takes} as {_named(metrics['classes'], titles)}. It was trained with distlesion "
        f"{as_text(run['version'])}.",
        "```sh\ndistlesion predict THIS_FOLDER IMAGES --out predictions.csv\n```",
        "## Model",
        *own.paragraphs,
        f"On generated inputs, its probabilities were within {TOLERANCE} of those of the same networks "
        f"in the run. The largest difference was {metrics['difference']:.1g}.",
        "## Data",
        _first_model(metrics["adapted"]["first"]) if "adapted" in metrics else "",
        *_data(run, metrics["classes"], titles),
        "## Scores",
        *_scores(metrics, trust, titles),
        "## Probabilities and referral",
        *_trust(trust, metrics["classes"], own.doubts, titles),
        "## Limits",
        "\n- ".join([*limits, *map(as_text, run["notes"])]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _named(classes: Sequence[str], titles: Titles) -> str:
    return as_list(list(map(titles.label, classes)))


def _first_model(first: Json) -> str:
    source = as_text(first["data"] or "another data set")
    return (
        f"It began as a `{first['recipe']}` model, made from {first['images']:,} images "
        f"of {source}, and was then adapted to the data below."
    )


def _data(run: Json, classes: Sequence[str], titles: Titles) -> list[str]:
    counts = run["counts"]
    rows = [
        [_named([name], titles), *(f"{own.get(name, 0):,}" for own in counts.values())] for name in classes
    ]
    rows.append(["All images", *(f"{sum(own.values()):,}" for own in counts.values())])
    rows.append(["Groups (lesions or patients)", *(f"{run['groups'][part]:,}" for part in counts)])
    return [
        f"The data was {as_text(run['data'])}." if run.get("data") else "",
        f"The split protocol was `{run['protocol']}`.",
        as_table(["Class", *map(str.title, counts)], rows),
    ]


def _scores(metrics: Json, trust: Trust, titles: Titles) -> list[str]:
    models = {"export": metrics} | ({"run": metrics["source"]} if metrics["pruned"] else {})
    columns = {
        f"{part.title()}, {name}": own[part]
        for part in ("test", "validation")
        for name, own in models.items()
        if own[part]
    }
    scores = list(columns.values())
    rows = [
        ["Balanced accuracy", *(_interval(own["interval"]) for own in scores)],
        ["Accuracy", *(decimal(own["accuracy"]) for own in scores)],
    ]
    for name in metrics["classes"]:
        recalls = (own["per_class"][name]["recall"] for own in scores)
        rows.append([f"Recall of {_named([name], titles)}", *map(decimal, recalls)])
    if any(calibrations := [own.get("calibration") or {} for own in scores]):
        rows.append(["Calibration error", *(decimal(own.get("error")) for own in calibrations)])
    referrals = {
        "sensitivity": f"Referred, of {_named(trust.watched, titles)}",
        "others_sensitivity": f"Referred, of {_named(trust.others, titles)}",
        "specificity": "Not referred, of the other classes",
    }
    for key, title in referrals.items():
        if any(shares := [(own.get("referral") or {}).get(key) for own in scores]):
            rows.append([title, *map(_interval, shares)])
    note = "In brackets are 95% intervals from a bootstrap over groups. Validation rows helped to make "
    note += "the model, so their scores are optimistic."
    if trust.per == "lesion":
        note += " Each lesion counts once, by the mean over its images. For that, `predict` needs its id."
    if not metrics["pruned"]:
        note += " Nothing was pruned, so these are the run's scores too."
    elif metrics["run"]["folds"] > 1:
        note += " One fold is kept; validation figures are over all folds, each on the rows that it held out."
    return [as_table(["", *columns], rows), as_text(describe_scope(metrics["test"], titles=titles)), note]


def _trust(trust: Trust, classes: Sequence[str], doubts: Sequence[str], titles: Titles) -> list[str]:
    calibration = "Its probabilities are not calibrated."
    if trust.temperature != 1:
        calibration = (
            f"Its probabilities are calibrated (temperature {trust.temperature:.2f}) for a mix in which all "
            "classes are equally common. Where a class is rare, its probability overstates the chance."
        )
    silent = "" if trust.fitted else " It never answers that an image needs no referral."
    return [calibration, as_text(describe_rule(trust, classes, doubts, titles)) + silent]


def _interval(span: Json | None) -> str:
    return (
        f"{decimal(span['value'])} ({decimal(span['low'])} to {decimal(span['high'])})"
        if span
        else decimal(None)
    )
