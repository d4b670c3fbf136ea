"""Runs each cohort as one Ray Train run, several at once."""

import logging
import queue
import threading
import uuid
from collections.abc import Callable
from typing import Any

import ray.train
import ray.util.queue
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from distlesion.data.splits import Split
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import WORKER_ENVIRONMENT, Cohort, Event, Schedule

RETRIES = 1


def train_cohorts(
    schedule: Schedule, split: Split, run: RunFolder, on_event: Callable[[Event], None]
) -> None:
    """Returns when every cohort has ended. One that fails is reported as an event and stops no other."""
    events = ray.util.queue.Queue(actor_options={"num_cpus": 0})
    waiting = iter(schedule.cohorts)
    failures: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def lane() -> None:
        for cohort in waiting:
            try:
                _trainer(cohort, split, run, events).fit()
            except Exception as error:
                logging.getLogger("ray.train").exception("A cohort failed")
                unfinished = [unit.name for unit in cohort.units if not run.network(unit.name).finished]
                failures.put(Event(unfinished, failure=_cause(error)))

    # Daemon threads, so that Ctrl-C does not wait for them.
    lanes = [threading.Thread(target=lane, daemon=True) for _ in range(schedule.lanes)]
    for thread in lanes:
        thread.start()
    while any(thread.is_alive() for thread in lanes) or not events.empty():
        try:
            on_event(events.get(timeout=0.5))
        except ray.util.queue.Empty:
            continue
    while not failures.empty():
        on_event(failures.get())
    events.shutdown()


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs


class _BackendConfig(BackendConfig):
    """Ray's TorchConfig would open a TCPStore on every interface, even for one worker."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def _trainer(
    cohort: Cohort, split: Split, run: RunFolder, events: ray.util.queue.Queue
) -> DataParallelTrainer:
    def work() -> None:
        from distlesion.cluster.worker import (
            run_worker,
        )  # imports torch, which Ray's controller can do without

        run_worker(cohort, split, run, events.put)

    resources: dict[str, Any] = {"CPU": cohort.cpus, "GPU": int(cohort.gpu)}
    environment = WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(cohort.threads)}
    return DataParallelTrainer(
        work,
        backend_config=_BackendConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=cohort.workers, use_gpu=cohort.gpu, resources_per_worker=resources
        ),
        # Checkpoints belong to units, in the run folder, since a unit may resume in another cohort.
        # So each fit has a new name and Ray Train keeps nothing between them.
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=str(run.scratch),
            failure_config=ray.train.FailureConfig(max_failures=RETRIES, controller_failure_limit=3),
            worker_runtime_env={"env_vars": environment},
        ),
    )


def _cause(error: Exception) -> str:
    """The worker's own message, without Ray's wrapping."""
    cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
    lines = [line for line in str(cause).splitlines() if line.strip()]
    return lines[-1].strip() if lines else type(cause).__name__
