"""Malignant against benign: `test.malignancy` in metrics.json, and its rows in tables/malignancy.csv."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distlesion.ensemble.predictions import LESION
from distlesion.ensemble.prevalence import reweight
from distlesion.ensemble.trust import suspicion
from distlesion.reporting.intervals import Bootstrap, interval, proportion
from distlesion.reporting.scored import Scored

type Score = dict[str, Any] | None
RULES = ("model", "chosen")
SCORES = ("sensitivity", "specificity", "ppv", "npv", "referred", "referred_per_cancer")


def score_malignancy(scored: Scored) -> Score:
    """None unless the rows are of both kinds."""
    found, groups, shares, threshold = scored.predictions, scored.groups, scored.shares, scored.threshold
    malignant = found.trust.must_not_miss(found.classes)
    marked = np.isin(found.classes, malignant)
    cases = marked[scored.labels]
    if cases.all() or not cases.any():
        return None
    risk = suspicion(reweight(found.probabilities, shares), found.classes, malignant)
    prevalence = None if shares is None else float(shares[marked].sum())
    referred = {"model": scored.referred, "chosen": None if threshold is None else risk >= threshold}
    rules = {
        rule: None if own is None else _score_rule(own, cases, groups, prevalence)
        for rule, own in referred.items()
    }
    return {
        "classes": malignant,
        "test_prevalence": float(cases.mean()),
        "prevalence": prevalence,
        "shares": None if shares is None else dict(zip(found.classes, shares.tolist(), strict=True)),
        "threshold": threshold,
        "auc": interval(auc_draws(risk, cases, Bootstrap(groups))),
        **rules,
    }


def auc_draws(risk: np.ndarray, cases: np.ndarray, bootstrap: Bootstrap) -> np.ndarray:
    """From each row's share of the other kind that it is rightly ranked against (DeLong et al., 1988)."""

    def above(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        ranked = np.sort(those)
        return (ranked.searchsorted(these, "left") + ranked.searchsorted(these, "right")) / (2 * len(those))

    right = np.where(cases, above(risk, risk[~cases]), 1 - above(risk, risk[cases]))
    means = bootstrap.share(right, cases, ~cases)
    return (2 * means - means[0]).clip(0, 1)  # either kind's mean is the AUC, and their errors add up


def _score_rule(
    referred: np.ndarray, cases: np.ndarray, groups: Sequence[str], prevalence: float | None
) -> dict[str, Score]:
    """With a `prevalence`, the predictive values follow from it by Bayes' rule."""
    scores = {
        "sensitivity": proportion(referred, cases, groups),
        "specificity": proportion(~referred, ~cases, groups),
    }
    if prevalence is None:
        scores["ppv"] = proportion(cases, referred, groups)
        scores["npv"] = proportion(~cases, ~referred, groups)
        scores["referred"] = proportion(referred, np.ones_like(cases), groups)
    else:
        bootstrap = Bootstrap(groups)
        found = prevalence * bootstrap.share(referred, cases)
        needless = (1 - prevalence) * bootstrap.share(referred, ~cases)
        scores["ppv"] = _share(found, needless)
        scores["npv"] = _share(1 - prevalence - needless, prevalence - found)
        scores["referred"] = interval(found + needless)
    return scores | {"referred_per_cancer": _inverse(scores["ppv"])}


def _share(these: np.ndarray, those: np.ndarray) -> Score:
    """A draw with none of either says nothing, and is left out."""
    counted = (totals := these + those) > 0
    return interval(these[counted] / totals[counted]) if counted[0] else None


def _inverse(share: Score) -> Score:
    """Its upper end is None where the share may be 0."""
    if not (share and share["value"]):
        return None
    return {
        "value": 1 / share["value"],
        "low": 1 / share["high"],
        "high": 1 / share["low"] if share["low"] else None,
    }


def malignancy_rows(figures: Score) -> Iterator[dict[str, Any]]:
    if not figures:
        return
    scores: list[tuple[str | None, str, Score]] = [(None, "auc", figures["auc"])]
    scores += [(rule, name, figures[rule][name]) for rule in RULES if figures[rule] for name in SCORES]
    for rule, name, own in scores:
        yield {
            "rule": rule,
            "threshold": figures["threshold"] if rule == "chosen" else None,
            "score": name,
            **{column: (own or {}).get(column) for column in ("value", "low", "high")},
            "prevalence": figures["test_prevalence" if figures["prevalence"] is None else "prevalence"],
        }


def risk_rows(scored: Scored) -> Iterator[dict[str, Any]]:
    """The probabilities for the clinic. There are none without `prevalence`."""
    if scored.shares is None:
        return
    found = scored.predictions.reweighted(scored.shares)
    for row, own in enumerate(found.probabilities.round(6).tolist()):
        ids = {"image": found.images[row]} | ({LESION: found.lesions[row]} if found.lesions else {})
        yield ids | dict(zip(found.classes, own, strict=True)) | {"label": scored.samples[row].label}
