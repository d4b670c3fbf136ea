"""A run while a command works on it: the stages that every method shares."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from distlesion.config import to_yaml
from distlesion.data.corpus import Corpus, Decoder, decode_shard
from distlesion.display import Display
from distlesion.errors import TrainingError
from distlesion.files import write_text
from distlesion.models.backbones import check_weights
from distlesion.pipelines.planning import Plan, make_plan
from distlesion.pipelines.progress import Progress
from distlesion.runs.folder import RunFolder, write_json
from distlesion.runs.resume import UnitsOf, check_same_inputs, check_same_settings
from distlesion.schema import Config
from distlesion.training.costs import check_builds
from distlesion.training.executor import create_executor
from distlesion.training.units import Unit

SHARD_BYTES = 32 * 2**20
SHARD_IMAGES = 500


@dataclass(frozen=True)
class Result:
    path: Path
    plan: str
    metrics: dict[str, Any] = field(default_factory=dict)  # as in metrics.json; empty after a dry run


class Stages:
    """Use it as a context: that locks the run, and refuses settings other than those it started with."""

    def __init__(self, config: Config, out: str | Path, units_of: UnitsOf, dry_run: bool = False) -> None:
        self.config, self.run, self.dry_run = config, RunFolder(out), dry_run
        self.units, self._units_of = list(units_of(config)), units_of
        self.display, self.executor = Display(), create_executor(config.compute)
        self.failed: dict[str, str] = {}  # the reason, by member or segmenter
        self._started, self._stack = time.monotonic(), ExitStack()
        self.run.check_format()
        check_builds(self.units)
        self._started -= self.run.seconds if self.run.has_work else 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.display)
            if not self.dry_run:
                stack.enter_context(self.run.locked())
            if self.run.has_work:
                check_same_settings(self.run, self.config, self._units_of)
            if self.executor.in_cluster:
                stack.enter_context(self.executor.connected(None if self.dry_run else self.run.log))
            self.devices = self.executor.devices()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> bool | None:
        return self._stack.__exit__(*error)

    @property
    def seconds(self) -> float:
        """Spent on this run by all commands."""
        return time.monotonic() - self._started

    def fetch_weights(self, units: Iterable[Unit]) -> None:
        pending = (u for u in units if u.members and not self.run.network(u.name).finished)
        if self.config.grid.pretrained:
            for backbone, size in {unit.backbone: unit.config.data.size for unit in pending}.items():
                check_weights(backbone, size, self.config.grid.weights)

    def plan(self, corpus: Corpus) -> Plan:
        if not self.dry_run:
            check_same_inputs(self.run, self._inputs(corpus))
        return make_plan(self.units, corpus, self.devices, self.run)

    def begin(self, plan: Plan) -> None:
        """Show the plan, record what the run is made from, and start Ray."""
        self.display.say(plan.describe())
        plan.check_disk()
        write_text(self.run.config, to_yaml(self.config))
        write_json(self.run.inputs, self._inputs(plan.corpus))
        self.run.write_split(plan.corpus.split)
        self.run.write_seconds(self.seconds)
        if not self.executor.in_cluster:
            self._stack.enter_context(self.executor.connected(self.run.log))

    def decode(self, decoder: Decoder, corpus: Corpus) -> None:
        """Add to the decoder's store what it lacks."""
        if not (missing := corpus.undecoded(decoder)):
            return
        count = math.ceil(len(missing) * max(decoder.image_bytes / SHARD_BYTES, 1 / SHARD_IMAGES))
        shards = [missing[index::count] for index in range(min(count, len(missing)))]
        progress, done = partial(self.display.progress, f"Decoding ({decoder.name})"), 0
        progress(done, len(missing))
        for added in self.executor.map(partial(decode_shard, corpus.store(decoder), decoder), shards):
            progress(done := done + added, len(missing))

    def train(self, units: Sequence[Unit], corpus: Corpus) -> list[Unit]:
        """Decode for and train what is left of one stage's units. Returns all that are then finished."""
        plan = make_plan(units, corpus, self.devices, self.run)
        for decoder in plan.undecoded:
            self.decode(decoder, corpus)
        for schedule in (schedule for schedule in plan.schedules if schedule.cohorts):
            progress = Progress(schedule, self.display, lambda: self.run.write_seconds(self.seconds))
            self.executor.train(schedule, corpus, self.run, progress)
            self.failed |= progress.failed
        return [
            unit
            for unit in units
            if not self.failed.keys() & {unit.name, *(member.name for member in unit.members)}
        ]

    def facts(self, recipe: str) -> dict[str, Any]:
        """The start of `run` in metrics.json."""
        return {
            "recipe": recipe,
            "devices": str(self.devices),
            "seconds": self.seconds,
            "failed": self.failed,
        }

    def raise_failures(self, has_model: bool) -> None:
        if self.failed:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.failed.items())
            run = self.run
            kept = f"the model and report in {run.path} leave them out" if has_model else "there is no model"
            raise TrainingError(f"These members failed, so {kept}; {run.log.name} has details:{reasons}")

    def _inputs(self, corpus: Corpus) -> dict[str, str | None]:
        return {unit.name: unit.inputs(corpus) for unit in self.units}
