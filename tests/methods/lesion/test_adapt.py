import shutil

import numpy as np
import pytest
from PIL import Image

import distlesion
from distlesion import UserError
from distlesion.core.display import Display
from distlesion.core.files import read_csv
from distlesion.data.reading.reader import read_manifest
from distlesion.data.synthetic import write_lesions
from distlesion.methods.lesion.adapt.first import FirstModel
from distlesion.methods.lesion.adapt.recipe import adapted_recipe
from distlesion.methods.registry import load_recipe
from distlesion.runs.exports import model_folder
from distlesion.runs.folder import RunFolder
from distlesion.training import running
from distlesion.training.checkpoints import load_tensors
from distlesion.workflow.splitting import audit_and_split
from tests.support.training import TINY, Stop

HERE = ["compute.ray=false", "report.explained=0"]
SHORT = [*HERE, "train.epochs=2", "train.epoch_size=16", "train.batch_size=8"]


@pytest.fixture(scope="module")
def first(lesions, tmp_path_factory):
    settings = [*TINY, *HERE, "grid.heads=[linear,se]", "grid.share_trunk=true"]
    settings += ["data.per=lesion", "titles={synthetic_red: Red, synthetic_pale: Pale}"]
    settings += ["refer.classes=[synthetic_ragged]", "refer.sensitivity=0.8"]
    return distlesion.train("demo", lesions, tmp_path_factory.mktemp("first") / "run", settings).path


@pytest.fixture(scope="module")
def clinic(first, lesions, tmp_path_factory):
    """Class folders of other pictures, and copies of the first model's training and validation images."""
    root = tmp_path_factory.mktemp("clinic")
    other = write_lesions(root / "other", lesions=50, width=48, seed=7)
    for row in read_csv(other / "metadata.csv"):
        (folder := root / "data" / row["dx"].upper()).mkdir(parents=True, exist_ok=True)
        shutil.copy(other / "images" / f"{row['image_id']}.jpg", folder / f"own{row['image_id']}.jpg")
    for row in RunFolder(first).read_learned()[:20]:
        shutil.copy(
            lesions / "images" / f"{row.image}.jpg", root / "data" / row.label.upper() / f"old{row.image}.jpg"
        )
    return root / "data"


@pytest.fixture
def with_ids(clinic):
    """The clinic's own pictures as a table with lesion ids. They are marked as synthetic."""
    return clinic.parent / "other"


def classes_of(run):
    return RunFolder(run).read_model()["classes"]


def test_a_stopped_run_continues_with_what_the_model_knew_and_remembers_its_images(
    first, clinic, lesions, tmp_path, monkeypatch
):
    old, out = classes_of(first), tmp_path / "run"
    settings = [*SHORT, f"data.label_map={{{old[0].upper()}: zebra}}"]
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(running, "train_epochs", lambda *_: (_ for _ in ()).throw(Stop))
        distlesion.adapt(first, clinic, out, settings)
    name = "test_resnet/linear+se"
    start, learnt = (
        load_tensors(RunFolder(out).network(name).start)[0],
        load_tensors(RunFolder(first).network(name).weights)[0],
    )
    for key in ("heads.0.weight", "heads.1.shortcut.bias"):
        np.testing.assert_array_equal(start[key][:-1], learnt[key][1:])
    np.testing.assert_array_equal(start["trunk.conv1.0.weight"], learnt["trunk.conv1.0.weight"])

    moved = shutil.copytree(first, tmp_path / "moved")
    metrics = distlesion.adapt(moved, clinic, out, settings).metrics
    assert metrics["classes"] == [*map(str.upper, old[1:]), "zebra"] and not list(out.rglob("start.*"))
    assert {row.split for row in RunFolder(out).read_split().rows if row.image.startswith("old")} == {"train"}
    adapted = metrics["adapted"]
    assert adapted["all"]["balanced_accuracy"]["after"]["value"] == pytest.approx(
        metrics["test"]["balanced_accuracy"]
    )
    assert not adapted["classes"]["zebra"]["known"] and adapted["classes"]["zebra"]["before"] == 0
    assert "Before and after" in (page := (out / "report.html").read_text()) and str(moved) not in page

    left_out = distlesion.evaluate(
        out, lesions, tmp_path / "scored", [f"data.label_map={{{old[0]}: zebra}}"]
    )["left_out"]
    assert {row.image for row in RunFolder(first).read_learned()} <= set(left_out)
    with pytest.raises(UserError, match="a different trained model"):
        distlesion.adapt(shutil.copytree(out, tmp_path / "copy"), clinic, out, settings)
    with pytest.raises(UserError, match="is the first model"):
        distlesion.adapt(out, clinic, out, settings)

    source = FirstModel(load_recipe("demo", {"adapt.model": out})).source()
    assert (source["recipe"], source["data"]) == ("demo", "synthetic data and then other data")
    assert source["images"] == len(RunFolder(out).read_learned())


def test_the_light_mode_changes_no_network(first, clinic, tmp_path, monkeypatch):
    result = distlesion.adapt(first, clinic, tmp_path / "run", ["adapt.light=true"])
    before, after = (
        load_tensors(RunFolder(run).network("test_resnet/linear+se").weights)[0]
        for run in (first, result.path)
    )
    assert all(before[key].equal(after[key]) for key in before if not key.startswith("familiarity"))
    counts = result.metrics["run"]["counts"]
    assert sum(counts["validation"].values()) > 3 * sum(counts["test"].values())
    monkeypatch.setattr("distlesion.methods.lesion.adapt.before.Predictor", None)  # its answers are saved
    again = distlesion.adapt(first, clinic, result.path, ["adapt.light=true", "report.mistakes=1"])
    assert again.metrics["adapted"] == result.metrics["adapted"]
    assert "No network was trained" in (result.path / "report.html").read_text()
    assert RunFolder(result.path).read_counts() == counts["validation"]  # which `prevalence` divides by
    assert RunFolder(result.path).read_model()["synthetic"] and not result.metrics["synthetic"]


def test_names_referral_and_answers_by_lesion_carry_over_where_they_can(first, clinic, with_ids):
    def recipe(data, *settings):
        return adapted_recipe(RunFolder(first), [data], settings)

    own = recipe(clinic, "data.label_map={SYNTHETIC_PALE: melanoma}", "titles={melanoma: MM}")
    assert own.titles == {"SYNTHETIC_RED": "Red", "melanoma": "MM"}
    assert (own.refer.classes, own.refer.sensitivity) == (["SYNTHETIC_RAGGED", "melanoma"], 0.8)
    assert (own.data.per, recipe(with_ids).data.per) == ("image", "lesion")
    own = recipe(
        with_ids, "data.per=image", "refer.classes=[]", "per_backbone={test_resnet: {train.lr: 0.1}}"
    )
    assert (own.data.per, own.refer.classes) == ("image", [])
    assert own.per_backbone["test_resnet"].items() >= {("train.lr", 0.1), ("data.size", 32)}


def test_folds_never_hold_out_what_the_first_model_learned_from(first, clinic, tmp_path):
    config = adapted_recipe(RunFolder(first), [clinic], ["split.protocol=kfold"])
    manifest = read_manifest([clinic], config.data)
    split = audit_and_split(manifest, config, RunFolder(tmp_path), Display(), RunFolder(first))[1]
    learned = {row for row in split.rows if row.image.startswith("old")}
    assert len(learned) == 20 and all(learned <= set(split.part("train", fold)) for fold in split.folds)


def test_a_run_that_stopped_before_learning_may_change_and_gain_a_segmenter(
    first, with_ids, tmp_path, monkeypatch
):
    out = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(running, "train_epochs", lambda *_: (_ for _ in ()).throw(Stop))
        distlesion.adapt(first, with_ids, out, [*SHORT, "split.test=0.4"])
    trained = distlesion.train(
        "demo", with_ids, shutil.copytree(out, tmp_path / "plain"), [*TINY, *SHORT[:2]]
    )
    assert not RunFolder(trained.path).origin.exists()
    (masks := tmp_path / "masks").mkdir()
    for file in (with_ids / "images").iterdir():
        mask = Image.new("L", Image.open(file).size)
        mask.paste(255, (8, 8, 30, 28))
        mask.save(masks / f"{file.stem}_segmentation.png")
    segment = {"enabled": "true", "size": 32, "width": 4, "depth": 2, "epochs": 1, "epoch_size": 8}
    settings = [*SHORT, f"data.masks={masks}", *(f"segment.{key}={own}" for key, own in segment.items())]
    metrics = distlesion.adapt(first, with_ids, out, settings).metrics
    assert metrics["segmenter"] and metrics["test"]["per"] == "lesion"
    assert metrics["run"]["groups"]["test"] < 12  # of 50 lesions


def test_the_audit_records_that_the_first_models_images_could_not_be_checked(released, clinic):
    (released / "lesion-export/digests.txt").unlink(missing_ok=True)
    config, model = load_recipe("demo"), model_folder(released / "lesion-export")
    manifest = read_manifest([clinic], config.data)
    found = audit_and_split(manifest, config, RunFolder(released / "new"), Display(), model)[0]
    assert any("could not be checked" in own for own in found.skipped)


def test_classes_join_by_name_case_or_diagnosis_but_never_two_to_one(first):
    model = FirstModel(load_recipe("demo", {"adapt.model": first}))
    object.__setattr__(model.model, "classes", ["mel", "nv", "bcc", "rash"])
    found = model.join(["Melanoma", "blue nevus", "dermal nevus", "BCC", "rash", "Rash", "other"])
    assert found == {"Melanoma": "mel", "BCC": "bcc", "rash": "rash"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["grid.heads=[soft]"], "has no network"),
        (["data.size=64"], "cannot change data.size"),
        (["adapt.light=true", "data.label_map={OLD: zebra}"], "cannot teach the model zebra"),
    ],
)
def test_what_cannot_be_adapted_is_refused(first, clinic, tmp_path, settings, message):
    settings = [own.replace("OLD", classes_of(first)[0].upper()) for own in settings]
    with pytest.raises(UserError, match=message):
        distlesion.adapt(first, clinic, tmp_path / "run", [*HERE, *settings], dry_run=True)


def test_released_models_adapt_unless_they_are_oct(released, clinic):
    for model in ("lesion-run", "lesion-export"):
        assert (
            "the first model's"
            in distlesion.adapt(released / model, clinic, released / "new", HERE, dry_run=True).plan
        )
    with pytest.raises(UserError, match="cannot be adapted"):
        distlesion.adapt(released / "oct-run", clinic, released / "new")
