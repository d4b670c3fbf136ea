"""A sweep: open the run as `train` does, prepare what trials share, search, and write best.yaml."""

from dataclasses import replace

from distlesion.core.errors import TrainingError
from distlesion.core.files import write_text
from distlesion.core.words import duration, titled
from distlesion.settings.recipes import to_yaml
from distlesion.settings.schema import Config
from distlesion.sweep.outcome import Sweep
from distlesion.sweep.sampling import importances
from distlesion.sweep.search import Objective, Search
from distlesion.sweep.space import candidate, own_values, read_space, written
from distlesion.sweep.trials import SETTLED, Trial
from distlesion.training.cohorts import Devices
from distlesion.workflow.backbones import name_backbones
from distlesion.workflow.command import Command
from distlesion.workflow.method import Method, Paths
from distlesion.workflow.sweep_folder import SweepFolder
from distlesion.workflow.sweep_report import write_sweep_report
from distlesion.workflow.training import plan_run
from distlesion.workflow.trials import TrialPlan


def tune_recipe(method: Method, config: Config, recipe: str, paths: Paths, run: SweepFolder) -> Sweep:
    config = name_backbones(config, run)
    space = read_space(config)
    trials = method.trials(config, space)
    command = Command(method.settle(config, paths), run, trials.shared_networks, recipe)
    config = replace(config, split=command.config.split)  # a started sweep keeps its seed
    open_data = method.read(command.config, paths)
    run.check_same_search(command.config)
    with command:
        data = open_data(command)
        plan, planned = plan_run(command, data), trials.plan(command, data)
        run.check_same_inputs(planned.inputs)
        search = Search(config, space, own_values(config, space), run.read_trials())
        if search.finished:
            command.display.say("Every trial has finished; raise tune.trials to search on.")
        else:
            run.write_trials(search.trials, planned.inputs)  # marks the run as a sweep before anything trains
            objective = trials.prepare(command, replace(data, plan_text=""), plan)
            _search(command, run, search, objective, planned)
        sweep = _save(run, search, planned, recipe, data.audit.synthetic)
        best = {"balanced_accuracy": sweep.best.score, "trial": sweep.best.number}
        command.publish({"validation": best, "synthetic": sweep.synthetic})
    return sweep


def _search(
    command: Command, run: SweepFolder, search: Search, objective: Objective, planned: TrialPlan
) -> None:
    config = search.config
    parallel = min(planned.parallel, search.left) if config.compute.ray else 1
    command.display.say(_describe(search, planned, parallel, command.devices))

    def on_change(trial: Trial) -> None:
        if trial.state != "running" or not trial.steps:  # an interrupted trial starts again anyway
            run.write_trials(search.trials, planned.inputs)
        _show(trial, search, command)
        name = f"trial-{trial.number:03d}"
        if trial.steps and not trial.failure and config.wandb.project:
            command.tracker.epoch(name, candidate(config, trial.values), trial.steps[-1])
        if trial.state != "running":
            command.tracker.end(name, trial.failure)

    search.on_change = on_change
    command.display.progress("Searching", 0, 1)
    command.executor.search(search, objective, planned.resources, parallel)


def _describe(search: Search, planned: TrialPlan, parallel: int, devices: Devices) -> str:
    done = sum(trial.state in SETTLED for trial in search.trials)
    seconds = search.left * planned.resources.seconds / parallel
    time = f"; roughly {duration(seconds)} if none stops early" if seconds else ""
    lines = {
        "Search": [f"{key}: {dimension}" for key, dimension in search.space.items()],
        "Trials": [
            f"{done + search.left}{f' ({done} finished)' if done else ''}, each of {planned.trained}",
            f"{parallel} at a time on {devices}{time}",
        ],
    }
    return titled(lines)


def _show(trial: Trial, search: Search, command: Command) -> None:
    if trial.state != "running":
        values = " ".join(f"{key}={written(value)}" for key, value in trial.values.items())
        result = f"failed: {trial.failure}" if trial.failure else f"{trial.score:.3f}"
        stopped = f", stopped at {trial.progress:.0%}" if trial.state == "stopped" else ""
        command.display.say(
            f"Trial {trial.number}  {result}{stopped}  ({values or 'the recipe as it stands'})"
        )
    done = sum(each.progress if each.state == "running" else 1 for each in search.trials)
    command.display.progress("Searching", done, max(search.config.tune.trials, len(search.trials)))


def _save(run: SweepFolder, search: Search, planned: TrialPlan, recipe: str, synthetic: bool) -> Sweep:
    space, own, trials = search.space, search.own, search.trials
    run.write_table(trials, space, own)
    if not any(trial.state == "complete" for trial in trials):
        reasons = "".join(f"\n  trial {t.number}: {t.failure or t.state}" for t in trials)
        raise TrainingError(f"No trial trained to its end, so there is no best.yaml:{reasons}")
    sweep = Sweep(run.path, search.config, space, own, trials, importances(space, own, trials), synthetic)
    heading = f"# Trial {sweep.best.number} of a sweep. Train it on the same data.\n"
    write_text(run.best, heading + to_yaml(sweep.best_config))
    write_sweep_report(run.report, sweep, recipe, planned)
    return sweep
