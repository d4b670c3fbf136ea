"""A Ray Train worker, which trains cohort after cohort. Ray's controller loads this, so torch comes late."""

import socket
import uuid
from importlib import import_module
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from distlesion.core.errors import UserError
from distlesion.core.memory import collect_rarely
from distlesion.core.storage import StorageError
from distlesion.execution.internals import Trainer
from distlesion.training.backlog import Failure
from distlesion.training.cohorts import WORKER_ENVIRONMENT, Cohort, Event


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs


class _BackendConfig(BackendConfig):
    """Ray's TorchConfig would open a TCPStore on every interface, even for one worker."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def run_worker_group(worker: "Worker", scratch: str) -> None:
    """One Ray Train run. It returns when the dispatcher has no more cohorts for it."""
    like = worker.like
    resources: dict[str, Any] = {"CPU": like.cpus, "GPU": int(like.gpu), "memory": 1}  # it must ask for some
    # The type checker sees the classes of Ray Train's first version under these names.
    failures = ray.train.FailureConfig(controller_failure_limit=2, max_preemption_failures=0)  # type: ignore[call-arg]
    Trainer(
        lambda: worker.work(),
        backend_config=_BackendConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=like.workers, use_gpu=like.gpu, resources_per_worker=resources
        ),
        # Checkpoints belong to networks, in the run folder, since a network may resume in another cohort.
        # So Ray Train keeps nothing, and the dispatcher decides what is tried again.
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]
            name=uuid.uuid4().hex,
            storage_path=scratch,
            failure_config=failures,
            # Each cohort then sets the number of PyTorch's threads.
            worker_runtime_env={"env_vars": WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": "1"}},
        ),
    ).fit()


class Worker:
    def __init__(self, dispatcher: Any, group: int, like: Cohort) -> None:
        """`like` is a cohort of the kind that its group will train."""
        self._dispatcher, self._group, self.like = dispatcher, group, like

    def work(self) -> None:
        me = ray.get_runtime_context()
        if not ray.get(self._dispatcher.join.remote(self._group, me.current_actor, me.get_node_id())):
            return
        collect_rarely()
        from distlesion.training.running import release_memory, train_cohort

        self._import_the_rest()
        if not (cohort := self._take()):
            return
        try:
            device = self._device()
        except UserError as error:
            ray.get(self._dispatcher.stop.remote(error))
            return
        dataset, run = ray.get(ray.get(self._dispatcher.inputs.remote()))
        while cohort:
            try:
                if not run.stamp.is_file():
                    raise StorageError(
                        f"A node cannot see {run.path}; give --out a URI or a mount that all share."
                    )
                cohort = cohort.on_cpu() if device.type == "cpu" else cohort
                train_cohort(cohort, dataset, run, device, self._emit)
            except Exception as error:
                failure = Failure.of(error)
                # Ranks are out of step after a failure, and a CUDA error spoils the process.
                fatal = cohort.workers > 1 or device.type == "cuda" or failure.kind == "lost"
                if failure.kind != "lost":
                    ray.get(self._dispatcher.fail.remote(self._group, failure, fatal))
                if fatal:
                    raise
            if cohort := self._take():
                release_memory()

    def _import_the_rest(self) -> None:
        """Training would import and compile these at its first step. An early worker has time now."""
        _ = self.like.specs[0].task
        import_module("torch._dynamo")
        if not self.like.gpu:
            import torch

            from distlesion.training.cpu.layers import compile_loops
            from distlesion.training.devices import choose_precision

            compile_loops(choose_precision(self.like.specs[0].train, torch.device("cpu")) == "bf16")

    def _take(self) -> Cohort | None:
        first = ray.train.get_context().get_world_rank() == 0
        cohort = ray.get(self._dispatcher.next.remote(self._group)) if first else None
        return broadcast_from_rank_zero(cohort) if self.like.workers > 1 else cohort

    def _device(self) -> Any:
        from distlesion.training.devices import granted_device

        device = granted_device(self.like.gpu, self.like.specs[0].config.compute)
        if device.type == "cuda":
            from ray.train.torch import get_device

            device = get_device()
        elif self.like.gpu:  # Ray's GPUs may be only logical
            note = "Ray gave a worker a GPU that its machine does not have, so it trains on the CPU."
            self._emit(Event([], note=note))
        if self.like.workers > 1:
            _form_process_group("nccl" if device.type == "cuda" else "gloo")
        return device

    def _emit(self, event: Event) -> None:
        """It waits for the answer, so a worker whose driver has gone gets no further."""
        if not ray.get(self._dispatcher.put.remote(self._group, event)):
            raise RuntimeError("This worker group has been closed.")


def _form_process_group(backend: str) -> None:
    """The ranks meet on rank 0's Ray address alone, which for a local Ray is loopback."""
    from torch import distributed

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    store = distributed.TCPStore(
        host, port, ranks, rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)
