import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.svm import SVC

import distlesion
from distlesion.core.errors import TrainingError, UserError
from distlesion.core.files import read_csv, write_text
from distlesion.core.storage import StorageError
from distlesion.data.batches import Batches
from distlesion.data.dataset import Dataset
from distlesion.data.splits import Split, SplitRow
from distlesion.execution.executor import Executor
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.lesion.study import kernels, shallow
from distlesion.methods.lesion.study.forests import Forests
from distlesion.methods.lesion.study.inputs import flat_pixels, training_rows
from distlesion.methods.lesion.study.settings import CONDITIONS, SvmConfig
from distlesion.methods.lesion.study.stage import Study
from distlesion.methods.lesion.study.svm import search_svm
from distlesion.methods.registry import load_recipe
from distlesion.models.architecture import Architecture
from distlesion.models.network import Network, empty_network
from distlesion.models.views import take_view
from distlesion.runs.folder import RunFolder
from tests.support.browser import chromium, cut_off, visit
from tests.support.reports import Page

TINY = {
    "compute.ray": False,
    "compute.device": "cpu",
    "compute.cpus": 1,
    "data.size": 32,
    "train.epochs": 1,
    "train.epoch_size": 8,
    "train.batch_size": 4,
    "study.max_size": 8,
    "study.trees": 5,
    "study.hybrid.trees": [3, 6],
    "study.svm.c": [1, 100],
    "study.svm.gamma": [0.001, 1],
}


def pictures(count, side, classes=3, seed=0):
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).integers(0, 200, (count, side, side, 3))
    return (noise + 40 * (np.arange(3) == labels[:, None])[:, None, None]).astype(np.uint8), labels


@pytest.mark.parametrize(
    ("backbone", "low", "high", "convolutions"), [("basic_cnn", 8e6, 9e6, 2), ("proposed_cnn", 55e4, 65e4, 7)]
)
def test_cnns_have_the_papers_sizes_and_take_any_side(backbone, low, high, convolutions):
    network = empty_network(Architecture(backbone, ("linear",), 3, 128))
    assert low < sum(parameter.numel() for parameter in network.parameters()) < high
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in network.modules()) == convolutions
    network = Network(Architecture(backbone, ("linear",), 5, 37))
    images = torch.from_numpy(pictures(2, 37)[0])
    assert network(images).shape == (2, 1, 5)
    assert network.mean.tolist() == [0] * 3 and network.std.tolist() == [255] * 3
    assert torch.equal(network.frozen(images), network.frozen(images))


def test_shallow_models_and_cnns_learn_from_the_same_rows():
    labels = ["a"] * 80 + ["b"] * 16 + ["c"] * 4
    split = Split(
        [SplitRow(str(row), label, str(row), "train", None, "") for row, label in enumerate(labels)]
    )
    for spec in list_classifiers(load_recipe("light-cnn"))[:4]:
        rows, balanced = training_rows(spec, split), spec.condition.startswith("balanced")
        batches = Batches(np.zeros(100), split.labels(split.rows), 3, spec.batch_settings)
        assert [int(row.image) for row in rows] == batches._rows.tolist()
        assert batches.shares == pytest.approx([1 / 3] * 3 if balanced else [0.8, 0.16, 0.04])
        sample = Counter(row.label for row in training_rows(spec, split, 10))
        assert list(sample.values()) == ([3, 3, 3] if balanced else [8, 1, 1])


@pytest.mark.parametrize(("side", "views"), [(6, 1), (7, 1), (6, 4), (7, 4)])
def test_kernels_are_those_of_the_flipped_pixels(side, views, monkeypatch):
    monkeypatch.setattr(kernels, "BAND", 20)
    training, others = pictures(5, side)[0], pictures(3, side, seed=1)[0]
    flat = flat_pixels(training, views).astype(float)
    seen = torch.cat([take_view(torch.from_numpy(training), side, view) for view in range(views)])
    assert flat == pytest.approx(seen.flatten(1).numpy() / 255)
    own, across = kernels.Products.of(training, training, views), kernels.Products.of(others, training, views)
    assert kernels.among_views(own.rbf(0.1)) == pytest.approx(rbf_kernel(flat, gamma=0.1), rel=1e-4)
    expected = polynomial_kernel(flat_pixels(others), flat, gamma=1 / own.scale, coef0=0)
    assert np.hstack(across.poly()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("classes", "views"), [(2, 1), (3, 4)])
def test_svm_search_agrees_with_plain_fits_of_the_papers_grid(classes, views):
    parts = {
        part: pictures(30, 4, classes, seed) for seed, part in enumerate(("train", "validation", "test"))
    }
    images, labels = ({part: own[index] for part, own in parts.items()} for index in (0, 1))
    del labels["test"]
    scores, facts = search_svm(images, labels, classes, views, SvmConfig())

    def plain(settings, part):
        model = SVC(**settings, break_ties=True)
        model.fit(flat_pixels(images["train"], views), np.tile(labels["train"], views))
        return model.predict(flat_pixels(images[part]))

    assert len(facts["search"]) == 32
    # With equal classes and a nearly constant kernel, rounding decides; those fits are no use either way.
    useful = [entry for entry in facts["search"] if entry["settings"]["gamma"] >= 0.1]
    found = [entry["validation"]["balanced_accuracy"] for entry in useful]
    truth = labels["validation"]
    assert found == pytest.approx(
        [balanced_accuracy_score(truth, plain(entry["settings"], "validation")) for entry in useful]
    )
    assert balanced_accuracy_score(truth, scores[:30].argmax(1)) >= max(found) > 0.6
    assert (scores[30:].argmax(1) == plain(facts["chosen"], "test")).all()


def test_svm_survives_bright_full_size_images_and_says_when_it_stopped():
    images, labels = pictures(9, 128)
    parts = dict.fromkeys(("train", "validation", "test"), images | 192)
    scores, facts = search_svm(parts, dict.fromkeys(parts, labels), 3, 4, SvmConfig(max_iterations=1))
    assert np.isfinite(scores).all() and not any(entry["converged"] for entry in facts["search"])


def test_sliced_forests_are_the_forests_of_their_sizes():
    images, labels = pictures(30, 3, classes=2)
    inputs = flat_pixels(images)
    found = Forests(inputs, 2 * labels, [7, 3], seed=5, threads=2).probabilities(inputs, 3)
    for index, size in enumerate((3, 7)):
        plain = RandomForestClassifier(size, random_state=5).fit(inputs, labels)
        assert found[:, index, ::2] == pytest.approx(plain.predict_proba(inputs))


@pytest.fixture(scope="module")
def finished(lesions, tmp_path_factory):
    return distlesion.train("light-cnn", lesions, tmp_path_factory.mktemp("study") / "run", TINY)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.path, tmp_path / "run")


@pytest.fixture
def fitted(monkeypatch):
    names, fit = [], shallow._fit
    monkeypatch.setattr(shallow, "_fit", lambda *given: (names.append(given[-1].name), fit(*given)))
    return names


def test_every_model_is_compared_in_the_metrics_tables_and_report(finished):
    study, run = finished.metrics["study"], finished.path
    results = {(own["model"], own["condition"]): own for own in study["results"]}
    models = ("basic_cnn", "proposed_cnn", "svm", "forest")
    assert list(results) == [(m, c) for m in models for c in CONDITIONS] + [("hybrid", "balanced-augmented")]
    for name, member in finished.metrics["members"].items():
        own = results[member["backbone"], name.partition(".")[2]]
        assert own["test"]["balanced_accuracy"] == member["test"]["balanced_accuracy"]
    best = results[tuple(study["best"].values())]["validation"]["balanced_accuracy"]
    assert best == max(own["validation"]["balanced_accuracy"] for own in results.values()) > 0.5

    page = Page((run / "report.html").read_text())
    for row, own in zip(read_csv(run / "study.csv"), results.values(), strict=True):
        assert float(row["accuracy"]) == own["test"]["accuracy"] and row["synthetic"] == "True"
        assert f"{own['test']['balanced_accuracy']:.1%}" in page.text
    assert [row["trees"] for row in read_csv(run / "study_hybrid.csv")] == ["3", "6"]
    assert len(read_csv(run / "study_svm.csv")) == 4 * 8
    assert "for comparison only" in page.text and "shrank their images to 8 px" in page.text
    assert "held them to a sample" not in page.text
    weights = finished.metrics["layers"]["proposed_cnn"]["inputs"].values()
    assert "proposed_cnn " + " ".join(f"{weight:.1%}" for weight in weights) in page.text
    assert {path.suffix for path in (run / "shallow").rglob("*") if path.is_file()} == {".arrow", ".json"}


def test_the_studys_tables_fit_a_phone_and_a_sheet_of_paper(finished):
    with chromium() as browser, visit(browser, (finished.path / "report.html").as_uri()) as page:
        assert not cut_off(page)
    results = finished.metrics["study"]["results"]
    assert len(read_csv(finished.path / "tables/study.csv")) == len(results)
    assert len(list(finished.path.glob("figures/confusion_*.svg"))) == len(results)
    cells = read_csv(finished.path / "tables/confusion_hybrid_balanced_augmented.csv")
    assert [int(row["images"]) for row in cells] == np.ravel(results[-1]["test"]["confusion"]).tolist()


def test_only_what_a_changed_setting_touches_is_fitted_again(lesions, finished, copy, fitted):
    assert distlesion.train("light-cnn", lesions, copy, TINY).metrics == finished.metrics
    changed = {"study.max_images": 30, "study.shallow": ["forest", "hybrid"]}
    distlesion.train("light-cnn", lesions, copy, TINY | changed)
    assert {"forest/imbalanced", "forest/imbalanced-augmented"} <= set(fitted)
    assert all(name.startswith("forest") for name in fitted) and not (copy / "study_svm.csv").exists()
    assert "a sample of about 30 training images" in Page((copy / "report.html").read_text()).text
    fitted.clear()
    assert distlesion.train("light-cnn", lesions, copy, TINY).metrics["study"] == finished.metrics["study"]
    assert not fitted


def test_an_outage_while_the_time_is_saved_costs_no_shallow_model(lesions, copy, fitted, monkeypatch):
    def write(*_):
        if fitted:
            raise StorageError("no answer")

    monkeypatch.setattr(RunFolder, "write_seconds", write)
    monkeypatch.setattr("distlesion.data.preparation.DECODER_VERSION", 99)  # which refits nothing either
    study = distlesion.train("light-cnn", lesions, copy, TINY | {"study.hybrid.trees": [2]}).metrics["study"]
    assert fitted == ["hybrid/balanced-augmented"] and not study["failed"]


@pytest.mark.parametrize("broken", [(shallow, "Forests"), (Executor, "map")])
def test_a_failure_is_reported_and_the_same_command_mends_it(lesions, copy, monkeypatch, broken):
    def fail(*_):
        raise MemoryError("no room")

    settings = TINY | {"study.hybrid.trees": [2]}
    with monkeypatch.context() as patch:
        patch.setattr(*broken, fail)
        with pytest.raises(TrainingError, match=r"hybrid/balanced-augmented: .*MemoryError"):
            distlesion.train("light-cnn", lesions, copy, settings)
    assert "1 model failed. The figures are for the 16" in Page((copy / "report.html").read_text()).text
    study = distlesion.train("light-cnn", lesions, copy, settings).metrics["study"]
    assert len(study["results"]) == 17 and not study["failed"]


def test_under_kfold_each_fold_chooses_for_itself(lesions, tmp_path):
    settings = {"split.protocol": "kfold", "split.folds": 2, "grid.backbones": ["proposed_cnn"]}
    settings |= {"study.conditions": ["balanced-augmented"]}
    metrics = distlesion.train("light-cnn", lesions, tmp_path, TINY | settings).metrics
    results = metrics["study"]["results"]
    assert [len(own["chosen"]) for own in results] == [0, 2, 2, 2]
    assert all(own["validation"]["images"] == metrics["validation"]["images"] for own in results)
    assert results[0]["test"]["confusion"] == metrics["test"]["confusion"]


def test_a_hybrid_fails_with_its_cnn(finished):
    config, run = load_recipe("light-cnn", TINY), RunFolder(finished.path)
    specs, stages = list_classifiers(config), SimpleNamespace(run=run, failed={})
    study = Study(config, specs).run(stages, specs[:-1], Dataset(run.read_split(), {}))
    assert list(stages.failed) == ["hybrid/balanced-augmented"] and len(study["results"]) == 15


@pytest.mark.parametrize(
    ("setting", "source"),
    [
        ("grid.backbones=[basic_cnn,resnet18]", "resnet18/linear.balanced-augmented"),
        ("grid.backbones=[proposed_cnn,resnet18]", "proposed_cnn/linear.balanced-augmented"),
        ("study.conditions=[imbalanced,balanced]", "proposed_cnn/linear.balanced"),
    ],
)
def test_the_hybrid_follows_the_commands_backbones_and_conditions(setting, source):
    config = load_recipe("light-cnn", [setting])
    models = Study(config, list_classifiers(config)).shallow
    assert [each.spec.name for each in models if each.model == "hybrid"] == [source]


def test_the_dry_run_names_the_shallow_models(lesions, tmp_path):
    plan = distlesion.train("light-cnn", lesions, tmp_path / "run", TINY, dry_run=True).plan
    assert all(name in plan for name in ("svm: imbalanced", "forest: imbalanced", "hybrid: balanced-aug"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.balance=0.5", "set train.balance=0"),
        ("train.logit_adjust=1", "set train.logit_adjust=0"),
        ("study.hybrid.backbone=resnet18", "The hybrid needs resnet18"),
        ("study.conditions=[]", "study.conditions is empty"),
        ("study.shallow=[svm,svm]", "each value once"),
        ("study.svm.gamma=[0]", "above 0"),
        ("study.svm.c=[nan]", "above 0"),
        ("study.hybrid.trees=[]", "is empty"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused_at_once(lesions, tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        distlesion.train("light-cnn", lesions, tmp_path / "run", [setting, "compute.ray=false"])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model", "name"), [("svm", "fe68fbca561f"), ("forest", "e07be08dc4fa"), ("hybrid", "b747ee7184c0")]
)
def test_a_shallow_model_keeps_the_name_of_its_folder(tmp_path, model, name):
    """These are the names in version 0.4.0. They hash reprs, and under others a saved run is fitted again."""
    spec, run = list_classifiers(load_recipe("light-cnn"))[-1], RunFolder(tmp_path)
    parts = ["train"] * 4 + ["validation", "test"]
    rows = [SplitRow(f"i{n}", "ab"[n % 2], f"g{n}", part, None, f"s{n}") for n, part in enumerate(parts)]
    write_text(run.network(spec.name).weights, "weights")
    folder = shallow.Shallow(model, spec).folder(run, Dataset(Split(rows), {}))
    assert folder.path == tmp_path / "shallow" / model / f"balanced-augmented.{name}"
