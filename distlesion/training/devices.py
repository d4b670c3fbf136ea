"""Device settings. They follow fixed rules, so two runs with one seed on one machine agree."""

import platform
import shutil
from dataclasses import dataclass

import torch
from torch import nn

from distlesion.errors import UserError
from distlesion.schema import Config


@dataclass(frozen=True)
class Tuning:
    """How a network was trained. It is saved with the network."""

    device: str
    precision: str
    threads: int
    workers: int
    compile: bool
    cuda_graph: bool


def choose_tuning(config: Config, network: nn.Module, device: torch.device, compile: bool) -> Tuning:
    on_gpu, workers = device.type == "cuda", config.train.workers
    return Tuning(
        device=torch.cuda.get_device_name(device) if on_gpu else f"{platform.machine()} CPU",
        precision=choose_precision(config, device),
        threads=torch.get_num_threads(),
        workers=workers,
        compile=compile and bool(config.compute.compile or _compiling_pays(config, network, device)),
        cuda_graph=on_gpu and workers == 1 and config.compute.cuda_graphs,
    )


def _compiling_pays(config: Config, network: nn.Module, device: torch.device) -> bool:
    """It needs a C++ compiler, which slim images lack. On a CPU, bf16 and depthwise networks gain nothing."""
    depthwise = any(isinstance(m, nn.Conv2d) and m.groups == m.in_channels > 1 for m in network.modules())
    gains = device.type == "cuda" or (choose_precision(config, device) == "fp32" and not depthwise)
    return gains and shutil.which("c++") is not None


def choose_precision(config: Config, device: torch.device) -> str:
    """By default bf16 wherever the hardware has instructions for it."""
    if config.train.precision != "auto":
        return config.train.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def local_device(wanted: str) -> torch.device:
    """`wanted` is auto, cpu or gpu."""
    if wanted == "gpu" and not torch.cuda.is_available():
        raise UserError("A GPU was asked for, but PyTorch finds none; leave the device at auto.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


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
