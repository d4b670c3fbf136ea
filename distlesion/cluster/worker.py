"""A lane's Ray Train run. Ray's controller loads this module, so torch is imported only with work in hand."""

import dataclasses
import gc
import socket
import uuid
from functools import partial
from typing import Any

import ray
import ray.train
import ray.train.collective
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from distlesion.storage import StorageError
from distlesion.training.backlog import Failure
from distlesion.training.cohorts import WORKER_ENVIRONMENT, Cohort, Event


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs


class _BackendConfig(BackendConfig):
    """Ray's TorchConfig would open a TCPStore on every interface, even for one worker."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class _Trainer(DataParallelTrainer):
    """Workers read their own pixels, so a lane needs no process to manage Ray Data's datasets."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [_NoDatasets() if isinstance(each, DatasetsCallback) else each for each in callbacks]


def create_trainer(like: Cohort, lane: int, shared: ray.ObjectRef, scratch: str) -> DataParallelTrainer:
    """Called in the dispatcher. `shared` holds the corpus and the run."""
    dispatcher = ray.get_runtime_context().current_actor
    resources: dict[str, Any] = {"CPU": like.cpus, "GPU": int(like.gpu)}
    return _Trainer(
        lambda: _work(dispatcher, lane, shared),
        backend_config=_BackendConfig(),
        scaling_config=ScalingConfig(
            num_workers=like.workers, use_gpu=like.gpu, resources_per_worker=resources
        ),
        # Checkpoints belong to units, in the run folder, since a unit may resume in another cohort.
        # So Ray Train keeps nothing, and the dispatcher decides what is tried again.
        run_config=RunConfig(  # type: ignore[arg-type]
            name=uuid.uuid4().hex,
            storage_path=scratch,
            failure_config=FailureConfig(controller_failure_limit=2, max_preemption_failures=0),
            worker_runtime_env={"env_vars": WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(like.threads)}},
        ),
    )


def _work(dispatcher: Any, lane: int, shared: ray.ObjectRef) -> None:
    context, me = ray.train.get_context(), ray.get_runtime_context()
    ray.get(dispatcher.join.remote(lane, me.current_actor, me.get_node_id()))

    def take() -> Cohort | None:
        cohort = ray.get(dispatcher.next.remote(lane)) if context.get_world_rank() == 0 else None
        return (
            ray.train.collective.broadcast_from_rank_zero(cohort) if context.get_world_size() > 1 else cohort
        )

    if not (cohort := take()):
        return
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # as for the command: see cli.main
    from distlesion.training.running import release_memory, train_cohort

    (corpus, run), emit = ray.get(shared), partial(_emit, dispatcher, lane)
    device = _device(cohort, emit)
    while cohort:
        try:
            if not run.stamp.is_file():
                raise StorageError(
                    f"A node cannot see {run.path}; give --out a URI or a mount that all share."
                )
            if device.type == "cpu":
                cohort = dataclasses.replace(cohort, loaders=0)
            train_cohort(cohort, corpus, run, device, emit)
        except Exception as error:
            failure = Failure.of(error)
            # Ranks are out of step after a failure, and a CUDA error spoils the process.
            fatal = cohort.workers > 1 or device.type == "cuda" or failure.kind == "lost"
            if failure.kind != "lost":
                ray.get(dispatcher.fail.remote(lane, failure, fatal))
            if fatal:
                raise
        release_memory()
        cohort = take()


def _emit(dispatcher: Any, lane: int, event: Event) -> None:
    """It waits for the answer, so a worker whose driver has gone gets no further."""
    if not ray.get(dispatcher.put.remote(lane, event)):
        raise RuntimeError("This lane has been closed.")


def _device(cohort: Cohort, emit: Any) -> Any:
    """This worker's device, with a process group if it has peers."""
    import ray.train.torch
    import torch

    # Ray's GPUs may be only logical. The run records the device that each network really had.
    on_gpu = cohort.gpu and torch.cuda.is_available()
    if cohort.gpu and not on_gpu:
        emit(Event([], note="Ray gave a worker a GPU that PyTorch cannot use, so it trains on the CPU."))
    if cohort.workers > 1:
        _form_process_group("nccl" if on_gpu else "gloo")
    return ray.train.torch.get_device() if on_gpu else torch.device("cpu")


def _form_process_group(backend: str) -> None:
    """The ranks meet on rank 0's Ray address alone, which for a local Ray is loopback."""
    from torch import distributed

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = ray.train.collective.broadcast_from_rank_zero(listener and listener.getsockname())
    store = distributed.TCPStore(
        host, port, ranks, rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)
