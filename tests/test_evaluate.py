"""`evaluate` on synthetic pictures."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from training_support import TINY

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.data.synthetic import write_lesions
from distlesion.files import read_csv, write_csv


@pytest.fixture(scope="module")
def run(lesions, tmp_path_factory):
    settings = [*TINY, "compute.ray=false", "compute.device=cpu", "compute.threads=1"]
    return distlesion.train("demo", lesions, tmp_path_factory.mktemp("evaluate") / "run", settings).path


@pytest.fixture
def outside(tmp_path):
    return write_lesions(tmp_path / "outside", lesions=20, width=64, seed=1)


def rewrite(folder, change):
    rows = change(read_csv(folder / "metadata.csv"))
    write_csv(folder / "metadata.csv", list(rows[0]), [list(row.values()) for row in rows])


def test_a_runs_own_data_gives_its_test_score(run, lesions, tmp_path, capsys):
    assert main(["evaluate", str(run), str(lesions), "--out", str(tmp_path)]) == 0
    trained, found = (json.loads((folder / "metrics.json").read_text()) for folder in (run, tmp_path))
    assert found["test"]["confusion"] == trained["test"]["confusion"]
    assert set(found["left_out"]) == {
        r["image"] for r in read_csv(run / "splits.csv") if r["split"] != "test"
    }
    assert "synthetic images" in capsys.readouterr().out


def test_a_recompressed_training_image_is_left_out_with_its_lesion(run, lesions, outside, tmp_path):
    trained = next(row["image"] for row in read_csv(run / "splits.csv") if row["split"] == "train")
    Image.open(lesions / "images" / f"{trained}.jpg").save(outside / "images" / "<b>.jpg", quality=95)
    rewrite(outside, lambda rows: [*rows, rows[0] | {"image_id": "<b>"}])
    left_out = distlesion.evaluate(run, outside, tmp_path / "out")["left_out"]
    assert left_out["<b>"] == left_out["synthetic_00000"] == trained and len(left_out) <= 3
    assert not left_out.keys() & {row["image"] for row in read_csv(tmp_path / "out" / "predictions.csv")}
    assert "&lt;b&gt;" in (tmp_path / "out" / "report.html").read_text()


def test_classes_join_by_name_or_label_map(run, outside, tmp_path):
    before = distlesion.evaluate(run, outside, tmp_path / "out")["test"]
    names = {"synthetic_even": "other", "synthetic_red": "SYNTHETIC_RED"}
    rewrite(outside, lambda rows: [row | {"dx": names.get(row["dx"], row["dx"])} for row in rows])
    with pytest.raises(UserError, match="no class other"):
        distlesion.evaluate(run, outside, tmp_path / "out")
    assert (
        distlesion.evaluate(run, outside, tmp_path / "out", ["data.label_map={other: synthetic_even}"])[
            "test"
        ]
        == before
    )
    fewer = distlesion.evaluate(run, outside, tmp_path / "out", ["data.label_map={other: null}"])["test"]
    np.testing.assert_array_equal(fewer["confusion"], [[0] * 4, *before["confusion"][1:]])


def test_it_replaces_only_its_own_files(run, outside, tmp_path):
    for precious in (shutil.copytree(run, tmp_path / "run"), outside, outside / "metadata.csv"):
        with pytest.raises(UserError, match="choose another --out"):
            distlesion.evaluate(run, outside, precious)
