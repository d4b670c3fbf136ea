"""What a released version saved still opens, predicts the same, exports and continues."""

import json

import numpy as np
import pytest

import distlesion
from distlesion.core.files import read_csv

DATA = {"lesion": "lesions", "oct": "scans"}
RECIPES = {"lesion": "demo", "oct": "demo-oct"}


def assert_predicts_as_released(released, method, model, tolerance=1e-4):
    data, expected = released / DATA[method], read_csv(released / f"{method}-run.csv")
    table = data / "scans.csv" if method == "oct" else None
    found = distlesion.predict(model, data / "images", metadata=table)
    assert found.images == [row["image"] for row in expected]
    probabilities = [[float(row[name]) for name in found.classes] for row in expected]
    np.testing.assert_allclose(found.probabilities, probabilities, atol=tolerance)


def train_again(released, method, run):
    settings = json.loads((released / f"{method}-settings.json").read_text())
    return distlesion.train(RECIPES[method], released / DATA[method], run, settings)


@pytest.mark.parametrize("kind", ["run", "export"])
@pytest.mark.parametrize("method", DATA)
def test_a_model_predicts_the_same(released, method, kind):
    assert_predicts_as_released(released, method, released / f"{method}-{kind}")


@pytest.mark.parametrize("method", DATA)
def test_a_run_exports(released, method):
    metrics = distlesion.export(released / f"{method}-run", released / "new", {"prune": False})
    scores = metrics.to_pandas().set_index("score")["value"]
    assert scores["balanced_accuracy"] == metrics["test"]["balanced_accuracy"]
    assert_predicts_as_released(released, method, released / "new")


@pytest.mark.parametrize("method", DATA)
def test_a_finished_run_keeps_its_networks_and_its_split(released, method):
    run = released / f"{method}-run"
    kept = {path: path.read_bytes() for path in [run / "splits.csv", *run.rglob("weights.safetensors")]}
    train_again(released, method, run)
    assert {path: path.read_bytes() for path in kept} == kept
    assert_predicts_as_released(released, method, run)


def test_a_started_run_continues_to_the_result_of_the_uninterrupted_one(released, capsys):
    run = released / "lesion-started"
    split = (run / "splits.csv").read_bytes()
    train_again(released, "lesion", run)
    assert (run / "splits.csv").read_bytes() == split
    progress = capsys.readouterr().err
    assert "epoch 6/6" in progress and "epoch 1/6" not in progress
    assert_predicts_as_released(released, "lesion", run, tolerance=0.01)
