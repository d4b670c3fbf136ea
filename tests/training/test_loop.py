import dataclasses
from collections import Counter

import numpy as np
import pytest
import torch

from distlesion.data.splits import Split
from distlesion.methods.lesion import classification
from distlesion.methods.lesion.losses import class_loss, class_scores
from distlesion.methods.registry import load_recipe
from distlesion.models.architecture import Architecture
from distlesion.models.network import Network
from distlesion.runs.folder import read_json
from distlesion.training import task
from distlesion.training.checkpoints import load_tensors
from distlesion.training.devices import choose_tuning
from distlesion.training.learner import Learner
from distlesion.training.schedules import lr_factor
from tests.support.training import Bench, Stop, stop_after


@pytest.fixture
def bench(lesions, tmp_path):
    return Bench(lesions, tmp_path)


@pytest.fixture
def dropout(monkeypatch):
    """Some timm backbones draw random numbers while they train."""

    class WithDropout(Network):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.trunk.drop_rate = 0.3

    monkeypatch.setattr(classification, "Network", WithDropout)


def test_a_member_trains_to_the_same_result_alone_and_in_a_cohort(bench, dropout):
    together = bench.train("together", "grid.backbones=[test_efficientnet,test_resnet]")
    alone = bench.train("alone", "grid.heads=[soft]")
    bench.assert_same(together, alone, "test_resnet/soft")


@pytest.mark.parametrize(
    ("settings", "network"),
    [
        ([], "test_resnet/soft"),
        (["train.precision=fp32", "train.weight_decay=0.1", "train.freeze=2"], "test_resnet/soft"),
        (["train.keep=best", "train.schedule=plateau", "train.patience=1"], "test_resnet/plain"),
        (["grid.share_trunk=true"], "test_resnet/plain+soft"),
        (["grid.backbones=[test_vit]", "grid.heads=[linear]", "train.drop_patches=0.5"], "test_vit/linear"),
    ],
)
def test_resumed_equals_uninterrupted(bench, dropout, settings, network):
    whole = bench.train("whole", *settings)
    for epoch in (1, 2):
        with pytest.raises(Stop):
            bench.train("broken", *settings, emit=stop_after(epoch))
    events = []
    resumed = bench.train("broken", *settings, emit=events.append)
    assert {event.epochs for event in events if event.record} == {3}
    bench.assert_same(whole, resumed, network)
    assert not resumed.network(network).checkpoint.exists()


def test_members_at_different_epochs_resume_in_one_cohort(bench):
    whole = bench.train("whole")
    with pytest.raises(Stop):
        bench.train("mixed", "grid.heads=[soft]", emit=stop_after(2))
    mixed = bench.train("mixed")
    for network in ("test_resnet/plain", "test_resnet/soft"):
        bench.assert_same(whole, mixed, network)


def test_finished_members_are_left_alone(bench):
    run = bench.train("run", "grid.heads=[plain]")
    before = run.network("test_resnet/plain").weights.stat().st_mtime_ns
    events = []
    bench.train("run", emit=events.append)
    assert {name for event in events for name in event.specs} == {"test_resnet/soft"}
    assert run.network("test_resnet/plain").weights.stat().st_mtime_ns == before


def test_test_labels_change_no_weight_or_prediction(bench):
    first = bench.train("first", "train.keep=best")
    rows = [
        dataclasses.replace(r, label="synthetic_red") if r.split == "test" else r for r in bench.split.rows
    ]
    bench.assert_same(first, bench.train("second", "train.keep=best", split=Split(rows)), "test_resnet/soft")


def test_the_seed_changes_the_result(bench):
    runs = [bench.train(f"run{seed}", f"seed={seed}", "grid.heads=[linear]") for seed in (0, 1)]
    assert not np.allclose(*(bench.predictions(run, "test_resnet/linear") for run in runs))


def test_it_learns_and_keeps_the_best_epoch(bench):
    settings = (
        "grid.heads=[se]",
        "train.keep=best",
        "train.precision=fp32",
        "train.epoch_size=128",
        "train.lr=0.01",
    )
    run = bench.train("run", *settings, "train.epochs=6")
    history = read_json(run.network("test_resnet/se").result)["history"]
    assert history[-1]["train_loss"] < 0.8 * history[0]["train_loss"]
    held_out = [row for row in bench.split.rows if row.split != "train"]
    validation = np.array([row.split == "validation" for row in held_out])
    probabilities = bench.predictions(run, "test_resnet/se")[validation, None]
    saved = class_scores(probabilities, bench.split.labels(held_out)[validation])
    best = max(reversed(history), key=lambda epoch: epoch["validation_balanced_accuracy"])
    assert saved["validation_loss"] == pytest.approx(best["validation_loss"], abs=1e-5)


@pytest.mark.parametrize(("scores", "again"), [([0.3, 0.6], 0), ([0.6, 0.3], 1)])
def test_validation_rows_are_predicted_again_only_if_other_weights_are_kept(
    bench, monkeypatch, scores, again
):
    script(monkeypatch, scores)
    passes, frozen = Counter(), Network.frozen

    def counting(self, squares, view=0):
        passes[view] += len(squares)
        return frozen(self, squares, view)

    monkeypatch.setattr(Network, "frozen", counting)
    bench.train("run", "grid.heads=[linear]", "train.epochs=2", "train.keep=best", "ensemble.views=2")
    validation, test = (len(bench.split.part(part)) for part in ("validation", "test"))
    assert passes == {0: (2 + again) * validation + test, 1: validation + test}


def test_faster_predictions_are_the_plain_ones(bench, monkeypatch):
    settings = ["grid.heads=[soft]", "train.epochs=2"]
    plain = bench.train("plain", *settings)
    monkeypatch.setattr(task, "MANY_ROWS", 0)
    bench.assert_same(plain, bench.train("faster", *settings), "test_resnet/soft", 1e-3)


def test_frozen_stages_and_their_statistics_stay_fixed(bench):
    runs = [
        bench.train(f"run{n}", "train.freeze=2", f"train.epochs={n}", "grid.heads=[linear]") for n in (1, 2)
    ]
    one, two = (load_tensors(run.network("test_resnet/linear").weights)[0] for run in runs)
    same = {name.split(".")[1] for name in one if name.startswith("trunk.") and one[name].equal(two[name])}
    assert same == {"conv1", "bn1", "layer1"}


def test_a_diverging_member_is_reported_and_stops_no_other(bench):
    events = []
    own = "per_backbone={test_efficientnet: {train.lr: 1.0e+30}}"
    run = bench.train("run", "grid.backbones=[test_efficientnet,test_resnet]", own, emit=events.append)
    failed = {name for event in events if event.failure for name in event.specs}
    assert failed == {"test_efficientnet/plain", "test_efficientnet/soft"}
    assert not run.network("test_efficientnet/plain").finished
    assert run.network("test_resnet/plain").finished


def script(monkeypatch, scores):
    """Each epoch gets its score from `scores`. Training on a NaN there spoils every weight."""
    step, end_epoch = Learner.step, Learner.end_epoch

    def spoiled(self, *batch):
        if np.isnan(scores[self.epoch]):
            for parameter in self.network.parameters():
                parameter.data.fill_(np.nan)
        step(self, *batch)

    def scored(self, measured):
        end_epoch(self, measured | {self.spec.score: np.nan_to_num(scores[self.epoch])})

    monkeypatch.setattr(Learner, "step", spoiled)
    monkeypatch.setattr(Learner, "end_epoch", scored)


@pytest.mark.parametrize(("keep", "stop"), [("best", None), ("last", None), ("last", 2), ("last", 3)])
def test_a_late_nan_leaves_the_best_weights_so_far(bench, monkeypatch, keep, stop):
    script(monkeypatch, [0.3, 0.6, 0.4, np.nan, 0.9])
    settings, name = ["grid.heads=[linear]", "train.schedule=constant"], "test_resnet/linear"
    two = bench.train("two", *settings, "train.epochs=2")
    settings += ["train.epochs=5", f"train.keep={keep}"]
    if stop:
        with pytest.raises(Stop):
            bench.train("run", *settings, emit=stop_after(stop))
    events = []
    run = bench.train("run", *settings, emit=events.append)
    bench.assert_same(two, run, name)
    result = read_json(run.network(name).result)
    assert (len(result["history"]), result["kept_epoch"]) == (3, 2)
    assert events[-1].ends(5) and not any(event.failure for event in events)


def test_last_weights_that_overflow_only_in_the_final_predictions_give_way_to_the_best(bench, monkeypatch):
    script(monkeypatch, [0.3, 0.6, 0.4])
    settings, name = ["grid.heads=[linear]", "train.schedule=constant"], "test_resnet/linear"
    two, end_epoch = bench.train("two", *settings, "train.epochs=2"), Learner.end_epoch

    def spoiled_after_validation(self, measured):
        end_epoch(self, measured)
        if self.done:
            next(self.network.parameters()).data.fill_(np.inf)

    monkeypatch.setattr(Learner, "end_epoch", spoiled_after_validation)
    run = bench.train("run", *settings, "train.epochs=3", "train.keep=last")
    bench.assert_same(two, run, name)
    result = read_json(run.network(name).result)
    assert (len(result["history"]), result["kept_epoch"]) == (2, 2)


def test_saved_weights_give_the_saved_predictions(bench):
    from distlesion.data.images import load_image

    run = bench.train("run", "grid.heads=[channel]", "ensemble.views=8", "data.crop=0.8")
    network = Network(Architecture("test_resnet", ("channel",), 4, 32, 8, True, familiarity=True))
    network.load_state_dict(load_tensors(run.network("test_resnet/channel").weights)[0])
    held_out = [
        sample for sample, row in zip(bench.samples, bench.split.rows, strict=True) if row.split != "train"
    ]
    images = torch.from_numpy(np.stack([load_image(sample.path, 40) for sample in held_out]))
    expected = bench.predictions(run, "test_resnet/channel")
    np.testing.assert_allclose(network.probabilities(images, 8)[:, 0], expected, atol=1e-5)


def test_plateau_cuts_the_rate_after_patience_epochs_without_progress():
    train = load_recipe("regnet-chi2", ["train.patience=2"]).train
    losses = [3, 2, 2.5, 2.1, 1, 1.5, 1.2]
    factors = [lr_factor(train, 0, 1, losses[:count]) for count in range(8)]
    assert factors == pytest.approx([1, 1, 1, 1, 0.1, 0.1, 0.1, 0.01])


def test_logit_adjustment_is_least_for_probabilities_of_equally_common_classes():
    loss = class_loss(load_recipe("demo").train, np.array([0.9, 0.1]), torch.device("cpu"))
    logits = torch.zeros(1, 1, 2, requires_grad=True)
    loss(logits.expand(10, 1, 2), torch.tensor([0] * 9 + [1])).backward()
    assert logits.grad.abs().max() < 1e-6


@pytest.mark.parametrize(
    ("device", "compiler", "asked", "expected"),
    [
        ("cuda", "c++", None, True),
        ("cuda", None, None, False),
        ("cpu", "c++", None, False),
        ("cpu", "c++", True, True),
    ],
)
def test_a_plan_to_compile_holds_only_where_it_pays(monkeypatch, device, compiler, asked, expected):
    monkeypatch.setattr("shutil.which", lambda name: compiler)
    monkeypatch.setattr("torch.cuda.get_device_name", str)
    config = load_recipe("demo", {"train.precision": "fp32", "compute.compile": asked})
    assert choose_tuning(config.train, config.compute, torch.device(device), compile=True).compile == expected
