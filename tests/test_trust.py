"""Calibration, referral and the unfamiliar-image score, on made-up predictions and features."""

import numpy as np
import pytest
import torch

from distlesion import UserError
from distlesion.ensemble.trust import Trust, fit_trust
from distlesion.ensemble.watching import watched_classes
from distlesion.models.familiarity import Familiarity
from distlesion.reporting.trust import measure_trust, reliability
from distlesion.schema import ReferConfig

CLASSES = ["bcc", "mel", "nv"]


def predictions(rng, rows, sharpness=1.0):
    """At sharpness 1 they are exact for equally common classes, though nv is the most common."""
    labels = rng.choice(3, rows, p=[0.1, 0.2, 0.7])
    odds = np.exp(sharpness * 1.5 * (1.5 * np.eye(3)[labels] + rng.normal(size=(rows, 3))))
    return odds / odds.sum(1, keepdims=True), labels


@pytest.mark.parametrize("sharpness", [0.5, 1, 3])
def test_the_temperature_undoes_over_and_underconfidence_and_changes_no_prediction(sharpness):
    rng = np.random.default_rng(0)
    trust = fit_trust(*predictions(rng, 5000, sharpness), CLASSES, None, ReferConfig())
    assert trust.temperature == pytest.approx(sharpness, rel=0.08)
    probabilities, labels = predictions(rng, 20000, sharpness)
    calibrated = trust.calibrate(probabilities)
    assert (calibrated.argmax(1) == probabilities.argmax(1)).all()
    assert reliability(calibrated, labels)["error"] < 0.02
    assert (reliability(probabilities, labels)["error"] > 0.08) == (sharpness != 1)


def test_new_images_are_referred_at_the_chosen_rates_on_average():
    rng, found = np.random.default_rng(0), []
    probabilities, labels = predictions(rng, 5000)
    scores = rng.normal(size=5000)
    for _ in range(60):
        refer = ReferConfig(sensitivity=0.9, unfamiliar=0.02)
        trust = fit_trust(*predictions(rng, 200), CLASSES, rng.normal(size=200), refer)
        suspicion = trust.suspicion(trust.calibrate(probabilities), CLASSES)
        found.append(
            [np.mean(suspicion[labels == 1] >= trust.threshold), np.mean(scores > trust.unfamiliar_above)]
        )
    sensitivity, flagged = np.mean(found, 0)
    assert 0.89 < sensitivity < 0.93 and 0.015 < flagged < 0.025


def test_referrals_give_their_reason_and_are_counted():
    trust = Trust(1, ["mel"], 0.2, 1.0)
    probabilities, scores = np.array([[0, 0.3, 0.7], [0, 0.1, 0.9], [0, 0.1, 0.9]]), np.array([0, 2, 0])
    assert trust.referrals(probabilities, CLASSES, scores) == ["possible mel", "unfamiliar image", "no"]
    figures = measure_trust(trust, probabilities, np.array([1, 2, 1]), CLASSES, scores, list("abc"))[
        "referral"
    ]
    assert [own["value"] for own in figures.values()] == pytest.approx([1 / 2, 0, 2 / 3, 1 / 3])
    assert Trust().referrals(probabilities, CLASSES, None) is None


def test_melanoma_is_watched_under_its_usual_names():
    assert watched_classes([], ["Melanoma", "melanocytic nevus", "MEL", "bcc"]) == ["Melanoma", "MEL"]
    assert watched_classes([], ["benign", "malignant"]) == ["malignant"]
    assert watched_classes([], ["non-melanoma", "not melanoma", "melanoma"]) == ["melanoma"]
    with pytest.raises(UserError, match="did you mean mel"):
        watched_classes(["mell"], CLASSES)


@pytest.mark.parametrize("rows", [40, 600])
def test_validation_rows_score_as_new_ones_do_and_other_features_score_higher(rows):
    torch.manual_seed(0)
    mixing, centres = torch.randn(6, 100), 3 * torch.randn(3, 100)

    def draw(count):
        labels = torch.arange(count) % 3
        return centres[labels] + torch.randn(count, 6) @ mixing + 0.3 * torch.randn(count, 100), labels

    familiarity = Familiarity(100, 3)
    own = familiarity.fit(*draw(rows), torch.arange(rows))
    new = familiarity(draw(500)[0])
    assert (new > own.quantile(0.9)).float().mean() < 0.15 and abs(new.median()) < 0.5
    assert familiarity(torch.randn(100, 100)).min() > own.max()


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_few_equal_features_give_finite_scores(rows):
    familiarity = Familiarity(16, 3)
    own = familiarity.fit(torch.ones(rows, 16), torch.zeros(rows, dtype=torch.long), torch.arange(rows))
    assert own.isfinite().all() and familiarity(torch.randn(3, 16)).isfinite().all()
