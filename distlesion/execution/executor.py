"""Where a command's work is done. This executor uses the calling process, and its subclass uses Ray."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.core.errors import UserError
from distlesion.core.memory import freed_memory_kept
from distlesion.data.dataset import Dataset
from distlesion.models.threads import map_in_pool
from distlesion.runs.folder import RunFolder
from distlesion.settings.schema import ComputeConfig
from distlesion.sweep.search import Objective, Search, run_in_turn
from distlesion.training.backlog import Backlog, Failure
from distlesion.training.cohorts import CUDA_QUEUES, Cohort, Devices, Event, Schedule
from distlesion.training.devices import allowed_cpus, devices_of, gpu_fault, local_device, usable_gpus
from distlesion.training.running import release_memory, train_cohort

if TYPE_CHECKING:
    import xgboost

    from distlesion.training.boosters import Fit


class _CallersFault(Exception):
    """Wraps an error in the command's own handling of an event, so that no network is blamed for it."""


class Executor:
    spread = False  # once opened: whether workers may be on other nodes, which share only the storage

    def __init__(self, compute: ComputeConfig, say: Callable[[str], None] = lambda text: None) -> None:
        self.compute, self.say = compute, say

    def opened(self, log: Path | None) -> AbstractContextManager[None]:
        """The other methods work inside this context. Ray's own messages go to `log`."""
        return nullcontext()

    def start(self, expected: Schedule | None = None) -> None:
        """Starts Ray in the background, and workers for the first stage if a guess at it is given."""

    def devices(self) -> Devices:
        """The most that the plan may use."""
        os.environ.update({name: os.environ.get(name, value) for name, value in CUDA_QUEUES.items()})
        node = {"CPU": allowed_cpus(self.compute), "GPU": min(1, self._own_gpus)}
        return devices_of([node], self.compute)

    def map[Item, Value](self, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """Each item gets one core, or in this process more if there are few. Results come in any order."""
        with ThreadPoolExecutor(cores := allowed_cpus(self.compute)) as pool:
            yield from map_in_pool(pool, function, items, max(1, cores // max(1, len(items))))

    def map_briefly[Item, Value](
        self, function: Callable[[Item], Value], items: Sequence[Item]
    ) -> Iterator[Value]:
        """Like `map`, for seconds of work with PyTorch. On one machine it stays in this process.

        A new worker for each core would take as long to import PyTorch as to do the work.
        """
        return self.map(function, items) if self.spread else Executor.map(self, function, items)

    def call[Value](self, function: Callable[..., Value], *arguments: Any) -> Value:
        return function(*arguments)

    def wait_for_worker(self) -> None:
        """Returns once there is a node that can train."""

    def on_nodes[Value](self, function: Callable[[], Value]) -> dict[str, Value | Exception]:
        """The result on each node, by its name."""
        return {"this machine": function()}

    def search(self, search: Search, objective: Objective, resources: Cohort, parallel: int) -> None:
        """Runs a sweep's trials, each with these resources."""
        run_in_turn(search, objective)

    def boost(self, fits: Sequence["Fit"], actors: int) -> list["xgboost.Booster"]:
        return [fit.run() for fit in fits]

    def train(
        self, schedule: Schedule, dataset: Dataset, run: RunFolder, on_event: Callable[[Event], None]
    ) -> None:
        """Returns when every cohort has ended. A network that fails gives an event, and stops no other."""
        if any(cohort.workers > 1 for cohort in schedule.cohorts):
            raise UserError("train.workers above 1 needs Ray; leave compute.ray at true.")
        backlog, device = Backlog(schedule.cohorts), local_device(self.compute.device)

        def emit(event: Event) -> None:
            backlog.notice(event)
            try:
                on_event(event)
            except Exception as error:
                raise _CallersFault from error

        while cohort := backlog.take():
            threads = self.compute.threads or (1 if cohort.gpu else allowed_cpus(self.compute))
            try:
                with freed_memory_kept():
                    train_cohort(replace(cohort, threads=threads), dataset, run, device, emit)
            except _CallersFault as fault:
                raise fault.__cause__ or fault from None
            except Exception as error:
                on_event(backlog.retry(cohort, Failure.of(error)))
            if backlog.waiting:
                release_memory()

    @cached_property
    def _own_gpus(self) -> int:
        if self.compute.device == "auto" and (fault := gpu_fault()):
            self.say(f"{fault}. Until then, training uses the CPU cores.")
        return usable_gpus(self.compute.device)


def create_executor(compute: ComputeConfig, say: Callable[[str], None] = lambda text: None) -> Executor:
    if not compute.ray:
        return Executor(compute, say)
    from distlesion.execution.ray_executor import RayExecutor

    return RayExecutor(compute, say)
