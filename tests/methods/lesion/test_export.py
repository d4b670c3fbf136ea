"""Exports of tiny runs on synthetic pictures: what they keep, and that they answer as the run does."""

import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.core.files import read_csv
from distlesion.core.scores import balanced_accuracy, confusion
from distlesion.ensemble.pruning import Pool, prune
from distlesion.inference import prediction
from distlesion.inference.prediction import Predictor
from distlesion.inference.torch_engine import TorchEngine
from distlesion.methods.lesion import exporting
from distlesion.methods.registry import METHODS, method_of
from distlesion.models.architecture import Architecture
from distlesion.models.network import Network
from distlesion.runs.exports import ExportFolder
from distlesion.runs.folder import read_json, write_json
from distlesion.runs.predictions import read_table, write_table
from distlesion.settings.verbs import ExportConfig
from distlesion.training.checkpoints import load_tensors, save_tensors
from distlesion.workflow.card import render_card
from distlesion.workflow.exporting import new_export
from tests.methods.lesion.test_isic2019 import SETTINGS, annotated, reported_test_rows  # noqa: F401
from tests.support.explain import trained_on_scans, trained_plainly

EVERY_STAGE = [
    *(setting for setting in SETTINGS if not setting.startswith(("grid.backbones", "ensemble.views"))),
    *("grid.backbones=[proposed_cnn]", "grid.heads=[channel,soft,linear]", "grid.share_trunk=true"),
    *("grid.head_width=8", "grid.shortcut=true", "train.freeze=0", "ensemble.views=10", "metadata.epochs=3"),
    *("refer.classes=[synthetic_ragged]", "report.explained=0"),
]
EAGER = ["tolerance=1"]  # the cheapest member will do


@pytest.fixture(scope="module")
def data(annotated):  # noqa: F811
    return annotated


@pytest.fixture(scope="module")
def run(data):
    """A segmenter, patient fields, two folds, warped views and three heads on a light CNN."""
    return distlesion.train("isic2019-small", data, data.parent / "run", EVERY_STAGE).path


@pytest.fixture(scope="module")
def whole(run):
    distlesion.export(run, out := run.parent / "whole", ["prune=false"])
    return out


@pytest.fixture(scope="module")
def pruned(run):
    out = run.parent / "pruned"
    assert main(["export", str(run), "--out", str(out), *EAGER]) == 0
    return out


@pytest.fixture(scope="module")
def old_run(lesions, tmp_path_factory):
    """A run with nothing but what format 1 saved."""

    def only(content, *keys):
        return {key: content[key] for key in keys}

    run = shutil.copytree(trained_plainly(lesions), tmp_path_factory.mktemp("old") / "run")
    model = only(read_json(run / "model.json"), "classes", "networks", "synthetic")
    for saved in model["networks"]:
        del saved["steps"], saved["encoder"], saved["ranges"]
        kept = ("backbone", "heads", "classes", "size", "head_width", "shortcut")
        saved["architecture"], folder = only(saved["architecture"], *kept), run / "networks" / saved["name"]
        write_json(folder / "result.json", only(read_json(folder / "result.json"), "tuning", "history"))
        table = read_table(folder / "predictions.arrow")
        write_table(folder / "predictions.arrow", table.select(["image", *saved["architecture"]["heads"]]))
        tensors = load_tensors(folder / "weights.safetensors")[0]
        save_tensors(
            folder / "weights.safetensors", {k: v for k, v in tensors.items() if "familiar" not in k}
        )
    write_json(run / "model.json", model)
    write_json(run / "run.json", {"format": 1})
    write_json(run / "metrics.json", only(read_json(run / "metrics.json"), "validation", "test", "run"))
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.dump(only(config, "data", "split", "grid", "train", "ensemble")))
    return run


def predict_test_rows(model, run, data):
    rows, files = reported_test_rows(run, data)
    return rows, distlesion.predict(model, files, metadata=data / "metadata.csv")


def imports_of(*arguments):
    """The libraries that a command loads. ONNX Runtime must load with its telemetry off."""
    script = """if True:
        import os, sys
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        def watch(event, details):
            if event == "import" and details[0] == "onnxruntime" and not os.getenv("ORT_DISABLE_TELEMETRY"):
                os._exit(9)
        sys.addaudithook(watch)
        from distlesion.cli import main
        assert main(sys.argv[1:]) == 0
        print(*sys.modules)"""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return set(subprocess.check_output(command, text=True).split())


def test_an_unpruned_export_answers_as_the_run_does(run, whole, data):
    rows, found = predict_test_rows(whole, run, data)
    expected = [[float(row[name]) for name in found.classes] for row in rows]
    np.testing.assert_allclose(found.probabilities, expected, atol=0.001)
    np.testing.assert_allclose(found.unfamiliarity, [float(row["unfamiliarity"]) for row in rows], atol=0.01)
    assert found.referrals == [row["referral"] for row in rows]
    assert (
        read_json(whole / "metrics.json")["test"]["confusion"]
        == (read_json(run / "metrics.json")["test"]["confusion"])
    )


def test_an_export_embeds_as_the_run_does_without_pytorch(run, whole, data, monkeypatch):
    files = reported_test_rows(run, data)[1][:3]
    expected = distlesion.embed(run, files)
    monkeypatch.setitem(sys.modules, "distlesion.inference.torch_engine", None)
    np.testing.assert_allclose(distlesion.embed(whole, files).features, expected.features, atol=0.001)


def test_a_pruned_export_has_the_score_and_calibration_that_it_states(run, pruned, data):
    metrics, model = read_json(pruned / "metrics.json"), Predictor.open(pruned).model
    assert metrics["size"] == {"members": 1, "networks": 1, "passes": 1}
    assert metrics["source"]["size"]["passes"] == 20
    assert [len(saved.architecture.heads) for saved in model.networks] == [1]
    assert model.trust.threshold not in (None, Predictor.open(run).model.trust.threshold)
    rows, found = predict_test_rows(pruned, run, data)
    labels = np.array([found.classes.index(row["label"]) for row in rows])
    assert confusion(found.probabilities, labels).tolist() == metrics["test"]["confusion"]
    referred = [why != "no" for why in found.referrals]
    assert np.mean(referred) == pytest.approx(metrics["test"]["referral"]["referred"]["value"])


def test_test_rows_play_no_part_in_pruning(run, pruned, tmp_path):
    changed = shutil.copytree(run, tmp_path / "run")
    text = (changed / "splits.csv").read_text()
    (changed / "splits.csv").write_text(
        "".join(
            line.replace("synthetic_even", "synthetic_red") if ",test," in line else line
            for line in text.splitlines(keepends=True)
        )
    )
    metrics = distlesion.export(changed, tmp_path / "model", [*EAGER, "sketches=true"])
    assert (tmp_path / "model" / "sketches.bin").is_file() and not (pruned / "sketches.bin").exists()
    assert metrics["test"]["confusion"] != read_json(pruned / "metrics.json")["test"]["confusion"]
    assert read_json(tmp_path / "model" / "model.json") == read_json(pruned / "model.json")


def test_predicting_from_an_export_loads_no_heavy_library(pruned, data, tmp_path):
    loaded = imports_of("predict", pruned, next(data.glob("images/*")), "--out", tmp_path / "p.csv")
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "ray", "timm", "onnx", "pandas", "scipy", "sklearn"}


def test_uploads_are_predicted_as_files_are_whether_or_not_networks_stay_loaded(whole, data, monkeypatch):
    file, keeping = next(data.glob("images/*")), Predictor.open(whole)
    expected = keeping.predict([file], [{"age": "80"}])
    monkeypatch.setattr(prediction, "KEPT_BYTES", 0)
    found = (loading := Predictor.open(whole)).predict([b"text", file.read_bytes()], [{}, {"age": "80"}])
    assert (len(keeping._kept), len(loading._kept)) == (2, 0)
    assert found.errors[0] and found.outlines == {1: expected.outlines[0]}
    np.testing.assert_array_equal(found.probabilities[1:], expected.probabilities)


def test_an_exports_weights_load_in_torch_for_heat_maps(pruned):
    predictor = Predictor.open(pruned)
    (saved,) = predictor.model.networks
    squares = np.random.default_rng(0).integers(0, 256, (1, saved.side, saved.side, 3), np.uint8)
    fields = np.ones((1, saved.architecture.fields + 1), np.float32)
    engines = (predictor._engine, TorchEngine(predictor.folder, "cpu"))
    np.testing.assert_allclose(*(own.classifier(saved)(squares, fields)[0] for own in engines), atol=1e-5)


def test_kept_heads_answer_as_before():
    torch.manual_seed(0)
    network = Network(Architecture("basic_cnn", ("plain", "se", "soft"), 3, 32, 8, fields=2)).eval()
    squares, fields = torch.randint(256, (2, 32, 32, 3)).byte(), torch.tensor([[0.0, 0, 0], [1, -1, 1]])
    before = network.answer(squares, 1, fields)[0]
    network.keep_heads([0, 2])
    torch.testing.assert_close(network.answer(squares, 1, fields)[0], before[:, [0, 2]])


def test_an_export_names_no_image_or_patient(pruned, data):
    content = b"".join(path.read_bytes() for path in pruned.rglob("*") if path.is_file())
    for row in read_csv(data / "metadata.csv"):
        assert row["image_id"].encode() not in content and row["lesion_id"].encode() not in content
    assert str(data.parent).encode() not in content


def test_the_card_gives_both_scores_and_keeps_names_as_text(pruned):
    card, metrics = (pruned / "README.md").read_text(), read_json(pruned / "metrics.json")
    assert "not a medical device" in card and "synthetic pictures" in card
    spans = (own["test"]["interval"] for own in (metrics, metrics["source"]))
    assert " | ".join("{value:.3f} ({low:.3f} to {high:.3f})".format(**span) for span in spans) in card
    marked = json.loads(json.dumps(metrics).replace("synthetic_red", "<b>|[x](y)"))
    card = render_card(read_json(pruned / "model.json"), marked, METHODS["ensemble"])
    assert r"\<b\>\|\[x\](y)" in card and "<b>" not in card


def test_evaluate_leaves_out_what_an_export_has_learned_or_says_that_it_cannot(run, pruned, data, tmp_path):
    stated = read_json(pruned / "metrics.json")["test"]
    assert distlesion.evaluate(pruned, data, tmp_path / "a")["test"]["confusion"] == stated["confusion"]
    (shutil.copytree(pruned, tmp_path / "model") / "digests.txt").unlink()
    metrics = distlesion.evaluate(tmp_path / "model", data, tmp_path / "b")
    assert not metrics["left_out"] and "could not be checked" in (tmp_path / "b" / "report.html").read_text()


@pytest.mark.parametrize(
    "pattern, content, message",
    [
        ("export.json", '{"format": 99}', "newer distlesion"),
        ("model.json", "{}", "copy or export"),
        ("networks/proposed_cnn/*/network.onnx", "", "changed since it was saved"),
        ("networks/proposed_cnn/*/views.onnx", "", "changed since it was saved"),
        ("networks/segmenter/*/weights.safetensors", "short", "changed since it was saved"),
    ],
)
def test_a_damaged_or_newer_export_is_refused(pruned, data, tmp_path, pattern, content, message):
    next(shutil.copytree(pruned, tmp_path / "model").glob(pattern)).write_text(content)
    with pytest.raises(UserError, match=message):
        distlesion.predict(tmp_path / "model", next(data.glob("images/*")))


def test_only_an_earlier_export_is_replaced(run, pruned, tmp_path):
    (shutil.copytree(pruned, tmp_path / "model") / "mine.csv").write_text("mine")
    for out in (run, tmp_path, tmp_path / "model", tmp_path / "model" / "mine.csv", "s3://bucket/model"):
        with pytest.raises(UserError, match=r"another --out|a local or mounted path"):
            distlesion.export(run, out)
    with pytest.raises(UserError, match="an export already"):
        distlesion.export(pruned, tmp_path / "again")
    assert (tmp_path / "model" / "mine.csv").read_text() == "mine"


def test_an_edited_model_card_is_not_replaced(run, pruned, tmp_path):
    card = shutil.copytree(pruned, tmp_path / "model") / "README.md"
    card.write_text(text := card.read_text() + "Approved for the pilot.")
    with pytest.raises(UserError, match=r"README\.md has been edited"):
        distlesion.export(run, card.parent)
    assert card.read_text() == text


@pytest.mark.parametrize("method", ["lesion", "oct"])
def test_a_released_export_is_replaced_unless_its_card_is_edited(released, method):
    card = released / f"{method}-export" / "README.md"
    copy = shutil.copytree(card.parent, released / "copy", copy_function=shutil.copy)
    with new_export(copy, method_of(ExportFolder(copy))):
        pass
    assert not (released / "copy" / "README.md").exists()
    card.write_text(f"{card.read_text()}Approved for the pilot.")
    os.utime(card, (0, 0))  # as after a copy, which took the card first
    with pytest.raises(UserError, match="has been edited"):
        distlesion.export(released / "lesion-run", card.parent)


def test_a_full_disk_is_one_sentence_and_keeps_the_earlier_export(old_run, pruned, tmp_path, monkeypatch):
    def fill(export, saved, network):
        (export.path / "half").write_text("written")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(exporting, "write_classifier", fill)
    with pytest.raises(UserError, match="no room"):
        distlesion.export(old_run, out := shutil.copytree(pruned, tmp_path / "model"), EAGER)
    assert list(tmp_path.iterdir()) == [out] and Predictor.open(out).model == Predictor.open(pruned).model


def test_an_export_that_differs_from_its_run_replaces_nothing(old_run, pruned, tmp_path, monkeypatch):
    def write_wrongly(export, saved, network):
        network.heads[0].layers[-1].bias.data[0] += 1
        write(export, saved, network)

    write, out = exporting.write_classifier, shutil.copytree(pruned, tmp_path / "model")
    monkeypatch.setattr(exporting, "write_classifier", write_wrongly)
    with pytest.raises(UserError, match="differs from the run"):
        distlesion.export(old_run, out, EAGER)
    assert list(tmp_path.iterdir()) == [out]
    assert read_json(out / "model.json") == read_json(pruned / "model.json")


def test_a_run_of_format_1_predicts_and_exports(old_run, pruned, lesions, tmp_path):
    out, files = shutil.copytree(pruned, tmp_path / "model"), sorted(lesions.glob("images/*"))[:5]
    distlesion.export(old_run, out, ["prune=false", "digests=false"])
    assert not (out / "digests.txt").exists() and not (out / "networks" / "segmenter").exists()
    ours, theirs = (distlesion.predict(model, files) for model in (out, old_run))
    np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=0.001)
    assert ours.referrals is theirs.referrals is None


def test_an_oct_export_measures_and_classifies_as_its_run_does(lesions, tmp_path):
    run, data = trained_on_scans(lesions)
    distlesion.export(run, out := tmp_path / "model")
    content = b"".join(file.read_bytes() for file in out.glob("*.*"))
    assert b"subgroups" not in content and bytes(data) not in content
    scans, table = sorted(data.glob("images/*"))[::8], next(data.glob("*.csv"))
    loaded = imports_of("predict", out, *scans, "--metadata", table, "--out", tmp_path / "ours.csv")
    assert not loaded & {"torch", "ray"}
    distlesion.predict(run, scans, tmp_path / "theirs.csv", metadata=table)
    for ours, theirs in zip(read_csv(tmp_path / "ours.csv"), read_csv(tmp_path / "theirs.csv"), strict=True):
        for name in ("normal", "sc_thickness"):
            assert float(ours[name]) == pytest.approx(float(theirs[name]), rel=0.001, abs=0.001)
    stated = read_json(run / "metrics.json")["test"]["confusion"]
    assert distlesion.evaluate(out, data, tmp_path / "scores")["test"]["confusion"] == stated


def simulate(rng, noises, rows, costs=None):
    """Members on their own trunks that see the true class through independent noise."""
    labels = np.arange(rows) % 3
    odds = np.exp(
        2 * np.eye(3)[labels] + np.reshape(noises, (-1, 1, 1)) * rng.normal(size=(len(noises), rows, 3))
    )
    ones = np.ones(len(noises))
    costs = ones if costs is None else np.array(costs, float)
    return Pool(odds / odds.sum(2, keepdims=True), ones, np.arange(len(noises)), costs), labels


def choose(pools, labels):
    return prune(pools, labels, list(map(str, range(len(labels)))), ExportConfig().tolerance)


def test_pruning_keeps_the_member_that_carries_the_score():
    pool, labels = simulate(np.random.default_rng(0), [3, 3, 0.1, 3], 600)
    assert choose([pool], labels) == (0, [2])


def test_of_equal_members_and_of_equal_ways_to_predict_the_cheaper_stays():
    pool, labels = simulate(np.random.default_rng(0), [1], 300)
    twins = Pool(pool.probabilities.repeat(3, 0), np.ones(3), np.arange(3), np.array([4.0, 2, 8]))
    cheap = replace(twins, costs=twins.costs / 4)
    assert choose([twins], labels) == (0, [1])
    assert choose([twins, cheap], labels) == (1, [1])
    assert choose([twins, replace(cheap, probabilities=cheap.probabilities[..., ::-1])], labels) == (0, [1])


def test_a_member_stays_if_the_rows_are_too_few_to_show_that_the_other_does_as_well():
    labels = np.arange(200) % 2
    right = np.full((2, 200), 0.9)
    right[:, :40] = [[0.49] * 20 + [0.51] * 20, [0.53] * 20 + [0.47] * 20]  # alone, each misses 20 rows
    probabilities = np.where(labels[:, None] == [0, 1], right[..., None], 1 - right[..., None])
    pool = Pool(probabilities, np.ones(2), np.arange(2), np.array([1.0, 9]))
    alone, both = (balanced_accuracy(confusion(pool.mean(kept), labels)) for kept in ([0], [0, 1]))
    assert alone == both and choose([pool], labels)[1] != [0]


def test_heads_on_one_trunk_share_its_cost():
    pool, _ = simulate(np.random.default_rng(0), [1, 1, 1], 3)
    pool = replace(pool, trunks=np.array([0, 0, 1]), costs=np.array([2.0, 5]))
    assert [pool.cost(kept) for kept in ([0], [0, 1], [1, 2])] == [2, 2, 7]


def test_pruning_many_members_on_few_rows_keeps_the_score_on_new_rows():
    losses, sizes = [], []
    for seed in range(10):
        pool, labels = simulate(np.random.default_rng(seed), [2.5] * 48, 3090)
        _, kept = choose([replace(pool, probabilities=pool.probabilities[:, :90])], labels[:90])
        whole, few = (confusion(pool.mean(own)[90:], labels[90:]) for own in (range(48), kept))
        losses.append(balanced_accuracy(whole) - balanced_accuracy(few))
        sizes.append(len(kept))
    assert np.mean(losses) < 0.03 and np.mean(sizes) < 30  # without cross-validation it loses 0.1
