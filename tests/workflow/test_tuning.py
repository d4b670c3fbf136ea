"""Whole sweeps of tiny networks."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import distlesion
from distlesion import UserError
from distlesion.core.errors import TrainingError
from distlesion.core.files import read_csv, write_csv
from distlesion.execution.executor import Executor
from distlesion.methods.lesion import trials as classifiers
from distlesion.methods.registry import load_recipe
from distlesion.sweep.search import Search
from distlesion.sweep.space import read_space
from distlesion.training.cohorts import Cohort

TINY = [
    *("data.size=32", "grid.backbones=[test_resnet]", "grid.heads=[linear]", "train.epochs=2"),
    *("train.epoch_size=32", "train.batch_size=8", "tune.trials=3", "compute.ray=false", "compute.threads=1"),
]


def tune(data, out, *settings):
    return distlesion.tune("demo", data, out, [*TINY, *settings])


def history(run, network):
    return json.loads((run / "networks" / network / "result.json").read_text())["history"]


@pytest.fixture(scope="module")
def swept(lesions, tmp_path_factory):
    return tune(lesions, tmp_path_factory.mktemp("sweep") / "run")


@pytest.fixture
def started(monkeypatch):
    """The networks and dataset of every cohort that a trial starts."""
    calls, start = [], classifiers.start_cohort

    def spy(cohort, dataset, *rest):
        calls.append((cohort.specs, dataset))
        return start(cohort, dataset, *rest)

    monkeypatch.setattr(classifiers, "start_cohort", spy)
    return calls


def test_the_files_of_a_sweep(swept):
    rows = read_csv(swept.path / "trials.csv")
    assert [row["trial"] for row in rows] == ["1", "2", "3"]
    assert (rows[0]["state"], rows[0]["train.lr"]) == ("complete", "0.002")
    assert swept.best.score >= float(rows[0]["validation_balanced_accuracy"])
    assert load_recipe(swept.path / "best.yaml") == swept.best_config
    page = (swept.path / "report.html").read_text()
    for text in (page, swept.describe()):
        assert "optimistic" in text and "synthetic" in text
    assert "<svg" in page and 'href="http' not in page and "<script" not in page


def test_a_sweeps_charts_are_saved_with_their_numbers(swept, lesions, tmp_path, drawn_charts):
    run = tune(lesions, shutil.copytree(swept.path, tmp_path / "run")).path
    assert {"learning", "train_lr", "train_balance"} <= {path.stem for path in run.glob("figures/*.pdf")}
    scores = {
        int(row["trial"]): row["validation_balanced_accuracy"]
        for row in read_csv(run / "tables/train_lr.csv")
    }
    assert float(scores[swept.best.number]) == swept.best.score and len(scores) == 3


def test_only_an_unfinished_sweep_starts_ray_early(swept, lesions, tmp_path, monkeypatch):
    starts, run = [], shutil.copytree(swept.path, tmp_path / "run")
    monkeypatch.setattr(Executor, "start", lambda _, expected: starts.append(expected))
    tune(lesions, run)
    assert not starts
    (run / "best.yaml").unlink()
    tune(lesions, run)
    assert starts == [None]


def test_best_yaml_keeps_the_split_under_another_seed(swept, lesions, tmp_path):
    settings = ["seed=7", "train.epochs=1", "report.explained=0"]
    run = distlesion.train(swept.path / "best.yaml", lesions, tmp_path, settings).path
    assert (run / "splits.csv").read_bytes() == (swept.path / "splits.csv").read_bytes()


def test_a_study_that_train_would_refuse_is_not_searched(lesions, tmp_path):
    with pytest.raises(UserError, match="must not rebalance"):
        distlesion.tune("light-cnn", lesions, tmp_path, ["train.balance=0.5", "compute.ray=false"])


def test_best_yaml_trains_what_the_winner_trained_on_the_same_split(lesions, tmp_path, started):
    """The recipe's own rate diverges, so the winner must overrule per_backbone."""
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        "grid: {backbones: [test_resnet, test_efficientnet], heads: [linear], pretrained: false}\n"
        "split: {protocol: kfold, folds: 2}\n"
        "data: {size: 32}\n"
        "train: {epochs: 2, epoch_size: 16, batch_size: 8}\n"
        "per_backbone: {test_resnet: {train.lr: 1e30},\n"
        "               test_efficientnet: {train.epochs: 1, data.crop: 0.9}}\n"
        "compute: {ray: false, threads: 1}\n"
        "tune: {trials: 2, backbones: [test_resnet, test_efficientnet],\n"
        "       space: {train.lr: 0.001 to 0.01 log, data.size: [36, 40]}}\n"
    )
    sweep = distlesion.tune(recipe, lesions, tmp_path / "sweep")
    assert [trial.state for trial in sweep.trials] == ["diverged", "complete"]
    assert "1 failed" in sweep.describe() and "not finite" in (sweep.path / "trials.csv").read_text()

    test = {row["image"] for row in read_csv(sweep.path / "splits.csv") if row["split"] == "test"}
    assert test and started
    for _, dataset in started:
        assert not test & {*dataset.sources, *(row.image for row in dataset.split.rows)}

    run = distlesion.train(sweep.path / "best.yaml", lesions, tmp_path / "run").path
    assert (run / "splits.csv").read_bytes() == (sweep.path / "splits.csv").read_bytes()
    last = [history(run, f"{name}/linear.fold1")[-1] for name in ("test_resnet", "test_efficientnet")]
    for key, own in (("validation_loss", "validation_loss"), ("validation_balanced_accuracy", "score")):
        assert sweep.best.steps[-1][own] == pytest.approx((last[0][key] + last[1][key]) / 2, abs=1e-9)
    with pytest.raises(UserError, match="the work of `train`"):
        distlesion.tune(recipe, lesions, run)


def test_a_broken_sweep_repeats_no_finished_trial(swept, lesions, tmp_path, started, monkeypatch):
    loop = classifiers.train_epochs

    def interrupted(*arguments):
        if len(started) == 2:
            raise KeyboardInterrupt
        return loop(*arguments)

    monkeypatch.setattr(classifiers, "train_epochs", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tune(lesions, tmp_path / "run")
    resumed = tune(lesions, tmp_path / "run")
    assert len(started) == 4
    assert [(t.values, t.score) for t in resumed.trials] == [(t.values, t.score) for t in swept.trials]
    assert tune(lesions, tmp_path / "run").trials == resumed.trials and len(started) == 4
    assert tune(lesions, tmp_path / "run", "tune.trials=4").trials[:3] == resumed.trials and len(started) == 5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epochs=3", "train.epochs was 2 and is now 3"),
        ("seed=1", "seed was 0"),
        ("tune.space={train.lr: 0.001 to 0.1 log}", "train.lr was 0.0003 to 0.02 log"),
    ],
)
def test_other_settings_are_refused(swept, lesions, setting, message):
    with pytest.raises(UserError, match=message):
        tune(lesions, swept.path, setting)


def test_other_data_is_refused(swept, lesions, tmp_path):
    table = shutil.copytree(lesions, tmp_path / "data") / "metadata.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(UserError, match="other images"):
        tune(table.parent, swept.path)


def test_train_and_predict_refuse_a_sweep(swept, lesions):
    with pytest.raises(UserError, match="holds a sweep"):
        distlesion.train("demo", lesions, swept.path, TINY)
    with pytest.raises(UserError, match="holds a sweep"):
        distlesion.predict(swept.path, lesions)


def test_a_sweep_in_which_all_fail_is_an_error_and_may_start_afresh(lesions, tmp_path):
    with pytest.raises(TrainingError, match="trial 2: its loss was not finite"):
        tune(lesions, tmp_path, "train.lr=1e30", "tune.trials=2")
    assert not (tmp_path / "best.yaml").exists()
    assert [trial.state for trial in tune(lesions, tmp_path, "tune.trials=1").trials] == ["complete"]


def test_trials_share_one_segmenter(lesions, tmp_path, started):
    data = shutil.copytree(lesions, tmp_path / "data")
    (data / "masks").mkdir()
    for path in (data / "images").iterdir():
        mask = Image.open(path).convert("L").point(lambda grey: 255 * (grey < 140))
        mask.save(data / "masks" / f"{path.stem}_segmentation.png")
    settings = [*TINY, "grid.pretrained=false", "tune.space={segment.margin: [0.1, 0.4, 0.5]}"]
    settings += ["segment.size=32", "segment.depth=1", "segment.epochs=1", "segment.epoch_size=16"]
    distlesion.tune("isic2019-small", data, tmp_path / "run", [*settings, "tune.trials=2"])
    weights = tmp_path / "run/networks/segmenter/r2unet/weights.safetensors"
    written = weights.stat().st_mtime_ns
    sweep = distlesion.tune("isic2019-small", data, tmp_path / "run", settings)
    assert weights.stat().st_mtime_ns == written and all(trial.steps for trial in sweep.trials)
    assert sorted(specs[0].decoder.margin for specs, _ in started) == [0.1, 0.4, 0.5]
    assert not any(dataset.store(specs[0].decoder).folder.exists() for specs, dataset in started)


def test_a_study_is_tuned_under_its_last_condition(lesions, tmp_path, started):
    settings = [setting for setting in TINY if not setting.startswith("grid.")]
    sweep = distlesion.tune("light-cnn", lesions, tmp_path, [*settings, "train.epochs=1", "tune.trials=2"])
    assert [specs[0].name for specs, _ in started] == ["proposed_cnn/linear.balanced-augmented"] * 2
    assert [trial.state for trial in sweep.trials] == ["complete"] * 2


def test_an_oct_sweep_scores_what_train_would(tmp_path):
    rng = np.random.default_rng(0)
    rows = [[f"s{n}", f"p{n // 2}", "ab"[n // 2 % 2], *rng.normal(n // 2 % 2, 1, 2)] for n in range(120)]
    write_csv(table := tmp_path / "features.csv", ["image", "patient", "label", "x", "y"], rows)
    settings = ["oct.features={x: null, y: null}", "oct.start=features", "oct.normal=a", "compute.ray=false"]
    settings += ["oct.boost.max_rounds=10", "tune.trials=4"]
    sweep = distlesion.tune("oct", table, tmp_path / "sweep", settings)
    assert sweep.to_pandas().set_index("trial").loc[sweep.best.number, "score"] == sweep.best.score
    assert len(sweep.trials) == 4 and (sweep.path / "report.html").is_file()
    result = distlesion.train(sweep.path / "best.yaml", table, tmp_path / "run")
    assert result.metrics["cross_validation"]["balanced_accuracy"] == pytest.approx(sweep.best.score)
    rows[0][-1] = 9
    write_csv(table, ["image", "patient", "label", "x", "y"], rows)
    with pytest.raises(UserError, match="other content"):
        distlesion.tune("oct", table, sweep.path, settings)


def test_ray_tune_gives_the_same_scores_and_frees_its_devices(swept, lesions, tmp_path, shared_ray, capfd):
    import ray

    sweep = tune(lesions, tmp_path / "run", "compute.ray=true", "compute.device=cpu", "tune.trials=5")
    assert len(sweep.trials) == 5 and all(trial.score is not None for trial in sweep.trials)
    assert sweep.trials[0].steps[-1]["validation_loss"] == swept.trials[0].steps[-1]["validation_loss"]
    assert ray.get(ray.remote(num_cpus=2)(lambda: True).remote(), timeout=30)
    assert not list(sweep.path.rglob("*.pkl"))
    assert capfd.readouterr().out == ""


def test_a_trial_survives_one_death_but_not_two_and_ctrl_c_frees_the_rest(shared_ray, tmp_path):
    import ray

    from distlesion.execution.tuning import run_on_tune

    def objective(values):
        if not values:
            os._exit(1)
        for epoch in (1, 2):
            if epoch == 2 and not (died := tmp_path / "died").exists():
                died.touch()
                os._exit(1)
            yield {"epoch": epoch, "progress": epoch / 2, "score": 0.5, "process": os.getpid()}

    def interrupt(trial):
        if trial.number == 5 and trial.steps:
            raise KeyboardInterrupt

    config = load_recipe("demo")
    search = Search(config, read_space(config), {}, [], interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_on_tune(search, objective, Cohort((), cpus=2), 1)
    assert [trial.state for trial in search.trials] == ["failed", *["complete"] * 3, "running"]
    assert not search.trials[1].failure and [step["epoch"] for step in search.trials[1].steps] == [1, 2]
    assert len({trial.steps[0]["process"] for trial in search.trials[1:]}) == 1
    assert ray.get(ray.remote(num_cpus=2)(lambda: True).remote(), timeout=30)
