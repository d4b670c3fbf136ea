"""Hardware that is pretended, by replacing what PyTorch and the kernel report."""

import builtins
import io
import os
from types import SimpleNamespace

import pytest
import ray
import torch

import distlesion
from distlesion import UserError
from distlesion.core import hardware
from distlesion.execution.dispatcher import Dispatcher
from distlesion.execution.executor import create_executor
from distlesion.execution.worker import Worker
from distlesion.inference import onnx_engine
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe
from distlesion.settings.networks import TrainConfig
from distlesion.settings.schema import ComputeConfig
from distlesion.training import devices
from distlesion.training.cohorts import Cohort, Schedule
from distlesion.workflow.probes import probe
from tests.support.training import TINY

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
FAULTS = {
    "NVIDIA driver for CUDA 13.2": {"available": False},
    "no kernels for the Tesla": {"capability": (7, 0)},
    "built without CUDA": {"available": False, "count": 0, "cuda": None},
}


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    def pretend(available=True, count=1, capability=(9, 0), cuda="13.2", built=CUDA_13):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(hardware, "NVIDIA_DEVICE", tmp_path)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        properties = SimpleNamespace(total_memory=2**34, major=capability[0])
        answers = {"is_available": available, "device_count": count, "get_arch_list": built}
        answers |= {"get_device_capability": capability, "get_device_name": "Tesla", "current_device": 0}
        for name, answer in (answers | {"get_device_properties": properties}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return pretend


@pytest.fixture(params=FAULTS)
def fault(request, pretend, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)  # other tests may have left a Ray running
    pretend(**FAULTS[request.param])
    return request.param


@pytest.mark.parametrize("on_ray", [False, True])
def test_an_unusable_gpu_is_refused_if_asked_for_and_else_gives_way_to_every_core(fault, on_ray):
    def plan(device):
        executor = create_executor(ComputeConfig(device=device, ray=on_ray), said.append)
        with executor.opened(None):
            executor.devices()
            return executor.devices()

    said = []
    with pytest.raises(UserError, match=fault):
        plan("gpu")
    assert plan("cpu").gpus == 0 and not said
    planned = plan("auto")
    assert (planned.gpus, planned.cpus) == (0, devices.allowed_cpus(ComputeConfig()))
    assert len(said) == 1 and fault in said[0] and devices.local_device("auto").type == "cpu"


def test_doctor_and_a_nodes_probe_name_an_unusable_gpu(fault):
    checks = distlesion.doctor(None, ["grid.pretrained=false", "grid.backbones=[test_resnet]"])
    (failed,) = (check for check in checks if not check.passed)
    assert fault in failed.text and fault in probe(None, True).gpu_fault


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_a_worker_with_an_unusable_gpu_stops_the_run(fault, monkeypatch, device):
    cohort = Cohort(list_classifiers(load_recipe("demo", [*TINY, f"compute.device={device}"])), gpu=True)
    dispatcher = Dispatcher([cohort], "")
    dispatcher.begin(Schedule([cohort], 1), [])
    handle = SimpleNamespace(
        **{name: SimpleNamespace(remote=getattr(dispatcher, name)) for name in ("join", "stop")}
    )
    monkeypatch.setattr(ray, "get", lambda value: value)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(current_actor=0, get_node_id=str))
    monkeypatch.setattr("distlesion.execution.worker.collect_rarely", lambda: None)
    monkeypatch.setattr(Worker, "_import_the_rest", lambda _: None)
    monkeypatch.setattr(Worker, "_take", lambda _: cohort)
    Worker(handle, 0, cohort).work()
    ending = dispatcher.poll(1)[2]
    assert isinstance(ending, UserError) and fault in str(ending)


def test_a_gpu_that_only_ray_counts_is_refused_if_asked_for(pretend, monkeypatch):
    pretend(available=False, count=0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.granted_device(True, ComputeConfig()).type == "cpu"
    with pytest.raises(UserError, match="Ray counts a GPU"):
        devices.granted_device(True, ComputeConfig(device="gpu"))


@pytest.mark.parametrize(
    ("capability", "built", "precision"),
    [
        ((7, 5), CUDA_13, "fp32"),  # a T4
        ((8, 9), CUDA_13, "bf16"),
        ((13, 0), CUDA_13, "bf16"),
        ((9, 0), ["sm_90a"], "bf16"),
        ((9, 4), ["gfx942"], "bf16"),
    ],
)
def test_a_gpu_with_kernels_is_used(pretend, capability, built, precision):
    pretend(capability=capability, built=built)
    device = devices.local_device("gpu")
    assert device == devices.granted_device(True, ComputeConfig()) == torch.device("cuda")
    assert devices.choose_precision(TrainConfig(), device) == precision


def test_a_containers_limit_on_cores_applies(monkeypatch):
    limit, exists, opened, threads = "/sys/fs/cgroup/cpu.max", os.path.exists, open, []
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == limit or exists(path))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda p, *a, **k: io.StringIO("300000 100000") if p == limit else opened(p, *a, **k),
    )
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    devices.local_device("cpu")
    assert create_executor(ComputeConfig(device="cpu", ray=False)).devices().cpus == 3
    assert threads == [3] and onnx_engine._threads() == 3
