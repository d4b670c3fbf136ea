"""Each use of Ray's private parts. `stop_trials` is tested by the Ctrl-C in tests/workflow/test_tuning.py."""

import re
import subprocess
import sys
from functools import partial

import psutil
import pytest
import ray
import yaml

from distlesion.execution import internals, nodes
from distlesion.settings.schema import ComputeConfig
from distlesion.training.devices import devices_of


def test_no_other_file_uses_private_parts_of_ray_or_a_mock(pytestconfig):
    private = re.compile(r"\bray(\.\w+)*\.(_|v2\b)|from ray\S* import _|_tune_controller|unittest")
    files = (pytestconfig.rootpath / "distlesion").rglob("*.py")
    assert [path.name for path in files if private.search(path.read_text())] == ["internals.py"]


def test_a_driver_takes_loopback_on_a_machine_with_another_address():
    """That it leaves SIGTERM to Python is tested in test_local_ray.py."""
    code = """
import ray
from distlesion.execution.internals import loopback_driver
ray._private.services.node_ip_address_from_perspective = lambda address: "outside"
with loopback_driver():
    print(ray.util.get_node_ip_address())
print(ray.util.get_node_ip_address())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "127.0.0.1",
        "outside",
    ]


@pytest.mark.parametrize("limit", ["1000000", "max"])
def test_a_containers_limit_on_memory_applies(tmp_path, monkeypatch, limit):
    (file := tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(internals, "get_system_memory", partial(internals.get_system_memory, "absent", file))
    assert internals.machine_memory() == (psutil.virtual_memory().total if limit == "max" else 10**6)


def test_the_trainer_has_no_dataset_manager(shared_ray, tmp_path):
    trainer = internals.Trainer(lambda: None, run_config=ray.train.RunConfig(storage_path=str(tmp_path)))
    names = [type(callback).__name__ for callback in trainer._create_default_callbacks()]
    assert "_NoDatasets" in names and "DatasetsCallback" not in names


@pytest.mark.parametrize(("cpus", "gpus"), [(0, 0), (1, 0), (0, 1)])
def test_only_a_trainer_that_reserves_devices_has_a_cleaner(shared_ray, tmp_path, cpus, gpus):
    resources = {"CPU": cpus, "GPU": gpus, "memory": 1}
    trainer = internals.Trainer(
        lambda: None,
        scaling_config=ray.train.ScalingConfig(use_gpu=bool(gpus), resources_per_worker=resources),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path)),
    )
    names = [type(callback).__name__ for callback in trainer._create_default_callbacks()]
    assert ("PlacementGroupCleanerCallback" in names) == bool(cpus or gpus)


def test_kuberays_groups_are_read_from_the_shipped_manifest(tmp_path, monkeypatch, pytestconfig):
    from ray.autoscaler._private.kuberay import node_provider

    cluster = yaml.safe_load((pytestconfig.rootpath / "k8s/base/raycluster/raycluster.yaml").read_text())
    cluster["metadata"]["namespace"] = "lesions"
    (tmp_path / "namespace").write_text("lesions")

    class Client:
        def __init__(self, namespace):
            self.get = {"lesions": {"rayclusters/distlesion": cluster}}[namespace].__getitem__

    monkeypatch.setattr(node_provider, "KubernetesHttpApiClient", Client)
    monkeypatch.setattr(nodes, "_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("RAY_CLUSTER_NAME", "distlesion")
    (group,) = cluster["spec"]["workerGroupSpecs"]
    cores = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    assert devices_of(nodes.fullest_cluster(), ComputeConfig()).cpus == group["maxReplicas"] * cores
    cluster["spec"]["enableInTreeAutoscaling"] = False
    assert nodes.fullest_cluster() == []
