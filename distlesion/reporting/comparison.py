"""Several models' scores on the same rows: each against the first, and over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlesion.reporting.intervals import Bootstrap, interval
from distlesion.reporting.malignancy import auc_draws
from distlesion.reporting.paired import paired

RECALL = "recall:"  # and a class, is the name of a score

type Draws = dict[str, np.ndarray]  # by score, from one Bootstrap


@dataclass(frozen=True)
class Answers:
    """One model's, with an entry for each row."""

    predictions: np.ndarray  # the classes' names
    risk: np.ndarray  # the probability of any class that must not be missed
    referred: np.ndarray | None  # None without a fitted rule


def compare_answers(
    answers: Mapping[str, Answers],
    labels: Sequence[str],
    groups: Sequence[str],
    serious: Sequence[str],
    repeats: Sequence[Mapping[int, str]],
) -> dict[str, Any]:
    """`results` and `seeds` in a comparison's metrics.json. Each of `repeats` names results by seed."""
    bootstrap, truth = Bootstrap(groups), np.array(labels)
    draws = {name: _draw(bootstrap, own, truth, np.isin(truth, serious)) for name, own in answers.items()}
    first = next(iter(draws))
    results = {name: _against(None if name == first else draws[first], own) for name, own in draws.items()}

    # A set of seeds is held against the first result's set, so that no single seed is the measure.
    home = next((list(own.values()) for own in repeats if first in own.values()), [first])
    baseline, seeds = _mean([draws[name] for name in home]), []
    for own in repeats:
        names = list(own.values())
        leads = _against(None if names == home else baseline, _mean([draws[name] for name in names]))
        scores = {key: _spread([draws[name][key][0] for name in names]) for key in leads["scores"]}
        against = [] if names == home else home
        seeds.append(leads | {"results": names, "seeds": list(own), "against": against, "scores": scores})
    return {"results": results, "seeds": seeds}


def _draw(bootstrap: Bootstrap, own: Answers, labels: np.ndarray, cases: np.ndarray) -> Draws:
    """The scores that these rows allow, of which the first leads the report."""
    classes, right, draws = np.unique(labels).tolist(), own.predictions == labels, {}
    if len(classes) > 1:
        draws["balanced_accuracy"] = bootstrap.balanced_accuracy(own.predictions, labels)
    draws["accuracy"] = bootstrap.mean(right)
    if cases.any() and not cases.all():
        draws["malignancy_auc"] = auc_draws(own.risk, cases, bootstrap)
    if own.referred is not None:
        for key, among in (("referral_sensitivity", cases), ("referral_specificity", ~cases)):
            if among.any():
                draws[key] = bootstrap.share(own.referred == cases, among)
    return draws | {RECALL + name: bootstrap.share(right, labels == name) for name in classes}


def _against(baseline: Draws | None, own: Draws) -> dict[str, Any]:
    pairs = {key: paired(draws, own[key]) for key, draws in (baseline or {}).items() if key in own}
    return {
        "scores": {key: interval(draws) for key, draws in own.items()},
        "differences": {key: pair["difference"] for key, pair in pairs.items()},
    }


def _mean(draws: Sequence[Draws]) -> Draws:
    shared = [key for key in draws[0] if all(key in own for own in draws)]
    return {key: np.mean([own[key] for own in draws], 0) for key in shared}


def _spread(values: Sequence[float]) -> dict[str, float]:
    figures = {"mean": np.mean(values), "sd": np.std(values, ddof=1), "min": min(values), "max": max(values)}
    return {name: float(value) for name, value in figures.items()}
