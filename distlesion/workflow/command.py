"""What a `train` or `tune` command holds while it works: the run's lock, a clock, an executor, W&B."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from distlesion.core.display import Display
from distlesion.core.errors import TrainingError, UserError
from distlesion.core.files import remove_folder
from distlesion.core.storage import StorageError, is_uri
from distlesion.data.dataset import Dataset
from distlesion.data.store import remove_stores
from distlesion.execution.executor import create_executor
from distlesion.runs.folder import RunFolder
from distlesion.runs.state import state_of
from distlesion.settings.schema import Config
from distlesion.training.costs import check_builds
from distlesion.training.specs import NetworkSpec
from distlesion.workflow.planning import guess_schedules
from distlesion.workflow.resume import as_started, check_same_settings
from distlesion.workflow.tracking.tracker import Tracker

REWRITE_SECONDS = 5  # between saves of the time in a bucket: GCS takes one write a second to an object


class Command[C: Config]:
    """Use it as a context: that locks the run, and refuses settings other than those it started with."""

    def __init__(
        self,
        config: C,
        run: RunFolder,
        networks: Callable[[C], Sequence[NetworkSpec]],
        recipe: str = "",
        dry_run: bool = False,
    ) -> None:
        self.run, self.recipe, self.dry_run = run, recipe, dry_run
        run.check_trainable()
        self.config = config = as_started(run, config)
        self.specs, self._networks = list(networks(config)), networks
        self.display = Display()
        self.executor = create_executor(config.compute, self.display.say)
        self.tracker = Tracker(config, run, self.display.say)  # idle until `track`
        self.failed: dict[str, str] = {}  # the reason, by member or segmenter
        self._started, self._stack = time.monotonic(), ExitStack()
        self._tracking, self._next_save = False, 0.0
        check_builds(self.specs)
        self._started -= run.seconds if run.has_work else 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.display)
            if not self.dry_run:
                stack.enter_context(self.run.locked(self.display.say))
            if self.run.has_work:
                check_same_settings(self.run, self.config, self._networks)
            stack.enter_context(self.executor.opened(None if self.dry_run else self.run.log_file))
            self.devices = self.executor.devices()
            if not self.dry_run:
                self._start_ray()
            self.exchange = self.run.exchange if self.executor.spread else None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> bool | None:
        if not error[0] and not self.dry_run:
            self._stack.callback(self._clean_up)
        return self._stack.__exit__(*error)

    def shared(self, dataset: Dataset) -> Dataset:
        """The dataset, with the folder through which a cluster's nodes share pixels and weights."""
        return replace(dataset, exchange=self.exchange)

    @property
    def seconds(self) -> float:
        """The time that this and earlier commands have spent on the run."""
        return time.monotonic() - self._started

    def start_saving_time(self) -> None:
        self.run.write_seconds(self.seconds)
        self._stack.callback(self._save_last_time)

    def save_time(self) -> None:
        if is_uri(self.run.path) and time.monotonic() < self._next_save:
            return
        with suppress(StorageError):  # a time that cannot be saved should not stop training
            self.run.write_seconds(self.seconds)
        self._next_save = time.monotonic() + REWRITE_SECONDS

    def track(self, synthetic: bool) -> None:
        """Starts W&B, if it is on."""
        if not self._tracking:
            tracker = Tracker(self.config, self.run, self.display.say, synthetic)
            self.tracker, self._tracking = self._stack.enter_context(tracker), True

    def publish(self, metrics: dict[str, Any]) -> None:
        self.track(bool(metrics.get("synthetic")))
        self.tracker.results(metrics)

    def failure(self, has_model: bool) -> TrainingError:
        """An error that names each failed member and its reason."""
        run, reasons = self.run, "".join(f"\n  {name}: {reason}" for name, reason in self.failed.items())
        kept = f"the model and report in {run.path} leave them out" if has_model else "there is no model"
        return TrainingError(f"These members failed, so {kept}; {run.log.name} has details:{reasons}")

    def _start_ray(self) -> None:
        """In the background, so that it starts during the audit. A run that looks finished needs none yet."""
        stages = guess_schedules(self.specs, self.devices, self.run)
        with suppress(UserError):  # damaged results are made again
            if not stages and state_of(self.run) == "finished":
                return
        self.executor.start(stages[0] if stages else None)

    def _save_last_time(self) -> None:
        with suppress(OSError, UserError):  # it must not hide how the command ended
            self.run.write_seconds(self.seconds)

    def _clean_up(self) -> None:
        """Removes the temporary files of this run. After a failure they stay, for the next command."""
        remove_folder(self.run.exchange)
        if self.config.segment.enabled:
            self.executor.on_nodes(partial(remove_stores, self.run.id))
