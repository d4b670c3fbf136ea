"""The arithmetic of answers by lesion and of a clinic's prevalence."""

import numpy as np
import pytest

from distlesion import UserError
from distlesion.ensemble.lesions import by_lesion
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.prevalence import class_shares
from distlesion.ensemble.trust import Trust

CLASSES = ["bcc", "bkl", "mel", "nv"]
COUNTS = {"bcc": 30, "bkl": 20, "mel": 10, "nv": 60}


def test_a_lesion_gets_the_calibrated_mean_of_its_images_and_their_worst_unfamiliarity():
    trust = Trust(2.0, ["mel"], 0.3, unfamiliar_above=5)
    raw, scores = np.array([[0.1, 0.9], [0.02, 0.98], [0.3, 0.7], [0.02, 0.98]]), np.array([1, 0, 2, 9.0])
    images = Predictions(list("abcd"), ["mel", "nv"], trust.calibrate(raw), [None] * 4, trust, scores)
    found = by_lesion(images, ["z", "y", "z", "y"])
    assert (found.lesions, found.images) == (["z", "y"], ["a; c", "b; d"])
    np.testing.assert_allclose(found.probabilities, [[1 / 3, 2 / 3], [1 / 8, 7 / 8]])
    assert found.referrals == ["possible mel", "unfamiliar image"]
    assert found.take([1]).lesions == ["y"]


def test_a_lesion_with_an_unreadable_image_gets_no_answer():
    images = Predictions(list("abc"), ["mel", "nv"], np.full((3, 2), [0.1, 0.9]), [None, "empty", None])
    found = by_lesion(images, ["x", "x", "y"])
    assert (found.errors, found.predictions) == (["b: empty", None], [None, "nv"])


@pytest.mark.parametrize(
    ("prevalence", "shares"),
    [
        ({"bcc": 10, "bkl": 0, "MEL": 5, "nv": 85}, [0.1, 0, 0.05, 0.85]),
        ({"mel": 0.12}, [0.24, 0.16, 0.12, 0.48]),
        ({"malignant": 0.2}, [0.15, 0.2, 0.05, 0.6]),
        ({"malignant": 20, "mel": 2, "benign": 80}, [0.18, 0.2, 0.02, 0.6]),
    ],
)
def test_classes_without_a_share_keep_the_proportions_of_training(prevalence, shares):
    np.testing.assert_allclose(class_shares(prevalence, CLASSES, Trust(), COUNTS), shares)


@pytest.mark.parametrize(
    ("prevalence", "message"),
    [
        ({"mell": 0.1}, "mell, which is no class"),
        ({"mel": 0.1, "MEL": 0.1}, "mel twice"),
        ({"mel": -0.1}, "cannot be -0.1"),
        ({"mel": float("nan")}, "cannot be nan"),
        ({"mel": 2}, "0.02 for 2%"),
        ({"malignant": 0.1, "mel": 0.2}, "must share malignant=0.1"),
        ({"mel": 1}, "fewer than two classes"),
    ],
)
def test_an_impossible_prevalence_is_refused(prevalence, message):
    with pytest.raises(UserError, match=message):
        class_shares(prevalence, CLASSES, Trust(), COUNTS)


def test_prevalence_changes_the_probabilities_and_no_referral():
    even = Predictions(["a"], ["mel", "nv"], np.array([[0.6, 0.4]]), [None], Trust(1, ["mel"], 0.3))
    found = even.reweighted(np.array([0.02, 0.98]))
    assert found.probabilities[0, 0] == pytest.approx(0.012 / 0.404)
    assert (found.predictions, found.referrals) == (["nv"], ["possible mel"])
    assert found.take([0]).referrals == ["possible mel"]
