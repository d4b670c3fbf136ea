from dataclasses import replace

import pytest
import yaml

import distlesion
from distlesion import UserError
from distlesion.auditing.duplicates.embedding import Embedder
from distlesion.cli import main
from distlesion.execution import nodes
from distlesion.execution.executor import Executor
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe
from distlesion.runs.folder import RunFolder
from distlesion.settings.schema import ComputeConfig
from distlesion.training.cohorts import Cohort
from distlesion.training.devices import devices_of
from distlesion.workflow.doctor import check_nodes
from tests.support.training import TINY

PLAIN = ["grid.pretrained=false", "grid.backbones=[test_resnet]", "compute.device=cpu"]


def test_a_sound_machine_passes_and_nothing_is_left_behind(tmp_path, capsys):
    assert main(["doctor", "--out", str(tmp_path / "new" / "run"), *PLAIN]) == 0
    names = {line[8:23].strip() for line in capsys.readouterr().out.splitlines()}
    assert names >= {"versions", "devices", "storage", "shared memory", "disk", "weights", "request"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setting", "name", "remedy"),
    [
        ("compute.threads=999", "request", "ask for fewer"),
        ("grid.pretrained=true grid.weights={}", "weights", "add test_resnet"),
    ],
)
def test_a_failure_names_its_remedy(tmp_path, setting, name, remedy):
    settings = [*PLAIN, *setting.format(tmp_path).split()]
    (failed,) = (check for check in distlesion.doctor(None, settings) if not check.passed)
    assert failed.name == name and remedy in str(failed)


@pytest.mark.parametrize(("ready", "said"), [(True, "and the audit's"), (False, "The audit lacks")])
def test_it_fetches_the_audits_weights_too(monkeypatch, ready, said):
    monkeypatch.setattr("distlesion.workflow.doctor.check_weights", lambda *_: None)
    monkeypatch.setattr(Embedder, "ready", ready)
    weights = distlesion.doctor(None, [*PLAIN, "grid.pretrained=true"])[-1]
    assert weights.passed and f"{said} regnety_002" in weights.text


class OddNode(Executor):
    def __init__(self, change):
        super().__init__(ComputeConfig())
        self.change = change

    def on_nodes(self, function):
        return {"head": function(), "odd": self.change(function)}


def without_the_mount(probe):
    probe.args[0].unlink()
    return probe()


@pytest.mark.parametrize(
    ("change", "name", "remedy"),
    [
        (lambda probe: replace(probe(), versions={"timm": "0.1"}), "versions", "timm is 0.1 and not"),
        (lambda probe: replace(probe(), shared_memory=2**20), "shared memory", "--shm-size"),
        (lambda probe: replace(probe(), cache_free=10), "disk", "DISTLESION_CACHE"),
        (lambda probe: replace(probe(), gpu_fault="Install a CUDA build."), "GPU drivers", "CUDA build"),
        (lambda probe: ModuleNotFoundError("No module named 'distlesion'"), "nodes", "--working-dir"),
        (without_the_mount, "storage", "a mount that all nodes share"),
    ],
)
def test_the_node_at_fault_is_named(tmp_path, change, name, remedy):
    cohort = Cohort(list_classifiers(load_recipe("demo", [*TINY, "data.size=64"])), gpu=True, loaders=2)
    checks = check_nodes(OddNode(change), RunFolder(tmp_path), [cohort], 1000)
    (failed,) = (check for check in checks if not check.passed)
    assert failed.name == name and failed.text.startswith("On odd: ") and remedy in failed.text


def test_train_makes_the_same_checks(lesions, tmp_path, monkeypatch):
    ask = Executor.on_nodes
    monkeypatch.setattr(
        Executor, "on_nodes", lambda self, f: ask(self, lambda: replace(f(), versions={"timm": "0"}))
    )
    with pytest.raises(UserError, match="use one image"):
        distlesion.train("demo", lesions, tmp_path, [*TINY, "compute.ray=false"])
    assert not (tmp_path / "networks").exists()


@pytest.mark.parametrize(("most", "gpus"), [(10, 8), (1, 4), (0, None)])
def test_an_autoscaling_cluster_is_planned_at_its_largest(tmp_path, monkeypatch, most, gpus):
    groups = {
        "head": {"resources": {"CPU": 0}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 64}, "max_workers": 3},
        "gpu": {"resources": {"CPU": 16, "GPU": 4}, "max_workers": 2},
    }
    config = {"head_node_type": "head", "max_workers": most, "available_node_types": groups}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_CLUSTER_NAME", raising=False)
    fullest = nodes.fullest_cluster()
    assert (devices_of(fullest, ComputeConfig()).gpus if fullest else None) == gpus
