"""Takes a cohort from its checkpoints, through the loop, to its saved weights and predictions."""

import dataclasses
import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from distlesion.core.words import counted
from distlesion.data.batches import start_loaders
from distlesion.data.dataset import Dataset
from distlesion.models.weights import shared_weights
from distlesion.runs.folder import RunFolder, write_json
from distlesion.training import checkpoints, ranks
from distlesion.training.cohorts import Cohort, Event
from distlesion.training.devices import prepare_device
from distlesion.training.learner import Learner
from distlesion.training.loop import train_epochs
from distlesion.training.specs import NetworkSpec
from distlesion.training.task import Diverged, FusionDiverged, Task

Tell = Callable[[Event], None]


def start_cohort(
    cohort: Cohort, dataset: Dataset, run: RunFolder | None, device: torch.device
) -> tuple[Task, list[Learner]]:
    """The learners continue from their checkpoints in `run`, if there is one."""
    if cohort.loaders:
        start_loaders()
    prepare_device(device, cohort.threads)
    task = cohort.specs[0].task(cohort.specs[0], dataset, device)
    return task, [
        Learner(
            spec, task, run.network(spec.name) if run else None, spec.name in cohort.compiled, cohort.parts
        )
        for spec in (_with_weights_here(spec, dataset) for spec in cohort.specs)
    ]


def _with_weights_here(spec: NetworkSpec, dataset: Dataset) -> NetworkSpec:
    if not (dataset.exchange and spec.pretrained):
        return spec
    grid = dataclasses.replace(spec.config.grid, weights=shared_weights(spec.pretrained, dataset.exchange))
    return dataclasses.replace(spec, config=dataclasses.replace(spec.config, grid=grid))


def release_memory() -> None:
    """Frees what one cohort has left, before the next trains in the same process."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()


def train_cohort(cohort: Cohort, dataset: Dataset, run: RunFolder, device: torch.device, emit: Tell) -> None:
    """Train whatever is left of the cohort's networks, and save their weights and predictions."""
    specs = [spec for spec in cohort.specs if not run.network(spec.name).finished]
    if not specs:
        return
    task, learners = start_cohort(dataclasses.replace(cohort, specs=specs), dataset, run, device)
    tell = emit if ranks.rank() == 0 else lambda event: None
    for learner in (learner for learner in learners if learner.history):
        tell(Event([learner.spec.name], learner.epoch, history=list(learner.history)))
    _finish([learner for learner in learners if learner.done], task, tell)
    for active in train_epochs(learners, task, cohort.loaders, tell):
        for learner in (learner for learner in active if not learner.history):
            _give_up(learner, "its loss was not finite in epoch 1", tell)
        stopped = [learner for learner in active if learner.diverged and learner.history]
        active = [learner for learner in active if not learner.diverged]
        tell(Event([]))  # a worker whose command has ended stops here, before it writes
        if ranks.rank() == 0:
            with ThreadPoolExecutor(4) as writers:
                list(writers.map(Learner.save_checkpoint, active))
        for learner in (learner for learner in active if not learner.done):
            tell(_epoch_event(learner))
        _finish(stopped + [learner for learner in active if learner.done], task, tell)


def _finish(learners: Sequence[Learner], task: Task, tell: Tell) -> None:
    if learners:
        tell(Event([], note=f"Predicting with {counted(len(learners), 'trained network')} ..."))
    for learner in learners:
        if ranks.rank() == 0:
            learner.folder.result.unlink(
                missing_ok=True
            )  # an old result would mark the new files as finished
        try:
            facts = _predict(learner, task)
        except FusionDiverged as error:
            remedy = (
                f"lower that to go on from its trained CNN, or delete networks/{learner.spec.name} to drop it"
            )
            tell(Event([learner.spec.name], failure=f"{error}; {remedy}"))
            continue
        except Diverged as error:
            _give_up(learner, str(error), tell)
            continue
        tell(Event([]))
        if ranks.rank() == 0:
            _save(learner, facts)
        tell(Event([learner.spec.name], learner.train.epochs) if learner.diverged else _epoch_event(learner))


def _predict(learner: Learner, task: Task) -> dict[str, Any]:
    """Predicts with the kept weights. If the last epoch's overflow on other rows, it uses the best ones."""
    learner.load_kept_weights()
    try:
        return task.finish(learner)
    except FusionDiverged:
        raise
    except Diverged:
        last, learner.diverged = learner.kept_epoch, True
        if learner.kept_epoch == last:
            raise
    learner.history.pop()
    learner.network.fusion = None  # it learned from the last weights' features
    return _predict(learner, task)


def _save(learner: Learner, facts: dict[str, Any]) -> None:
    folder = learner.folder
    digest = checkpoints.save_weights(folder.weights, checkpoints.to_host(learner.network.state_dict()))
    own = {"tuning": dataclasses.asdict(learner.tuning), "history": learner.history}
    write_json(folder.result, own | {"kept_epoch": learner.kept_epoch, "sha256": digest} | facts)
    for used in (folder.checkpoint, folder.start):
        used.unlink(missing_ok=True)


def _epoch_event(learner: Learner) -> Event:
    return Event([learner.spec.name], learner.epoch, learner.history[-1] if learner.history else None)


def _give_up(learner: Learner, what: str, tell: Tell) -> None:
    """Reports a network that diverged. Its checkpoint is deleted, so that its settings may be changed."""
    learner.folder.checkpoint.unlink(missing_ok=True)
    remedy = (
        "lower its train.lr under per_backbone, or leave it out"
        if learner.spec.member_names
        else "lower its lr"
    )
    tell(Event([learner.spec.name], failure=f"{what}; {remedy}"))
