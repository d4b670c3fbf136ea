"""`train`, for any method: plan the run, and let the method do whatever has not finished."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.core.errors import UserError
from distlesion.core.files import cache_folder, remove_stale
from distlesion.core.frames import read_frame
from distlesion.data.titles import Titles
from distlesion.ensemble.prevalence import class_shares
from distlesion.ensemble.trust import Trust
from distlesion.runs.folder import RunFolder
from distlesion.settings.reading import Settings
from distlesion.settings.schema import Config
from distlesion.workflow import doctor, state
from distlesion.workflow.backbones import name_backbones
from distlesion.workflow.command import Command
from distlesion.workflow.method import Method, Paths, RunData
from distlesion.workflow.networks import fetch_weights
from distlesion.workflow.planning import Plan, make_plan

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    path: Path
    plan: str
    metrics: dict[str, Any] = field(default_factory=dict)  # as in metrics.json; empty after a dry run

    def to_pandas(self, table: str = "scores") -> "pd.DataFrame":
        return read_frame(self.path, table)


def train_run(
    method: Method, config: Config, recipe: str, paths: Paths, run: RunFolder, dry_run: bool
) -> Result:
    config = name_backbones(config, run)
    command = Command(method.settle(config, paths), run, method.networks, recipe, dry_run)
    open_data = method.read(command.config, paths)
    with command:
        if not dry_run:
            fetch_weights(command, command.specs)
        data = open_data(command)
        Titles().with_setting(config.titles, [*data.dataset.split.classes, *command.config.columns])
        class_shares(config.prevalence, data.dataset.split.classes, Trust(watched=config.refer.classes), {})
        plan = plan_run(command, data)
        text = plan.describe() + data.plan_text
        if dry_run:
            return Result(run.path, text)
        if metrics := state.finished_metrics(command, data, method.load):
            command.display.say("This run has finished; there is nothing left to train.")
        else:
            begin(command, data, plan)
            metrics = method.train(command, data)
            state.record_finish(command, data)
        command.publish(metrics)
        if command.failed:
            raise command.failure(has_model=True)
    return Result(run.path, text, metrics)


def adapt_run(
    method: Method, first: RunFolder, paths: Paths, run: RunFolder, settings: Settings, dry_run: bool
) -> Result:
    if str(first.path) == str(run.path):
        raise UserError(f"{run.path} is the first model; choose another --out.")
    return train_run(method, method.adapted_recipe(first, paths, settings), "adapt", paths, run, dry_run)


def plan_run(command: Command, data: RunData) -> Plan:
    if not command.dry_run:
        state.check_same_inputs(command, data)
    return make_plan(command.specs, command.shared(data.dataset), command.devices, command.run)


def begin(command: Command, data: RunData, plan: Plan) -> None:
    """Shows the plan, checks the nodes, records what the run is made from, and starts W&B."""
    command.display.say(plan.describe() + data.plan_text)
    remove_stale(cache_folder("arrays"))
    plan.check_disk()
    if plan.pending:
        cohorts = [cohort for schedule in plan.schedules for cohort in schedule.cohorts]
        doctor.enforce(doctor.check_nodes(command.executor, command.run, cohorts, plan.cache_bytes))
    state.record_start(command, data)
    command.start_saving_time()
    command.track(data.audit.synthetic)
