import json
import os
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

from distlesion.core.errors import UserError
from distlesion.core.files import read_csv, write_csv
from distlesion.data.diagnoses import CHALLENGE_CLASSES
from distlesion.ensemble.predictions import Predictions
from distlesion.inference.submission import FORMATS, is_submission, submission_columns, write_submission
from distlesion.reporting.metrics import measure

HAM = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]


@pytest.fixture
def written(tmp_path):
    def written(classes, rows, format="isic", images="abcd"):
        rows = np.array(rows)
        errors = ["empty file" if np.isnan(row).any() else None for row in rows]
        predictions = Predictions(list(images[: len(rows)]), classes, rows, errors)
        write_submission(tmp_path / "s.csv", predictions, format)
        return [{k: float(v) for k, v in row.items() if k != "image"} for row in read_csv(tmp_path / "s.csv")]

    return written


def test_columns():
    assert submission_columns(HAM)["akiec"] == "AK"
    assert list(submission_columns(HAM, "isic2018").values()) == [name.upper() for name in HAM]
    for classes, format in ((["mel", "benign"], "isic"), (["mel", "wart"], "isic"), (["UNK"], "isic2018")):
        with pytest.raises(UserError, match=f"also has {classes[-1]};"):
            submission_columns(classes, format)


def test_only_the_predicted_class_is_above_a_half(written):
    rows = [[0.1, 0.7, 0.2], [0.3, 0.3, 0.4], [0.5, 0.5, 0], [np.nan] * 3]
    sure, unsure, tied, unreadable = written(["bcc", "melanoma", "nevus"], rows)
    zeros = dict.fromkeys(CHALLENGE_CLASSES, 0)
    assert tuple(sure) == CHALLENGE_CLASSES
    assert sure == zeros | {"BCC": 0.1, "MEL": 0.7, "NV": 0.2}
    assert unsure == zeros | {"BCC": 0.3, "MEL": 0.3, "NV": 0.5000004}
    assert tied["BCC"] > tied["MEL"] == 0.5
    assert unreadable == zeros


def test_classes_with_one_column_add_up(written):
    [row] = written(["AK", "NV", "SCC"], [[0.3, 0.4, 0.3]], "isic2018")
    assert (row["AKIEC"], row["NV"], len(row)) == (0.6, 0.4, 7)


def test_milk10k_has_its_own_columns():
    assert list(submission_columns(FORMATS["milk10k"], "milk10k").values()) == list(FORMATS["milk10k"])
    assert submission_columns(["ak", "scc", "ben_oth"], "milk10k") == {
        "ak": "AKIEC",
        "scc": "SCCKA",
        "ben_oth": "BEN_OTH",
    }


def test_milk10ks_values_above_a_half_give_the_best_f1_and_keep_the_order(tmp_path):
    random, names = np.random.default_rng(0), [f"IL_{n}" for n in range(2000)]
    exact = random.dirichlet([3, 1, 0.2], len(names))
    truth = np.array([random.multinomial(1, row) for row in exact], bool)
    errors = [None] * (len(names) - 1) + ["empty file"]
    write_submission(
        tmp_path / "s.csv", Predictions(names, ["bcc", "nv", "mel"], exact, errors, lesions=names), "milk10k"
    )
    *rows, unreadable = read_csv(tmp_path / "s.csv")
    assert set(unreadable.values()) == {names[-1], "0.0"} and {row["DF"] for row in rows} == {"0.0"}
    assert is_submission((tmp_path / "s.csv").read_bytes())
    for name, given, cases in zip(("BCC", "NV", "MEL"), exact[:-1].T, truth[:-1].T, strict=True):
        values = np.array([float(row[name]) for row in rows])
        yes = np.array([values > 0.5, *(given > cut for cut in np.linspace(0, 1, 50))])
        ours, *others = 2 * (yes & cases).sum(1) / (yes.sum(1) + cases.sum())
        assert ours > max(others) - 0.03
        assert (np.diff(values[given.argsort()]) >= 0).all()


def test_namesakes_are_refused(written):
    with pytest.raises(UserError, match="several files are called a"):
        written(["mel", "nv"], [[1, 0], [0, 1]], images="aa")


def test_ground_truth_is_not_taken_for_a_submission(written, tmp_path):
    written(["mel", "nv"], [[0.2, 0.8]])
    text = (tmp_path / "s.csv").read_bytes()
    assert is_submission(text)
    assert not is_submission(text.replace(b"0.2", b"0.0").replace(b"0.8", b"1.0"))


@pytest.mark.skipif("DISTLESION_ISIC_PYTHON" not in os.environ, reason="DISTLESION_ISIC_PYTHON is not set")
def test_the_official_scorer_gives_our_figures(tmp_path):
    """The variable names a Python that has isic-challenge-scoring."""
    made_up = runpy.run_path(str(Path(__file__).parents[3] / "experiments/isic_scoring.py"))["made_up"]
    classes, labels = sorted(CHALLENGE_CLASSES), np.random.default_rng(1).integers(9, size=300)
    predictions = made_up([f"ISIC_{n:07}" for n in range(300)], classes, labels)
    assert (predictions.probabilities.max(1) < 0.5).sum() > 30
    truth, submission = tmp_path / "truth.csv", tmp_path / "submission.csv"
    rows = zip(predictions.images, np.eye(9)[labels].tolist(), strict=True)
    write_csv(truth, ["image", *classes], ([image, *row] for image, row in rows))
    write_submission(submission, predictions)
    command = [os.environ["DISTLESION_ISIC_PYTHON"], "-m", "isic_challenge_scoring", "-o", "json"]
    official = json.loads(subprocess.check_output([*command, "classification", truth, submission]))
    ours = measure(predictions.probabilities, labels, classes)
    assert official["overall"] == pytest.approx(ours["balanced_accuracy"], abs=1e-12)
    for theirs, key, gap in (
        ("sensitivity", "recall", 0),
        ("specificity", "specificity", 0),
        ("auc", "roc_auc", 0.003),
    ):
        expected = {name: figures[key] for name, figures in ours["per_class"].items()}
        assert official["per_category"][theirs] == pytest.approx(expected, abs=gap + 1e-12)
