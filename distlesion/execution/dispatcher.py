"""Hands cohorts to worker groups. Each group is one Ray Train run, which trains cohort after cohort."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from distlesion.core.errors import TrainingError, UserError
from distlesion.data.dataset import Dataset
from distlesion.execution.nodes import REMINDER_SECONDS, on_node
from distlesion.execution.worker import Worker, run_worker_group
from distlesion.runs.folder import RunFolder
from distlesion.training.backlog import Backlog, Failure
from distlesion.training.cohorts import Cohort, Event, Schedule

# A group keeps several processes on the driver's node, so only this many more wait for devices than work.
WAITING_GROUPS = 8
FALSE_STARTS = 3
_ENVIRONMENT = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # the dispatcher deals with lost workers
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # relative paths keep their meaning
}


class WorkerGroups:
    """The driver's side of one stage of training."""

    def __init__(self, schedule: Schedule, scratch: str, early: bool = False) -> None:
        """`early` opens groups at once, for a schedule that is only a guess.

        They reserve no cores, so that Ray Data can decode while they wait.
        """
        count = min(schedule.parallel, WAITING_GROUPS) if early else 0
        likes = [replace(cohort, cpus=0) for cohort in schedule.cohorts[:count]]
        kind: Any = ray.remote(Dispatcher).options(
            num_cpus=0,
            max_concurrency=2 * len(schedule.specs) + 16,  # each group's run takes a thread
            scheduling_strategy=on_node(),
            runtime_env={"env_vars": _ENVIRONMENT},
        )
        self._dispatcher = kind.remote(likes, scratch)
        for number in range(len(likes)):
            self._dispatcher.fit.remote(number)

    def train(
        self,
        schedule: Schedule,
        dataset: Dataset,
        run: RunFolder,
        on_event: Callable[[Event], None],
        parallel: Callable[[], int],
    ) -> None:
        """Returns when every cohort has ended. `parallel()` says how many groups may work at present."""
        dispatcher = self._dispatcher
        try:
            ray.get(dispatcher.begin.remote(schedule, [ray.put(dataset), ray.put(run)]))
            while True:
                events, opened, ending = ray.get(dispatcher.poll.remote(parallel()))
                for number in opened:
                    dispatcher.fit.remote(number)
                for event in events:
                    on_event(event)
                if isinstance(ending, Exception):
                    raise ending
                if ending:
                    return
        except ray.exceptions.RayActorError as error:
            raise TrainingError(
                "Ray's dispatcher died, perhaps for lack of memory on this node; the same command continues."
            ) from error
        finally:
            # Killing the dispatcher would leave the waiting groups' claims on devices behind. They end by
            # themselves, when they are given no cohort or no device, and the dispatcher ends with the last.
            with suppress(ray.exceptions.RayError):
                ray.get(dispatcher.close.remote(), timeout=5)


@dataclass
class _Group:
    like: Cohort  # says how many workers it has, and with which devices
    opened: float = field(default_factory=time.monotonic)
    workers: dict[Any, str] = field(default_factory=dict)  # each worker's node, once it has started
    cohort: Cohort | None = None


class Dispatcher:
    """An actor that owns the groups, so that they die with the driver, and carries their events to it."""

    def __init__(self, early: list[Cohort], scratch: str) -> None:
        self._backlog, self._scratch = Backlog([]), scratch
        self._inputs: list[ray.ObjectRef] = []
        self._groups = dict(enumerate(map(_Group, early)))
        self._numbers, self._changed = itertools.count(len(early)), threading.Condition()
        self._events: list[Event] = []
        self._polls, self._limit = 0, 0
        self._stop: Exception | None = None
        self._false_starts, self._said, self._said_working = 0, time.monotonic(), 0

    def begin(self, schedule: Schedule, inputs: list[ray.ObjectRef]) -> None:
        """`inputs` are the dataset and the run. Inside a list, Ray leaves them for the workers to fetch."""
        with self._changed:
            self._backlog, self._inputs = Backlog(schedule.cohorts), inputs

    def inputs(self) -> list[ray.ObjectRef]:
        return self._inputs

    def poll(self, limit: int) -> tuple[list[Event], list[int], Exception | bool]:
        """For the driver: the events, the groups that it must `fit`, and whether or why training ended."""
        with self._changed:
            self._polls, self._limit = self._polls + 1, limit
            self._changed.notify_all()
            opened = self._open()
            self._changed.wait_for(lambda: self._events or opened or self._stop or self._done, 1)
            self._remind()
            events, self._events = self._events, []
            return events, opened, self._stop or self._done

    def fit(self, number: int) -> None:
        try:
            worker = Worker(ray.get_runtime_context().current_actor, number, self._groups[number].like)
            run_worker_group(worker, self._scratch)
        except Exception as error:
            self._lose(number, error)

    def join(self, number: int, worker: Any, node: str) -> bool:
        """For a worker that has started. Returns whether its group is still wanted."""
        with self._changed:
            self._false_starts = 0
            if group := self._groups.get(number):
                group.workers[worker] = node
            return group is not None

    def next(self, number: int) -> Cohort | None:
        """For a group that is free. An early one waits here until training begins."""
        with self._changed:
            self._changed.wait_for(lambda: self._polls or number not in self._groups)
            if not (group := self._groups.get(number)):
                return None
            group.cohort = None
            if self._working < self._limit:
                group.cohort = self._backlog.take(group.like.workers)
            if not group.cohort:
                del self._groups[number]
                self._changed.notify_all()
            return group.cohort

    def put(self, number: int, event: Event) -> bool:
        """Returns whether the group may go on.

        An empty event comes before a write, and waits for the driver's next poll: Ray takes a moment to
        notice that a driver has died, while its lock is free at once.
        """
        with self._changed:
            if number in self._groups:
                self._backlog.notice(event)
                self._tell(event)
            if event == Event([]):
                polls = self._polls
                self._changed.wait_for(lambda: self._polls > polls or number not in self._groups)
            return number in self._groups

    def fail(self, number: int, failure: Failure, fatal: bool) -> None:
        """Deals with the failure of the group's cohort. `fatal` means that the group ends too."""
        gone = [node["NodeID"] for node in ray.nodes() if not node["Alive"]]
        with self._changed:
            if (group := self._groups.get(number)) and group.cohort:
                cohort, group.cohort = group.cohort, None
                failure = replace(failure, nodes=list(group.workers.values()))
                try:
                    self._tell(self._backlog.retry(cohort, failure, gone))
                except UserError as error:
                    self._stop = error
            if fatal:
                self._groups.pop(number, None)

    def stop(self, error: UserError) -> None:
        """For a worker that meets a fault which no retry would mend."""
        with self._changed:
            self._stop = error
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            groups, self._groups = self._groups, {}
            self._changed.notify_all()
        for group in groups.values():
            for worker in group.workers:
                ray.kill(worker)

    @property
    def _working(self) -> int:
        return sum(group.cohort is not None for group in self._groups.values())

    @property
    def _done(self) -> bool:
        return not self._backlog.waiting and not self._working

    def _tell(self, event: Event) -> None:
        self._events.append(event)
        self._changed.notify_all()

    def _open(self) -> list[int]:
        """Adds a group for each waiting cohort that no starting group will take."""
        starting = Counter(group.like.workers for group in self._groups.values() if not group.cohort)
        limit, opened = min(self._limit, 2 * self._working + WAITING_GROUPS), []
        for cohort in self._backlog.waiting:
            starting[cohort.workers] -= 1
            if starting[cohort.workers] < 0 and len(self._groups) < limit:
                opened.append(number := next(self._numbers))
                self._groups[number] = _Group(cohort)
        return opened

    def _remind(self) -> None:
        """Says what is awaited: each minute while nothing trains, or when more or fewer groups work."""
        late = time.monotonic() - REMINDER_SECONDS
        waiting = [group.like for group in self._groups.values() if not group.workers and group.opened < late]
        working = self._working
        if waiting and self._backlog.waiting and self._said < late and not 0 < working == self._said_working:
            like, self._said, self._said_working = waiting[0], time.monotonic(), working
            needs = f"{like.workers} x ({like.cpus} CPU{', 1 GPU' if like.gpu else ''})"
            note = f"Waiting for Ray to find {needs} for the next cohort, with {working} in training"
            self._tell(Event([], note=f"{note}; `ray status` says why."))

    def _lose(self, number: int, error: Exception) -> None:
        cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
        failure = Failure.of(cause, died=True)
        # A group that only found no free device is opened again, however often.
        timed_out = "StartupTimeout" in repr(getattr(error, "controller_failure", ""))
        with self._changed:
            if (group := self._groups.get(number)) and not group.workers and not timed_out:
                self._false_starts += 1
                self._tell(Event([], details=failure.details))
                if self._false_starts >= FALSE_STARTS and not any(o.workers for o in self._groups.values()):
                    reason = str(cause).strip().splitlines()[-1]
                    self._stop = TrainingError(
                        f"Ray's workers do not start ({reason}); run distlesion doctor."
                    )
        self.fail(number, failure, fatal=True)
