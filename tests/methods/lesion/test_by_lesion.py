"""`data.per=lesion` and `prevalence` through every verb, on a run that version 0.4.0 trained by image."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.core.files import read_csv, write_csv
from distlesion.data.lesions import lesions_of_files, lesions_of_samples
from distlesion.data.manifest import Sample
from distlesion.inference.submission import FORMATS
from distlesion.settings.sources import TableSettings
from distlesion.workflow.evaluation import check_folder

CLASSES = ["bcc", "bkl", "mel", "nv"]
CLINIC = {"prevalence": {"malignant": 0.1}, "report.threshold": 0.2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`lesion-run` has been refitted by lesion, and `lesion-export` is still by image."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[2] / "released/0.4.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    weights = {path: path.stat().st_mtime_ns for path in folder.rglob("weights.safetensors")}
    settings = json.loads((folder / "lesion-settings.json").read_text()) | {"data.per": "lesion"} | CLINIC
    distlesion.train("demo", folder / "lesions", folder / "lesion-run", settings)
    assert {path: path.stat().st_mtime_ns for path in weights} == weights
    return folder


@pytest.fixture
def run(folder):
    return folder / "lesion-run"


@pytest.fixture
def table(folder):
    return folder / "lesions/metadata.csv"


@pytest.fixture
def images(folder):
    return folder / "lesions/images"


def numbers(rows):
    return np.array([[float(row[name]) for name in CLASSES] for row in rows])


def test_a_run_is_fitted_and_scored_by_lesion(run, table):
    metrics, rows = json.loads((run / "metrics.json").read_text()), read_csv(run / "predictions.csv")
    lesions = {row["image_id"]: row["lesion_id"] for row in read_csv(table)}
    for part in ("validation", "test"):
        held = [row["image"] for row in read_csv(run / "splits.csv") if row["split"] == part]
        own = [row for row in rows if row["split"] == part]
        assert {image: row["lesion_id"] for row in own for image in row["image"].split("; ")} == {
            image: lesions[image] for image in held
        }
        assert (metrics[part]["per"], metrics[part]["images"]) == ("lesion", len(own))
        assert sum(metrics["run"]["counts"][part].values()) == len(held)
        assert metrics["combiners"]["chi2"][part]["accuracy"] == metrics[part]["accuracy"]
    assert any("; " in row["image"] for row in rows)
    report = (run / "report.html").read_text()
    assert "A lesion is referred" in report and "An image is referred" not in report


def test_evaluate_predict_and_an_export_remember_it_and_agree(run, table, images, tmp_path):
    trained = json.loads((run / "metrics.json").read_text())
    expected = [row for row in read_csv(run / "predictions.csv") if row["split"] == "test"]
    test = distlesion.evaluate(run, table.parent, tmp_path / "scores", CLINIC)["test"]
    check_folder(tmp_path / "scores")  # its own column of lesion ids is no edit of the user's
    assert test["confusion"] == trained["test"]["confusion"]
    assert test["malignancy"]["chosen"] == trained["test"]["malignancy"]["chosen"]
    np.testing.assert_allclose(
        numbers(read_csv(tmp_path / "scores/predictions.csv")), numbers(expected), atol=1e-4
    )

    exported = distlesion.export(run, tmp_path / "export")
    assert (exported["test"]["images"], exported["trust"]["per"]) == (len(expected), "lesion")
    assert "A lesion is referred" in (tmp_path / "export/README.md").read_text()
    found = distlesion.predict(run, images, None, {"prevalence": CLINIC["prevalence"]}, metadata=table)
    found = found.take([found.lesions.index(row["lesion_id"]) for row in expected])
    np.testing.assert_allclose(found.probabilities, numbers(read_csv(run / "tables/risks.csv")), atol=1e-4)
    assert found.referrals == [row["referral"] for row in expected]
    assert len(distlesion.predict(tmp_path / "export", images, metadata=table).lesions) == 60


def test_the_page_and_the_table_have_the_figures_of_metrics_json(run):
    figures = json.loads((run / "metrics.json").read_text())["test"]["malignancy"]
    assert figures["classes"] == ["mel", "bcc"] and figures["prevalence"] == pytest.approx(0.1)
    rows = {(row["rule"], row["score"]): row for row in read_csv(run / "tables/malignancy.csv")}
    section = (run / "report.html").read_text().partition('id="malignancy"')[2].partition("<h2")[0]
    for rule in ("model", "chosen"):
        for name in ("sensitivity", "specificity", "referred"):
            assert float(rows[rule, name]["low"]) == figures[rule][name]["low"]
            assert f"{figures[rule][name]['value']:.1%}" in section


def test_without_ids_only_an_explicit_setting_takes_folders_for_lesions(run, images, tmp_path, capsys):
    for n, file in enumerate(sorted(images.iterdir())[:3]):
        (home := tmp_path / "photos" / "ab"[n // 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, home)
    assert distlesion.predict(run, tmp_path / "photos").lesions is None
    assert "each image gets its own answer" in capsys.readouterr().err
    command = ["predict", str(run), str(tmp_path / "photos"), "--out", str(tmp_path / "p.csv")]
    assert main([*command, "data.per=lesion", "--explain"]) == 0
    assert "2 of 2 lesions" in capsys.readouterr().out
    assert [(row["lesion_id"], row["file"].count(".jpg")) for row in read_csv(tmp_path / "p.csv")] == [
        ("a", 2),
        ("b", 1),
    ]
    with pytest.raises(UserError, match="too many to take for one lesion"):
        distlesion.predict(run, images, None, ["data.per=lesion"])


def test_a_model_by_image_writes_milk10ks_submission(folder, table, images, tmp_path, capsys):
    model, out = folder / "lesion-export", tmp_path / "s.csv"
    distlesion.predict(model, images, out, ["format=milk10k"], metadata=table)
    assert "were fitted by image" in capsys.readouterr().err
    rows, truth = read_csv(out), {row["lesion_id"]: row["dx"].upper() for row in read_csv(table)}
    assert list(rows[0]) == ["lesion_id", *FORMATS["milk10k"]]
    assert [row["lesion_id"] for row in rows] == list(truth)
    assert np.mean([float(row[truth[row["lesion_id"]]]) > 0.5 for row in rows]) > 0.6
    for wrong in (["format=milk10k", "data.per=image"], ["format=isic", "data.per=lesion"]):
        with pytest.raises(UserError, match="has a row for each"):
            distlesion.predict(model, images, out, wrong, metadata=table)


def test_mistakes_are_refused_before_any_work(folder, table, images, tmp_path):
    write_csv(
        bare := tmp_path / "t.csv", ["image", "dx"], [[r["image_id"], r["dx"]] for r in read_csv(table)]
    )
    with pytest.raises(UserError, match="needs lesion ids"):
        distlesion.train("demo", [bare, images], tmp_path / "run", ["data.per=lesion"], dry_run=True)
    with pytest.raises(UserError, match="gives these images no lesion ids"):
        distlesion.predict(folder / "lesion-export", images, None, ["data.per=lesion"], metadata=bare)
    with pytest.raises(UserError, match="scc, which is no class"):
        distlesion.train("demo", table.parent, tmp_path / "run", ["prevalence={scc: 0.1}"], dry_run=True)
    with pytest.raises(UserError, match="is for photographs"):
        distlesion.predict(folder / "oct-export", folder / "scans/images", None, ["data.per=lesion"])


def test_only_images_of_one_lesion_are_combined(tmp_path):
    rows = [
        ("a", "1", "P"),
        ("b", "1", "P"),
        ("c", "1", "Q"),
        ("d", "7", "Q"),
        ("7", "", "Q"),
        ("e", "", "Q"),
    ]
    write_csv(table := tmp_path / "t.csv", ["image", "spot", "patient_id"], rows)
    files = [tmp_path / f"{image}.jpg" for image, *_ in rows]
    lesions, notes = lesions_of_files(files, table, TableSettings(lesion_column="spot"))
    assert lesions == ["P/1", "P/1", "Q/1", "7", "image 7", "e"] and "2 images" in notes[0]
    twins = [tmp_path / "P/1/a.jpg", tmp_path / "Q/1/a.jpg"]
    assert lesions_of_files(twins, None, TableSettings())[0] == ["P/1", "Q/1"]
    torn = [Sample(image, tmp_path, label, "L") for image, label in (("a", "mel"), ("b", "nv"))]
    assert lesions_of_samples(torn)[0] == {"a": "L (mel)", "b": "L (nv)"}
