"""Backbones x heads, ensembled by Chi2 weights: audit, split, decode, train, combine, report."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from distlesion.cluster.ensemble import run_ensemble
from distlesion.cluster.ingest import ingest
from distlesion.cluster.session import find_devices, in_cluster, ray_session
from distlesion.cluster.training import train_cohorts
from distlesion.config import to_yaml
from distlesion.data.reader import read_manifest
from distlesion.display import Display
from distlesion.errors import TrainingError, UserError
from distlesion.files import write_text
from distlesion.inference.model import SavedModel
from distlesion.models.backbones import check_weights
from distlesion.pipelines.intake import audit_and_split, preview_split
from distlesion.pipelines.planning import Plan, make_plan
from distlesion.pipelines.results import save_results
from distlesion.runs.folder import RunFolder, read_json
from distlesion.runs.resume import check_same_settings, saved_units
from distlesion.schema import Config
from distlesion.training.cohorts import Event
from distlesion.training.costs import check_builds
from distlesion.training.units import Unit, list_units


@dataclass(frozen=True)
class Result:
    path: Path
    plan: str
    metrics: dict[str, Any] = field(default_factory=dict)  # as in metrics.json; empty after a dry run


def train_grid(
    config: Config, recipe: str, data: Sequence[str | Path], out: str | Path, dry_run: bool
) -> Result:
    started = time.monotonic()
    run, units = RunFolder(out), list_units(config)
    run.check_format()
    check_builds(units)
    started -= run.seconds if run.has_work else 0
    manifest = read_manifest(data, config.data)

    with Display() as display, ExitStack() as stack:
        if not dry_run:
            stack.enter_context(run.locked())
        if run.has_work:
            check_same_settings(run, units)
        if in_cluster():
            stack.enter_context(ray_session(config.compute, None if dry_run else run.log))
        devices = find_devices(config.compute)
        if dry_run:
            return Result(
                run.path,
                make_plan(units, preview_split(manifest, config, run, display), devices, run).describe(),
            )

        if config.grid.pretrained:
            pending = (unit for unit in units if not run.network(unit.name).finished)
            for backbone, size in {unit.backbone: unit.config.data.size for unit in pending}.items():
                check_weights(backbone, size, config.grid.weights)
        audit, split = audit_and_split(manifest, config, run, display)
        plan = make_plan(units, split, devices, run)
        if not plan.pending and _is_complete(run, units):
            display.say("Every member has finished; there is nothing left to train.")
            return Result(run.path, plan.describe(), read_json(run.metrics))
        display.say(description := plan.describe())
        plan.check_disk()
        write_text(run.config, to_yaml(config))
        run.write_split(split)

        if not in_cluster():
            stack.enter_context(ray_session(config.compute, run.log))
        files = {digest: sample.path for digest, sample in zip(audit.digests, audit.samples, strict=True)}
        for store in plan.undecoded:
            ingest(store, files, partial(display.progress, f"Decoding to {store.side} px"))
        failed = _train(plan, display, started)
        if trained := [
            unit for unit in units if not failed.keys() & {member.name for member in unit.members}
        ]:
            outcome = run_ensemble(trained, split, run)
            facts = {
                "recipe": recipe,
                "devices": str(devices),
                "seconds": time.monotonic() - started,
                "failed": failed,
            }
            metrics = save_results(run, config, trained, split, audit, outcome, facts)
    if failed:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failed.items())
        kept = f"the model and report in {run.path} leave them out" if trained else "there is no model"
        raise TrainingError(f"These members failed, so {kept}; {run.log.name} has details:{reasons}")
    return Result(run.path, description, metrics)


def _train(plan: Plan, display: Display, started: float) -> dict[str, str]:
    """Train what is pending. Returns the reason for each member that failed."""
    units = {unit.name: unit for unit in plan.pending}
    shares = {
        unit.name: cohort.seconds / len(cohort.units)
        for cohort in plan.schedule.cohorts
        for unit in cohort.units
    }
    done = dict.fromkeys(units, 0.0)
    failed: dict[str, str] = {}

    def on_event(event: Event) -> None:
        if event.note:
            display.say(event.note)
        for name in event.units:
            epochs = units[name].config.train.epochs
            done[name] = 1.0 if event.failure else event.epochs / epochs
            if event.failure:
                failed.update((member.name, event.failure) for member in units[name].members)
                display.say(f"{name} failed: {event.failure}")
            elif event.score is not None:
                plan.run.write_seconds(time.monotonic() - started)
                score = f"validation balanced accuracy {event.score:.3f}"
                display.say(f"{name:<{max(map(len, units))}}  epoch {event.epochs:.0f}/{epochs}  {score}")
        display.progress("Training", sum(done[name] * shares[name] for name in done), sum(shares.values()))

    if units:
        on_event(Event([]))
        train_cohorts(plan.schedule, plan.split, plan.run, on_event)
    return failed


def _is_complete(run: RunFolder, units: Sequence[Unit]) -> bool:
    """Whether the run's results are whole, and those of exactly these units."""
    try:
        SavedModel.load(run)
        facts = read_json(run.metrics)["run"]
    except (KeyError, OSError, UserError):
        return False
    same_units = set(facts["networks"]) == {unit.name for unit in units} == {u.name for u in saved_units(run)}
    return same_units and run.report.is_file() and run.predictions.is_file()
