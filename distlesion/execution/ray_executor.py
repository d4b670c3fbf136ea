"""Does a command's work on Ray: Ray Data maps, Ray Train trains, Ray Tune searches, an actor ensembles."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray
import ray.data
from ray import cloudpickle

from distlesion.core.errors import UserError
from distlesion.data.dataset import Dataset
from distlesion.execution import internals, nodes, session
from distlesion.execution.dispatcher import WorkerGroups
from distlesion.execution.executor import Executor
from distlesion.runs.folder import RunFolder
from distlesion.sweep.search import Objective, Search
from distlesion.training.cohorts import WORKER_BYTES, Cohort, Devices, Event, Schedule, groups_of_head
from distlesion.training.devices import allowed_cpus, devices_of

if TYPE_CHECKING:
    import xgboost

    from distlesion.training.boosters import Fit


class RayExecutor(Executor):
    """Uses the caller's Ray, or the cluster at RAY_ADDRESS, or else a Ray of its own."""

    _local: session.LocalRay | None = None
    _early: WorkerGroups | None = None

    @contextmanager
    def opened(self, log: Path | None) -> Iterator[None]:
        with ExitStack() as self._stack:
            self._log = self._stack.enter_context(session.logging_to(log or Path(os.devnull)))
            # Otherwise Ray Data gathers usage statistics, and asks a Prometheus server for some of them.
            self._stack.enter_context(session.environment({"RAY_USAGE_STATS_ENABLED": "0"}))
            # Ray Train wants a folder for each run, and saves nothing of use there.
            self._scratch = self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            if session.has_address() and not ray.is_initialized():
                self._stack.enter_context(session.joined_cluster(self._log))
            self._own, self._connected = not ray.is_initialized(), False
            self.spread = not self._own and (session.has_address() or len(nodes.live_nodes()) > 1)
            try:
                yield
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, UserError | OSError):
                    raise error.cause from None
                raise

    def start(self, expected: Schedule | None = None) -> None:
        """Only a Ray of its own starts workers early. Others may have a use for a cluster's devices."""

        def start_workers() -> None:
            if expected:
                self._early = WorkerGroups(expected, self._scratch, early=True)

        if self._own and not self._local:
            self._local = session.LocalRay(self._log, start_workers, num_cpus=allowed_cpus(self.compute))
            self._stack.callback(self._local.close)

    def devices(self) -> Devices:
        if self._own:
            return devices_of([{"CPU": allowed_cpus(self.compute), "GPU": self._own_gpus}], self.compute)
        if not self.spread:
            return devices_of(nodes.live_workers(), self.compute)
        if not self._fullest:
            nodes.wait_for_worker(self.say, self.compute.device == "gpu")
        devices = devices_of(self._fullest or nodes.live_workers(), self.compute)
        return replace(devices, most_parallel=groups_of_head(internals.machine_memory()))

    def map[Item, Value](self, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        self._connect()
        shared, references = ray.put(function), [ray.put(item) for item in items]

        def apply(row: dict[str, Any]) -> dict[str, bytes]:
            try:
                result: object = ray.get(shared)(ray.get(references[row["id"]]))
            except (UserError, OSError) as error:  # Ray Data would bury its message
                result = error
            return {"result": cloudpickle.dumps(result)}

        # Each worker may import torch, and a laptop may have more cores than memory for that.
        fitting = psutil.virtual_memory().available // WORKER_BYTES
        most = None if self.spread else max(1, min(fitting, len(items)))
        dataset = ray.data.range(len(items), override_num_blocks=len(items))
        dataset.context.enable_progress_bars = False
        with self._telling_of_waits() as moved:
            for row in dataset.map(apply, compute=ray.data.TaskPoolStrategy(most)).iter_rows():
                if isinstance(result := cloudpickle.loads(row["result"]), UserError | OSError):
                    raise result
                moved.set()
                yield result

    def call[Value](self, function: Callable[..., Value], *arguments: Any) -> Value:
        """In an actor on the driver's node, since any other node may be taken away."""

        class FinalActor:  # a local class is sent by value, so its process need not import torch
            def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
                return function(*arguments)

        self._connect()
        actor: Any = ray.remote(FinalActor).options(num_cpus=0, scheduling_strategy=nodes.on_node()).remote()
        result: ray.ObjectRef[Value] = actor.call.remote(function, *arguments)
        return ray.get(result)

    def wait_for_worker(self) -> None:
        if self.spread:
            nodes.wait_for_worker(self.say, self.devices().gpus > 0)

    def on_nodes[Value](self, function: Callable[[], Value]) -> dict[str, Value | Exception]:
        return nodes.on_each_node(function) if self.spread else super().on_nodes(function)

    def search(self, search: Search, objective: Objective, resources: Cohort, parallel: int) -> None:
        self._connect()
        from distlesion.execution.tuning import run_on_tune

        run_on_tune(search, objective, resources, parallel)

    def boost(self, fits: Sequence["Fit"], actors: int) -> list["xgboost.Booster"]:
        self._connect()
        from distlesion.execution.boosting import fit_boosters

        return fit_boosters(fits, actors)

    def train(
        self, schedule: Schedule, dataset: Dataset, run: RunFolder, on_event: Callable[[Event], None]
    ) -> None:
        def parallel() -> int:
            """Nodes that join after the plan was made get work too."""
            if self.compute.cpus or not self.spread:
                return schedule.parallel
            kind = "GPU" if schedule.cohorts[0].gpu else "CPU"
            return schedule.parallel_on(int(sum(node.get(kind, 0) for node in nodes.live_workers())))

        self._connect()
        groups, self._early = self._early or WorkerGroups(schedule, self._scratch), None
        groups.train(schedule, dataset, run, on_event, parallel)

    @cached_property
    def _fullest(self) -> list[nodes.Resources]:
        return nodes.fullest_cluster(self.say)

    def _connect(self) -> None:
        """Waits for Ray. From then on, what its libraries print goes to the log."""
        self.start()
        if self._local:
            self._local.wait()
        if not self._connected:
            self._stack.enter_context(redirect_stdout(self._log))
            self._stack.enter_context(redirect_stderr(self._log))
            self._connected = True

    @contextmanager
    def _telling_of_waits(self) -> Iterator[threading.Event]:
        """Ray Data waits for CPUs in silence. Set the event whenever there is progress."""
        moved, ended = threading.Event(), threading.Event()

        def watch() -> None:
            while not ended.wait(nodes.REMINDER_SECONDS):
                if not moved.is_set() and self.spread:
                    present = ray.cluster_resources().get("CPU", 0)
                    free = ray.available_resources().get("CPU", 0)
                    self.say(f"Waiting for Ray, which has {present:.0f} CPUs, of which {free:.0f} are free.")
                moved.clear()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield moved
        finally:
            ended.set()
