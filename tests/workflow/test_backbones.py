"""Backbones from a folder or from the hub."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import distlesion
from distlesion import UserError
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe
from distlesion.models.architecture import Architecture
from distlesion.models.network import Network
from distlesion.models.weights import find_weights, shared_weights
from distlesion.runs.folder import RunFolder
from distlesion.training.learner import Learner
from distlesion.workflow import doctor
from distlesion.workflow.backbones import name_backbones
from tests.support.training import Stop

ARGUMENTS = {"depth": 1, "embed_dim": 16, "img_size": 48}
HUB = "hf-hub:lab/derm@refs/pr/1"
TINY = {
    "compute.ray": False,
    "compute.device": "cpu",
    "data.size": 32,
    "grid.heads": ["linear"],
    "grid.pretrained": True,
    "train.epochs": 1,
    "train.epoch_size": 16,
    "train.batch_size": 8,
    "report.explained": 2,
    "report.mistakes": 2,
}


def publish(folder, **arguments):
    """A transformer that is not timm's own, and whose positions are for another size."""
    model = timm.create_model("test_vit", num_classes=0, **ARGUMENTS)
    model.pretrained_cfg |= {"mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}
    timm.models.save_for_hf(model, folder, model_args=ARGUMENTS | arguments, safe_serialization=True)
    return folder


@pytest.fixture
def folder(tmp_path):
    return publish(tmp_path / "mrs-secret")


@pytest.fixture
def hub(folder, monkeypatch):
    def download(repository, name, revision=None, **_):
        if (repository, revision) != ("lab/derm", "refs/pr/1") or not (folder / name).is_file():
            raise ConnectionError
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def named(*settings, recipe="quick"):
    return name_backbones(load_recipe(recipe, ["data.size=32", "train.freeze=0", *settings]))


def test_a_run_needs_its_sources_only_to_start(folder, hub, lesions, tmp_path, monkeypatch):
    run, published = RunFolder(tmp_path / "run"), load_file(folder / "model.safetensors")
    settings = TINY | {"grid.backbones": [str(folder), HUB], "per_backbone": {HUB: {"train.freeze": 1}}}

    def stop(*_):
        raise Stop

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(Learner, "end_epoch", stop)
        distlesion.train("demo", lesions, run.path, settings)
    shutil.rmtree(folder)
    of_hub = "test_vit.lab--derm--refs--pr--1"
    on_a_node = find_weights(of_hub, shared_weights(of_hub, run.exchange), own={"source": HUB})
    assert load_file(on_a_node).keys() == published.keys()

    distlesion.train("demo", lesions, run.path, settings)
    assert not run.exchange.exists()
    assert all(part in run.cases.read_text() for part in ('id="doubts"', 'class="gallery similar"'))
    trained = load_file(run.network(f"{of_hub}/linear").weights)
    assert trained["trunk.patch_embed.proj.weight"].equal(published["patch_embed.proj.weight"])
    assert trained["std"].tolist() == pytest.approx([102, 127.5, 153])
    assert "error" not in distlesion.train("demo", lesions, run.path, settings).metrics["heat"]

    distlesion.export(run.path, export := tmp_path / "export", {"tolerance": 1})
    images = sorted((lesions / "images").iterdir())[:2]
    assert distlesion.predict(export, images, tmp_path / "answers.csv", explain=True).errors == [None] * 2
    found = distlesion.embed(export, images)
    expected = distlesion.embed(run.path, images, settings={"network": found.network})
    np.testing.assert_allclose(found.features, expected.features, atol=1e-3)
    assert found.features.shape == (2, 16)
    assert found.network in distlesion.adapt(export, lesions, tmp_path / "new", dry_run=True).plan
    for file in (run.report, *filter(lambda path: path.is_file(), export.rglob("*"))):
        assert b"secret" not in file.read_bytes()

    publish(folder)
    with pytest.raises(UserError, match="mrs-secret has changed"):
        distlesion.train("demo", lesions, run.path, settings)


def test_every_setting_that_names_a_backbone_takes_a_folder(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    config = named(
        "grid.backbones=[proposed_cnn,./mrs-secret]",
        "per_backbone={./mrs-secret: {train.epochs: 7}}",
        f"tune.backbones=[local-dir:{folder}]",
        f"study.hybrid.backbone={folder}/",
        "grid.pretrained=true",
        recipe="light-cnn",
    )
    name, spec = config.grid.backbones[1], list_classifiers(config)[-1]
    assert name.startswith("test_vit.local-")
    assert config.tune.backbones == [config.study.hybrid.backbone] == [spec.backbone] == [name]
    assert (spec.train.epochs, spec.train.trunk_lr) == (7, 0.05)
    assert named(f"grid.backbones=[{folder.rename(folder.with_name('moved'))}]").grid.backbones == [name]


def only_a_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def without_a_tensor(folder):
    save_file(dict(list(load_file(file := folder / "model.safetensors").items())[1:]), file)


@pytest.mark.parametrize(
    ("damage", "name", "message"),
    [
        (only_a_pickle, None, "has no model.safetensors.*never read"),
        (only_a_pickle, HUB, "model.safetensors is not cached.*never read"),
        (without_a_tensor, None, "does not fit"),
        (
            lambda folder: (folder / "config.json").write_text('{"model_type": "vit"}'),
            None,
            "no model that timm",
        ),
        (lambda folder: publish(folder, unknown=1), None, "cannot build"),
        (shutil.rmtree, None, "is not a folder"),
        (str, "lab/derm", "hf-hub:OWNER/NAME"),
        (str, "hf-hub:../../derm", "check the name"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused(folder, hub, damage, name, message):
    damage(folder)
    with pytest.raises(UserError, match=message):
        doctor.fetch_weights(list_classifiers(named(f"grid.backbones=[{name or folder}]")))


def test_a_folder_is_refused_where_it_would_reach_the_report_unnamed(folder):
    with pytest.raises(UserError, match=r"tune.backbones: .* is not in grid.backbones"):
        named(f"tune.backbones=[{folder}]")


def test_a_layout_cannot_name_a_pickle(folder, monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was read"))
    torch.save({}, pickle := folder / "pytorch_model.bin")
    config = json.loads((folder / "config.json").read_text())
    config["model_args"] |= {"checkpoint_path": str(pickle)}
    config["pretrained_cfg"] |= {"file": str(pickle), "source": "local-dir"}
    (folder / "config.json").write_text(json.dumps(config))
    doctor.fetch_weights(specs := list_classifiers(named(f"grid.backbones=[{folder}]")))
    assert "pytorch_model" not in repr(Architecture.of(specs[0].config, 2))
    with pytest.raises(UserError, match="cannot build"):  # as an edited model.json would have it
        Network(Architecture("edited", ("linear",), 2, 32, layout=json.dumps(config)))
