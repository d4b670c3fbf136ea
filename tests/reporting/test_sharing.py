"""What people pass on names no patient: report.html, a sweep's report, and all of an export."""

import json
import shutil

import pytest
import yaml

import distlesion
from distlesion.core.errors import TrainingError
from distlesion.data.synthetic import write_lesions
from distlesion.inference.gradcam import GradCam
from distlesion.methods.lesion.study import shallow
from distlesion.methods.lesion.trials import Classifiers
from distlesion.methods.registry import load_recipe
from distlesion.reporting.sharing import WITHHELD, shareable_yaml
from distlesion.settings.recipes import RECIPES
from tests.support.explain import PLAIN
from tests.support.telltale import NAME, assert_shareable, named_copy


@pytest.fixture(scope="module")
def clinic(lesions, tmp_path_factory):
    """A recipe, data with a fault of each kind that the audit names files for, and settings that quote it."""
    home = tmp_path_factory.mktemp("clinic") / NAME
    data = named_copy(
        lesions,
        home / f"{NAME} photos",
        source=lambda n: f"/home/{NAME}/camera",
        sex=lambda n: f"ask {NAME}" if n == 5 else "F",
        fitzpatrick=lambda n: f"as {NAME}'s mother {n}",
        site=lambda n: f"where {NAME} had scar {n}",
        **{f"{NAME}_visit_id": lambda n: f"{NAME}{n % 3}"},
    )
    images = data / "images"
    shutil.copy(images / f"{NAME}_0.jpg", images / f"{NAME}_50.jpg")
    shutil.copy(images / f"{NAME}_1.jpg", images / f"{NAME} without a row.jpg")
    (images / f"{NAME}_2.jpg").write_text("damaged")
    (data / f"{NAME} letter.txt").write_text("Dear colleague")
    settings = [*PLAIN, "data.skip_bad=true", f"data.images={images}", f"data.label_map={{{NAME}: null}}"]
    return shutil.copy(RECIPES / "demo.yaml", home / f"{NAME}.yaml"), data, settings


@pytest.fixture(scope="module")
def run(clinic):
    recipe, data, settings = clinic
    return distlesion.train(recipe, data, data.with_name(f"{NAME} run"), settings).path


def test_a_runs_cases_are_apart_from_its_report(run):
    # The charts are blank here, so their numbers and labels stand for them.
    charted = [run / "tables" / f"{path.stem}.csv" for path in run.glob("figures/*")]
    assert_shareable(run / "report.html", *charted, *run.glob("tables/*.tex"))
    report, cases = ((run / name).read_text() for name in ("report.html", "cases.html"))
    assert 'href="cases.html"' in report and "Files that cannot be used" in report
    for words in ("Patient data.", "data:image", 'class="heat-maps"', "Duplicates", f"{NAME}_2.jpg"):
        assert words in cases
    assert "unnamed source 1" in report and f"Unnamed source 1: /home/{NAME.lower()}/camera" in cases


def test_a_subgroup_of_one_patient_shows_no_diagnosis(run):
    rows = (run / "report.html").read_text().partition('data-name="subgroups"')[2].partition("</table>")[0]
    alone = [row for row in rows.split("<tr") if "<small>(1)</small>" in row]
    assert alone and not any("title=" in row or " of " in row for row in alone)


def test_an_export_names_nobody(run, tmp_path):
    distlesion.export(run, tmp_path / "model")
    assert_shareable(tmp_path / "model")


def test_an_evaluation_names_neither_its_data_nor_the_runs(run, clinic, tmp_path):
    new = write_lesions(tmp_path / "new", lesions=12, width=64, seed=1)
    folders = [named_copy(new, tmp_path / f"{NAME} again"), shutil.copytree(clinic[1], tmp_path / NAME)]
    found = distlesion.evaluate(run, folders, tmp_path / "out", ["data.skip_bad=true"])
    assert_shareable(tmp_path / "out" / "report.html")
    cases = (tmp_path / "out" / "cases.html").read_text()
    assert "Patient data." in cases and "data:image" in cases and next(iter(found["left_out"])) in cases


def fail(*_):
    raise OSError(f"cannot read /photos/{NAME}_7.jpg")


def test_a_studys_errors_are_among_its_cases(clinic, tmp_path, monkeypatch):
    recipe, data, settings = clinic
    monkeypatch.setattr(GradCam, "__call__", fail)
    monkeypatch.setattr(
        shallow, "fit_shallow", lambda dataset, run, each: (each.name, f"{NAME}_8.jpg is odd")
    )
    study = ["study.conditions=[balanced]", "study.shallow=[forest]", "grid.heads=[linear]", "train.epochs=1"]
    with pytest.raises(TrainingError):
        distlesion.train(recipe, data, tmp_path, settings + study)
    assert_shareable(tmp_path / "report.html")
    assert "1 model failed" in (tmp_path / "report.html").read_text()
    assert all(f"{NAME}_{n}.jpg" in (tmp_path / "cases.html").read_text() for n in (7, 8))


def test_a_sweeps_report_quotes_no_error_or_path(clinic, tmp_path, monkeypatch):
    recipe, data, settings = clinic
    trial = Classifiers.__call__
    monkeypatch.setattr(Classifiers, "__call__", lambda own, values: (trial if values else fail)(own, values))
    distlesion.tune(recipe, data, tmp_path, [*settings, "tune.trials=2", "train.epochs=1"])
    assert_shareable(tmp_path / "report.html")
    assert "Trial 1 failed" in (tmp_path / "report.html").read_text()
    assert f"{NAME}_7.jpg" in (tmp_path / "trials.csv").read_text()


def test_the_same_command_renews_a_report_that_has_no_cases_beside_it(run, clinic, tmp_path):
    recipe, data, settings = clinic
    old = shutil.copytree(run, tmp_path / "run")
    (old / "cases.html").replace(old / "report.html")
    before = json.loads((old / "metrics.json").read_text())
    assert distlesion.train(recipe, data, old, settings).metrics["test"] == before["test"]
    assert_shareable(old / "report.html")
    assert NAME in (old / "cases.html").read_text()


@pytest.mark.parametrize("recipe", ["quick", "oct"])
def test_settings_are_quoted_but_for_free_text(recipe):
    config = load_recipe(recipe)
    assert yaml.safe_load(shareable_yaml(config))["train"]["epochs"] == config.train.epochs
    texts = ["data.masks", "data.sheet", "data.patient_column", "grid.weights", "wandb.group"]
    given = dict.fromkeys(texts, NAME) | {"data.classes": [NAME], "data.label_map": {NAME: "mel"}}
    quoted = shareable_yaml(load_recipe(recipe, given | {"grid.pretrained": True}))
    assert NAME not in quoted and quoted.count(WITHHELD) >= len(given)
