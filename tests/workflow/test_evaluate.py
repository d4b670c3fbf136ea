"""`evaluate` on synthetic pictures."""

import html
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.core.files import read_csv, write_csv
from distlesion.data.synthetic import write_lesions
from distlesion.methods.lesion import evaluating
from distlesion.workflow.evaluation import leave_out_seen
from tests.support.browser import broken_images, chromium, visit
from tests.support.explain import PLAIN, trained_on_scans, trained_plainly


@pytest.fixture(scope="module")
def run(lesions):
    return trained_plainly(lesions)


@pytest.fixture
def outside(tmp_path):
    return write_lesions(tmp_path / "outside", lesions=20, width=64, seed=1)


def rewrite(folder, change):
    rows = change(read_csv(folder / "metadata.csv"))
    write_csv(folder / "metadata.csv", list(rows[0]), [list(row.values()) for row in rows])


def test_a_runs_own_data_gives_its_test_score(run, lesions, tmp_path, capsys):
    assert main(["evaluate", str(run), str(lesions), "--out", str(tmp_path)]) == 0
    trained, found = (json.loads((folder / "metrics.json").read_text()) for folder in (run, tmp_path))
    assert found["test"].keys() == trained["test"].keys()
    for key in ("confusion", "baseline", "groups"):
        assert found["test"][key] == trained["test"][key]
    assert found["test"]["interval"] == pytest.approx(trained["test"]["interval"])
    assert set(found["left_out"]) == {
        r["image"] for r in read_csv(run / "splits.csv") if r["split"] != "test"
    }
    assert "synthetic images" in capsys.readouterr().out


def test_a_copy_is_left_out_with_its_lesion_on_another_machine(run, lesions, outside, tmp_path, monkeypatch):
    monkeypatch.setenv("DISTLESION_CACHE", str(tmp_path / "empty"))
    trained = next(row["image"] for row in read_csv(run / "splits.csv") if row["split"] == "train")
    Image.open(lesions / "images" / f"{trained}.jpg").resize((96, 72)).save(outside / "images" / "<b>.jpg")
    rewrite(outside, lambda rows: [*rows, rows[0] | {"image_id": "<b>"}])
    left_out = distlesion.evaluate(run, outside, tmp_path / "out")["left_out"]
    assert left_out["<b>"] == left_out["synthetic_00000"] == trained and len(left_out) <= 3
    assert not left_out.keys() & {row["image"] for row in read_csv(tmp_path / "out" / "predictions.csv")}
    assert "&lt;b&gt;" in (tmp_path / "out" / "cases.html").read_text()


def test_in_a_browser_markup_stays_text_and_a_phone_needs_no_sideways_scroll(run, outside, tmp_path):
    site = "<img src=x onerror=alert(1)>"
    rewrite(outside, lambda rows: [row | {"site": site} for row in rows])
    distlesion.evaluate(run, outside, tmp_path / "out")
    with chromium() as browser:
        for name in ("report.html", "cases.html"):
            with visit(browser, (tmp_path / "out" / name).as_uri()) as page:
                if name == "report.html":
                    assert site in page.inner_text(".subgroups")
                else:
                    assert page.locator(".gallery img").count() and not broken_images(page)
                page.set_viewport_size({"width": 360, "height": 740})
                assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_another_photo_of_a_learned_lesion_is_left_out_by_its_id(run, outside, tmp_path):
    groups = {row["group"] for row in read_csv(run / "splits.csv") if row["split"] != "test"}
    again = {row["image_id"] for row in read_csv(outside / "metadata.csv") if row["lesion_id"] in groups}
    assert not distlesion.evaluate(run, outside, tmp_path / "out")["left_out"]  # generated ids name nobody
    (outside / "SYNTHETIC.txt").unlink()
    found = distlesion.evaluate(run, outside, tmp_path / "out")
    assert again and set(found["left_out"]) == again and "give them other ids" in found["notes"][-1]
    rewrite(outside, lambda rows: [row | {"lesion_id": f"B-{row['lesion_id']}"} for row in rows])
    assert not distlesion.evaluate(run, outside, tmp_path / "out")["left_out"]


@pytest.mark.parametrize("table", ["predictions.csv", "tables/mistakes.csv"])
def test_train_keeps_a_table_of_the_run_that_was_annotated(run, lesions, tmp_path, table):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / table).write_text(text := "image,label,second opinion\n7,nv,biopsy\n")
    with pytest.raises(UserError, match=r"added columns \(second opinion\)"):
        distlesion.train("demo", lesions, copy, [*PLAIN, "refer.sensitivity=0.8"])
    assert (copy / table).read_text() == text


def test_a_run_without_sketches_says_what_it_could_not_check(run, outside, tmp_path, monkeypatch):
    rewrite(outside, lambda rows: [row | {"lesion_id": f"new {row['lesion_id']}"} for row in rows])
    old = shutil.copytree(run, tmp_path / "old")
    (old / "sketches.bin").write_bytes(b"cut short")
    with pytest.raises(UserError, match="is damaged"):
        distlesion.evaluate(old, outside, tmp_path / "out")
    (old / "sketches.bin").unlink()
    assert not distlesion.evaluate(old, outside, tmp_path / "out")["notes"]  # this machine audited its images
    monkeypatch.setenv("DISTLESION_CACHE", str(tmp_path / "empty"))
    assert "only identical files" in distlesion.evaluate(old, outside, tmp_path / "out")["notes"][0]


def test_pictures_can_be_left_out_of_the_cases(run, outside, tmp_path):
    for settings in ([], ["report.images=false"]):
        distlesion.evaluate(run, outside, tmp_path / "out", settings)
        cases = (tmp_path / "out" / "cases.html").read_text()
        assert ("data:image" in cases) == ("Heat map of the wrong answer" in cases) == (not settings)


@pytest.mark.parametrize(
    ("classes", "lead", "words"),
    [
        ("synthetic_red", "Recall of synthetic_red: ", "It takes two classes to score balanced accuracy"),
        ("synthetic_red,synthetic_even", "Balanced accuracy: ", "cover 2 of the model's 4 classes"),
    ],
)
def test_it_says_what_fewer_classes_can_score(run, outside, tmp_path, capsys, classes, lead, words):
    out = tmp_path / "out"
    assert main(["evaluate", str(run), str(outside), f"data.classes=[{classes}]", "--out", str(out)]) == 0
    printed, test = capsys.readouterr().out, json.loads((out / "metrics.json").read_text())["test"]
    assert printed.startswith(lead) and words in printed
    assert words in html.unescape((out / "report.html").read_text())
    assert set(test["scope"]["classes"]) == set(classes.split(","))
    assert (test["balanced_accuracy"] is None) == ("," not in classes)


def test_a_study_with_a_supplied_test_set_of_one_class_is_reported_and_exported(lesions, tmp_path):
    data = shutil.copytree(lesions, tmp_path / "data")
    red = sorted({r["lesion_id"] for r in read_csv(data / "metadata.csv") if r["dx"] == "synthetic_red"})
    rewrite(
        data, lambda rows: [r | {"split": "test" if r["lesion_id"] in red[:3] else "train"} for r in rows]
    )
    settings = [*PLAIN, "study.conditions=[balanced]", "train.epochs=1", "ensemble.views=2"]
    metrics = distlesion.train("demo", data, tmp_path / "run", settings).metrics
    assert {own["test"]["balanced_accuracy"] for own in [metrics, *metrics["study"]["results"]]} == {None}
    assert distlesion.export(tmp_path / "run", tmp_path / "model")["test"]["interval"] is None
    for page in ("run/report.html", "model/README.md"):
        assert "only its recall can be scored" in (tmp_path / page).read_text()


def test_turning_images_off_rewrites_the_cases_and_keeps_the_time_of_format_1(run, lesions, tmp_path):
    copy, before = shutil.copytree(run, tmp_path / "run"), json.loads((run / "metrics.json").read_text())
    (copy / "run.json").write_text('{"format": 1}')
    (copy / "metrics.json").write_text(json.dumps(before | {"run": before["run"] | {"seconds": 5000}}))
    assert "data:image" in (copy / "cases.html").read_text()
    after = distlesion.train("demo", lesions, copy, [*PLAIN, "report.images=false"]).metrics
    assert "data:image" not in (copy / "cases.html").read_text()
    assert after["test"] == before["test"] and after["run"]["seconds"] > 5000


def test_an_image_that_is_lost_midway_gets_no_made_up_answer(run, outside, tmp_path, monkeypatch):
    def lose_one(found, *rest):
        found.samples[0].path.unlink()
        return leave_out_seen(found, *rest)

    monkeypatch.setattr(evaluating, "leave_out_seen", lose_one)
    with pytest.raises(UserError, match="could not be predicted"):
        distlesion.evaluate(run, outside, tmp_path / "out")


def test_a_new_rule_for_referral_is_fitted_after_a_stopped_command(run, lesions, tmp_path):
    config = shutil.copytree(run, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("sensitivity: 0.9", "sensitivity: 0.7"))
    metrics = distlesion.train("demo", lesions, config.parent, [*PLAIN, "refer.sensitivity=0.7"]).metrics
    assert metrics["trust"]["settings"]["sensitivity"] == 0.7


def test_an_evaluation_in_the_data_folder_is_not_read_as_data(run, outside):
    renamed = ["data.label_map={synthetic_even: synthetic_red, synthetic_red: synthetic_even}"]
    first, second = (distlesion.evaluate(run, outside, outside / "out", renamed) for _ in range(2))
    assert first["test"] == second["test"]


def test_scans_can_be_left_out_too(lesions, tmp_path):
    distlesion.evaluate(*trained_on_scans(lesions), tmp_path, ["report.images=false"])
    assert {"data:image" in page.read_text() for page in tmp_path.glob("*.html")} == {False}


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
    (outside / "metrics.json").write_text("[1, 2]")
    for precious in (shutil.copytree(run, tmp_path / "run"), outside, outside / "metadata.csv"):
        with pytest.raises(UserError, match="choose another --out"):
            distlesion.evaluate(run, outside, precious)


def test_it_keeps_predictions_that_were_annotated(run, outside, tmp_path):
    distlesion.evaluate(run, outside, tmp_path / "out")
    rows = read_csv(table := tmp_path / "out" / "predictions.csv")
    write_csv(table, [*rows[0], "biopsy"], [[*row.values(), "done"] for row in rows])
    with pytest.raises(UserError, match=r"predictions\.csv"):
        distlesion.evaluate(run, outside, tmp_path / "out")
    assert read_csv(table)[0]["biopsy"] == "done"
