"""A comparison's sentences, tables and charts, all from its metrics.json."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distlesion.core.words import counted, listed, points, some, versus
from distlesion.data.titles import Titles
from distlesion.reporting.charts import Estimate, Ranking, interval_chart, roc_chart
from distlesion.reporting.comparison import RECALL, Answers
from distlesion.reporting.figures import Chart
from distlesion.reporting.intervals import DRAWS
from distlesion.reporting.sharing import WITHHELD
from distlesion.reporting.tables import Row, ends
from distlesion.reporting.wording import percent, signed

SCORES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "malignancy_auc": "AUC for malignancy",
    "referral_sensitivity": "Referral sensitivity",
    "referral_specificity": "Referral specificity",
}
MOST_PANELS = 3

type Metrics = Mapping[str, Any]


def describe_comparison(metrics: Metrics) -> str:
    """What the command prints."""
    lead, rows = _lead(metrics), "synthetic " * metrics["synthetic"] + f"test {metrics['per']}"
    lines = [f"{SCORES[lead]} on {counted(metrics['shared_rows'], f'shared {rows}')}:"]
    for name, own in metrics["results"].items():
        lines.append(f"  {name}  {percent(own['scores'][lead]['value']):>6}  {own['folder']}")
    differing = [f"They differ in {some(list(metrics['settings']), 8)}."] if metrics["settings"] else []
    return "\n".join([*lines, *_verdicts(metrics), *differing, *metrics["notes"]])


def _lead(metrics: Metrics) -> str:
    return "balanced_accuracy" if len(metrics["counts"]) > 1 else "accuracy"


def _verdicts(metrics: Metrics) -> Iterator[str]:
    lead, (first, *others) = _lead(metrics), metrics["results"]
    for name in others:
        yield f"{name} {_stands(metrics['results'][name]['differences'][lead], first)}"
    for own in metrics["seeds"]:
        score = own["scores"][lead]
        yield (
            f"{listed(own['results'])} differ only in seed: mean {percent(score['mean'])}, standard "
            f"deviation {points(score['sd'])}."
        )
        if rival := own["against"]:
            named = f"that of {listed(rival)}" if rival[1:] else rival[0]
            yield f"Their mean {_stands(own['differences'][lead], named)} That is for these seeds alone."


def _stands(difference: Mapping[str, float], rival: str) -> str:
    value, low, high = (difference[key] for key in ("value", "low", "high"))
    if low == high == 0:
        return f"makes the same mistakes as {rival}."
    chance = ", which may be chance" if low <= 0 <= high else ""
    return f"is {versus(value)} {rival} (95% interval {signed(low)} to {signed(high)}){chance}."


def comparison_tables(metrics: Metrics) -> dict[str, Iterable[Row]]:
    results, facts = metrics["results"], ("folder", "kind", "recipe", "per", "test_rows")
    return {
        "results": [{"result": name} | {key: own[key] for key in facts} for name, own in results.items()],
        "scores": [
            {"result": name, "score": key} | score | _difference(own, key)
            for name, own in results.items()
            for key, score in own["scores"].items()
        ],
        "seeds": [
            {"results": "; ".join(own["results"]), "score": key} | spread | _difference(own, key)
            for own in metrics["seeds"]
            for key, spread in own["scores"].items()
        ],
        "settings": [
            {"setting": key, "result": name, "value": _written(value)}
            for key, values in metrics["settings"].items()
            for name, value in values.items()
        ],
    }


def _difference(figures: Metrics, key: str) -> Row:
    own = figures["differences"].get(key)
    return {"difference": own and own["value"]} | ends("difference", own)


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")


def comparison_values(
    metrics: Metrics,
    answers: Mapping[str, Answers],
    labels: Sequence[str],
    titles: Titles,
    private: Collection[str],
) -> dict[str, Any]:
    """What comparison.html needs. The settings in `private` are free text, which it does not show."""
    scored = {key for own in metrics["results"].values() for key in own["scores"]}
    scores = {key: title for key, title in SCORES.items() if key in scored}
    recalls = {RECALL + name: titles.label(name) for name in metrics["counts"]}
    cases = np.isin(labels, metrics["must_not_miss"])
    rankings = [Ranking(name, own.risk, cases, {"result": name}) for name, own in answers.items()]
    return {
        **metrics,
        "lead": _lead(metrics),
        "draws": DRAWS,
        "verdicts": list(_verdicts(metrics)),
        "score_names": scores,
        "recall_names": recalls,
        "titles": titles,
        "settings": {key: _shown(own, key in private) for key, own in metrics["settings"].items()},
        "score_chart": _score_chart(metrics),
        "difference_chart": _difference_chart(metrics, scores | recalls),
        "roc_chart": roc_chart("roc", "ROC curves for malignancy. Dashes mark chance.", rankings),
    }


def _shown(values: Mapping[str, Any], private: bool) -> list[tuple[str, list[str]]]:
    """Each distinct value of a setting, with the results that have it."""
    found: dict[str, list[str]] = {}
    for name, value in values.items():
        found.setdefault(_written(value), []).append(name)
    unset = ("null", "[]", "{}")
    return [(WITHHELD if private and text not in unset else text, names) for text, names in found.items()]


def _score_chart(metrics: Metrics) -> Chart:
    lead = _lead(metrics)
    scores = {name: own["scores"][lead] for name, own in metrics["results"].items()}
    rows = [{"result": name} | own for name, own in scores.items()]
    panels = {SCORES[lead]: list(map(Estimate, scores.values()))}
    return interval_chart(lead, f"{SCORES[lead]}, with its 95% interval.", list(scores), panels, rows)


def _difference_chart(metrics: Metrics, names: Mapping[str, str]) -> Chart:
    """A panel for each of a few rivals. Of many, it has only the leading score."""
    lead, (first, *others) = _lead(metrics), metrics["results"]
    found = {name: metrics["results"][name]["differences"] for name in others}
    if len(others) <= MOST_PANELS:
        keys, labels, what = list(names), list(names.values()), "each score and each class's recall"
        panels = {
            f"{name} minus {first}, points": [Estimate(found[name].get(key)) for key in keys]
            for name in others
        }
    else:
        keys, labels, what = [lead], others, SCORES[lead].lower()
        panels = {f"Points above {first}": [Estimate(found[name][lead]) for name in others]}
    rows = [{"result": n, "score": key} | own[key] for n, own in found.items() for key in keys if key in own]
    caption = f"The paired difference from {first} in {what}, in points, with its 95% interval."
    return interval_chart("differences", caption, labels, panels, rows, differences=True)
