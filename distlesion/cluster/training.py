"""Runs each cohort as one Ray Train run, several at once."""

import dataclasses
import logging
import queue
import traceback
import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distlesion.data.corpus import Corpus
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import WORKER_ENVIRONMENT, Cohort, Event, Schedule


def train_cohorts(
    schedule: Schedule, corpus: Corpus, run: RunFolder, on_event: Callable[[Event], None]
) -> None:
    """Returns when every cohort has ended. A unit that fails is reported as an event and stops no other."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_concurrency": schedule.lanes + 2, "scheduling_strategy": here}
    dispatcher: Any = ray.remote(_Dispatcher).options(**options).remote(corpus, run)
    waiting = list(schedule.cohorts)
    running: dict[ray.ObjectRef, Cohort] = {}
    try:
        while waiting or running:
            while waiting and len(running) < schedule.lanes:
                cohort = waiting.pop(0)
                running[dispatcher.fit.remote(cohort)] = cohort
            ended, _ = ray.wait(list(running), timeout=0.5)
            for event in ray.get(dispatcher.take.remote()):
                on_event(event)
            for fit in ended:
                cohort = running.pop(fit)
                if failure := ray.get(fit):
                    waiting[:0] = _after_failure(cohort, run, on_event, *failure)
    finally:
        ray.kill(dispatcher)


def _after_failure(
    cohort: Cohort, run: RunFolder, on_event: Callable[[Event], None], cause: str, details: str
) -> list[Cohort]:
    """Halves to try in the cohort's place: that ends with the guilty unit alone, or with memory enough."""
    logging.getLogger("ray.train").error(details)
    left = [unit for unit in cohort.units if not run.network(unit.name).finished]
    if len(left) < 2:
        on_event(Event([unit.name for unit in left], failure=cause))
        return []
    on_event(Event([], note=f"A cohort of {len(left)} networks failed ({cause}); trying it in halves."))
    return [dataclasses.replace(cohort, units=half) for half in (left[::2], left[1::2])]


class _Dispatcher:
    """Owns the Train runs, so that killing it stops them all, and carries their workers' events."""

    def __init__(self, corpus: Corpus, run: RunFolder) -> None:
        self._corpus, self._run = corpus, run
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def fit(self, cohort: Cohort) -> tuple[str, str] | None:
        """Returns the cause and the traceback if the cohort failed."""
        try:
            _trainer(cohort, self._corpus, self._run, ray.get_runtime_context().current_actor).fit()
        except Exception as error:
            return _cause(error), traceback.format_exc()
        return None

    def put(self, event: Event) -> None:
        self._events.put(event)

    def take(self) -> list[Event]:
        return [self._events.get() for _ in range(self._events.qsize())]


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs


class _BackendConfig(BackendConfig):
    """Ray's TorchConfig would open a TCPStore on every interface, even for one worker."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def _trainer(cohort: Cohort, corpus: Corpus, run: RunFolder, dispatcher: Any) -> DataParallelTrainer:
    def work() -> None:
        from distlesion.cluster.worker import (
            run_worker,
        )  # imports torch, which Ray's controller can do without

        run_worker(cohort, corpus, run, lambda event: ray.get(dispatcher.put.remote(event)))

    resources: dict[str, Any] = {"CPU": cohort.cpus, "GPU": int(cohort.gpu)}
    environment = WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(cohort.threads)}
    return DataParallelTrainer(
        work,
        backend_config=_BackendConfig(),
        scaling_config=ScalingConfig(
            num_workers=cohort.workers, use_gpu=cohort.gpu, resources_per_worker=resources
        ),
        # Checkpoints belong to units, in the run folder, since a unit may resume in another cohort.
        # So each fit has a new name and Ray Train keeps nothing between them.
        run_config=RunConfig(  # type: ignore[arg-type]
            name=uuid.uuid4().hex,
            storage_path=str(run.scratch),
            # A cohort of several is retried in halves instead.
            failure_config=FailureConfig(
                max_failures=int(len(cohort.units) == 1), controller_failure_limit=3
            ),
            worker_runtime_env={"env_vars": environment},
        ),
    )


def _cause(error: Exception) -> str:
    """The worker's own message, without Ray's wrapping."""
    cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
    lines = [line for line in str(cause).splitlines() if line.strip()]
    return lines[-1].strip() if lines else type(cause).__name__
