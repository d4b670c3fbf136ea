"""What a Ray Train worker does before and after the loop."""

import dataclasses
import socket
from collections.abc import Callable

import ray.train
import ray.train.collective
import ray.train.torch
import torch
from torch import distributed

from distlesion.data.corpus import Corpus
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import Cohort, Event
from distlesion.training.devices import local_device
from distlesion.training.running import train_cohort


def run_worker(cohort: Cohort, corpus: Corpus, run: RunFolder, emit: Callable[[Event], None]) -> None:
    # Ray's GPUs may be only logical. The run records the device that each network really had.
    on_gpu = cohort.gpu and local_device(cohort.units[0].config.compute.device).type == "cuda"
    if cohort.gpu and not on_gpu:
        emit(Event([], note="Ray gave a worker a GPU that PyTorch cannot use, so it trains on the CPU."))
        cohort = dataclasses.replace(cohort, loaders=0)
    device = ray.train.torch.get_device() if on_gpu else torch.device("cpu")
    if cohort.workers > 1:
        _form_process_group(device)
    train_cohort(cohort, corpus, run, device, emit)
    if cohort.workers > 1:
        distributed.destroy_process_group()


def _form_process_group(device: torch.device) -> None:
    """The ranks meet on rank 0's Ray address alone, which for a local Ray is loopback."""
    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = ray.train.collective.broadcast_from_rank_zero(listener and listener.getsockname())
    store = distributed.TCPStore(
        host, port, ranks, rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=ranks
    )
