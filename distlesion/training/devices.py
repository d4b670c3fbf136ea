"""Device settings. They follow fixed rules, so two runs with one seed on one machine agree."""

import platform
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import joblib
import psutil
import torch

from distlesion.core.errors import UserError
from distlesion.core.hardware import has_nvidia_gpu
from distlesion.settings.networks import TrainConfig
from distlesion.settings.schema import ComputeConfig
from distlesion.training.cohorts import Devices

# The share of memory that the planner may fill, given how rough its estimates are.
MEMORY_SHARE = 0.6


@dataclass(frozen=True)
class Tuning:
    """How a network was trained. It is saved with the network."""

    device: str
    precision: str
    threads: int
    workers: int
    compile: bool
    cuda_graph: bool


def choose_tuning(train: TrainConfig, compute: ComputeConfig, device: torch.device, compile: bool) -> Tuning:
    on_gpu, workers = device.type == "cuda", train.workers
    # A plan for GPUs may land on a CPU, and slim images have no compiler.
    can_compile = on_gpu and shutil.which("c++")
    return Tuning(
        device=torch.cuda.get_device_name(device) if on_gpu else f"{platform.machine()} CPU",
        precision=choose_precision(train, device),
        threads=torch.get_num_threads(),
        workers=workers,
        compile=compile and bool(compute.compile or can_compile),
        cuda_graph=on_gpu and workers == 1 and compute.cuda_graphs,
    )


def choose_precision(train: TrainConfig, device: torch.device) -> str:
    """By default bf16 wherever the hardware has instructions for it."""
    if train.precision != "auto":
        return train.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def gpu_fault() -> str | None:
    """Why PyTorch cannot use a GPU that this machine has, with the remedy.

    It starts no kernel, which would take memory on every GPU for as long as this process lives.
    """
    build = f"PyTorch {torch.__version__}"
    if not torch.cuda.is_available():
        # PyTorch also counts the GPUs whose driver is too old for it.
        if not (torch.cuda.device_count() or has_nvidia_gpu()):
            return None
        if not torch.version.cuda:
            return f"{build} is built without CUDA; install a CUDA build"
        return (
            f"{build} cannot use the GPU; install an NVIDIA driver for CUDA {torch.version.cuda}, "
            "or a CUDA build of PyTorch that your driver supports"
        )
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for index in range(torch.cuda.device_count() if built else 0):  # AMD's architectures have other names
        has = torch.cuda.get_device_capability(index)
        # Machine code serves later GPUs of its own generation, and PTX serves all later ones.
        if not any(
            (int(major), int(minor)) <= has and (kind == "compute" or int(major) == has[0])
            for kind, major, minor in built
        ):
            return (
                f"{build} has no kernels for the {torch.cuda.get_device_name(index)}; install a CUDA build "
                "that has, or choose other GPUs with CUDA_VISIBLE_DEVICES"
            )
    return None


def usable_gpus(wanted: str) -> int:
    """How many of this machine's GPUs to use. `wanted` is auto, cpu or gpu."""
    if wanted == "cpu":
        return 0
    if (fault := gpu_fault()) and wanted == "gpu":
        raise UserError(f"{fault}.")
    return 0 if fault else torch.cuda.device_count()


def local_device(wanted: str) -> torch.device:
    """The device for work in this process. It also holds PyTorch's threads to a container's limit."""
    gpus = usable_gpus(wanted)
    if wanted == "gpu" and not gpus:
        raise UserError("A GPU was asked for, but PyTorch finds none; leave the device at auto.")
    if torch.get_num_threads() > (cores := joblib.cpu_count()):
        torch.set_num_threads(cores)
    return torch.device("cuda" if gpus else "cpu")


def granted_device(gpu: bool, compute: ComputeConfig) -> torch.device:
    """The device of a worker. A GPU that is only one of Ray's labels gives the CPU, under `auto` alone."""
    if gpu and (fault := gpu_fault()):
        raise UserError(f"On {platform.node()}: {fault}.")
    if gpu and torch.cuda.is_available():
        return torch.device("cuda")
    if gpu and compute.device == "gpu":
        raise UserError(f"On {platform.node()}: Ray counts a GPU, but PyTorch finds none; check its driver.")
    return torch.device("cpu")


def allowed_cpus(compute: ComputeConfig) -> int:
    """The process's affinity and a container's limit both apply."""
    allowed: int = joblib.cpu_count()
    return min(allowed, compute.cpus or allowed)


def devices_of(nodes: Sequence[Mapping[str, float]], compute: ComputeConfig) -> Devices:
    """What the planner may use, given each node's resources: CPU, GPU and memory."""
    gpus = 0 if compute.device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if compute.device == "gpu" and not gpus:
        raise UserError("compute.device=gpu, but no GPU was found; leave it at auto to train on CPU cores.")
    nodes = [node for node in nodes if node.get("GPU" if gpus else "CPU")]
    if not nodes:
        raise UserError("The Ray cluster has no node with CPUs or GPUs; start a worker node first.")
    cpus = int(sum(node.get("CPU", 0) for node in nodes))
    if not gpus:
        memory = sum(node.get("memory", psutil.virtual_memory().available) for node in nodes)
    elif torch.cuda.is_available():
        memory = min(
            torch.cuda.get_device_properties(n).total_memory for n in range(torch.cuda.device_count())
        )
    else:
        memory = 16 * 2**30  # the driver cannot see the workers' GPUs: plan for a small one
    worker_cpus = int(
        min(node.get("CPU", 0) // node.get("GPU", 1) if gpus else node["CPU"] for node in nodes)
    )
    return Devices(min(cpus, compute.cpus or cpus), gpus, int(MEMORY_SHARE * memory), worker_cpus)


def prepare_device(device: torch.device, threads: int) -> None:
    torch.set_num_threads(threads)
    # Each network brings its own compiled graph for the one `forward` that they all share.
    torch._dynamo.config.recompile_limit = 256
    torch.backends.cudnn.deterministic = True
    if device.index is not None:
        torch.cuda.set_device(device)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
