"""The figures of malignant against benign."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from distlesion.data.manifest import Sample
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import Trust
from distlesion.reporting.malignancy import score_malignancy
from distlesion.reporting.scored import Scored


def score(cancers, others, prevalence=None, threshold=None, copies=1):
    """The arguments are probabilities of melanoma. The model refers from 0.3."""
    risk = np.repeat([*cancers, *others], copies)
    labels = np.repeat(["mel"] * len(cancers) + ["nv"] * len(others), copies).tolist()
    images, groups = list(map(str, range(len(risk)))), [str(n // copies) for n in range(len(risk))]
    found = Predictions(
        images, ["mel", "nv"], np.c_[risk, 1 - risk], [None] * len(risk), Trust(1, ["mel"], 0.3)
    )
    samples = [Sample(image, Path(image), label) for image, label in zip(images, labels, strict=True)]
    shares = None if prevalence is None else np.array([prevalence, 1 - prevalence])
    return score_malignancy(Scored(samples, groups, found, (), shares, threshold))


def values(rule):
    assert all(own["low"] <= own["value"] <= own["high"] for own in rule.values())
    return [own["value"] for own in rule.values()]


CANCERS, OTHERS = [0.9] * 6 + [0.4] * 3 + [0.1], [0.1] * 16 + [0.4] * 3 + [0.9]


def test_the_figures_are_those_of_the_two_by_two_table():
    found = score(CANCERS, OTHERS, threshold=0.5)
    assert found["auc"]["value"] == pytest.approx((6 * 19.5 + 3 * 17.5 + 8) / 200)
    assert values(found["model"]) == pytest.approx([0.9, 0.8, 9 / 13, 16 / 17, 13 / 30, 13 / 9])
    assert values(found["chosen"]) == pytest.approx([0.6, 0.95, 6 / 7, 19 / 23, 7 / 30, 7 / 6])


def test_a_prevalence_changes_the_predictive_values_and_the_scale_of_the_threshold():
    found = score(CANCERS, OTHERS, prevalence=0.1, threshold=0.05)  # 0.4 becomes 0.069, and 0.1 becomes 0.012
    assert values(found["model"]) == pytest.approx([0.9, 0.8, 1 / 3, 72 / 73, 0.27, 3])
    assert found["chosen"] == found["model"]


@pytest.mark.parametrize("prevalence", [None, 0.1])
def test_what_cannot_be_scored_is_none(prevalence):
    nobody, everyone = (score(CANCERS, OTHERS, prevalence, threshold)["chosen"] for threshold in (1, 0))
    assert nobody["ppv"] is nobody["referred_per_cancer"] is everyone["npv"] is None
    assert score(CANCERS, [], prevalence) is None


def test_a_perfect_score_on_few_rows_is_uncertain_and_copies_do_not_help():
    once, thrice = (score([0.9] * 10, [0.1] * 10, 0.1, copies=copies) for copies in (1, 3))
    assert once["auc"]["value"] == 1 and 0.6 < once["auc"]["low"] < 0.95
    assert once["model"]["ppv"]["low"] < 0.5
    assert thrice["auc"]["low"] == pytest.approx(once["auc"]["low"], abs=0.02)


def test_the_intervals_hold_the_truth():
    """Scores are normal, with means 1.5 apart."""
    random, cut = np.random.default_rng(0), norm.ppf(0.3)
    found, needless = 0.05 * norm.sf(cut - 0.5), 0.95 * norm.sf(cut + 1)
    truths, held = np.array([norm.cdf(1.5 / 2**0.5), found / (found + needless)]), []
    for _ in range(60):
        own = score(norm.cdf(random.normal(0.5, 1, 25)), norm.cdf(random.normal(-1, 1, 50)), 0.05)
        low, high = (np.array([own["auc"][end], own["model"]["ppv"][end]]) for end in ("low", "high"))
        held.append((low <= truths) & (truths <= high))
        assert high[0] - low[0] < 0.35
    assert np.mean(held, 0).min() >= 0.88
