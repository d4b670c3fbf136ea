"""A trial of an image recipe: some of its networks on the one loop, scored after each epoch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from distlesion.core.errors import UserError
from distlesion.data.dataset import Dataset, Decoder
from distlesion.data.splits import PARTS, Split
from distlesion.methods.lesion.cutting import cut_to_lesions
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import ClassifierSpec, list_classifiers, list_segmenters
from distlesion.sweep.search import Objective
from distlesion.sweep.space import Space, Values, candidate, corners, stored_values, tried_backbones
from distlesion.sweep.trials import Step
from distlesion.training.cohorts import WORKER_BYTES, Cohort, Cost, Devices, plan_cohorts
from distlesion.training.costs import check_builds, estimate
from distlesion.training.devices import granted_device
from distlesion.training.learner import Learner
from distlesion.training.loop import train_epochs
from distlesion.training.running import release_memory, start_cohort
from distlesion.training.specs import NetworkSpec
from distlesion.workflow import doctor
from distlesion.workflow.command import Command
from distlesion.workflow.method import RunData
from distlesion.workflow.networks import decode, fetch_weights
from distlesion.workflow.planning import Plan
from distlesion.workflow.training import begin
from distlesion.workflow.trials import TrialPlan, Trials


class ClassifierTrials(Trials[LesionConfig, RunData]):
    def __init__(self, config: LesionConfig, space: Space) -> None:
        if config.adapt.model:
            raise UserError("A sweep cannot start from a trained model; leave out adapt.model.")
        recipes = [config, *(candidate(config, values) for values in stored_values(space, config) if values)]
        self._space, self._specs = space, [spec for recipe in recipes for spec in trial_specs(recipe)]
        check_builds(self._specs)

    def shared_networks(self, config: LesionConfig) -> list[NetworkSpec]:
        return list_segmenters(config)

    def plan(self, command: Command[LesionConfig], data: RunData) -> TrialPlan:
        config, split = command.config, data.dataset.split
        fetch_weights(command, self._specs)
        self._resources, parallel = plan_resources(config, self._space, split, command.devices)
        return TrialPlan(
            ", ".join(spec.name for spec in trial_specs(config)),
            split.part("validation", self._specs[0].fold),
            self._resources,
            parallel,
            untried=len(set(config.grid.backbones) - set(tried_backbones(config))),
        )

    def prepare(self, command: Command[LesionConfig], data: RunData, plan: Plan) -> Objective:
        decoders, seen = dict.fromkeys(spec.decoder for spec in self._specs), without_test_rows(plan.dataset)
        # Images that are still to be cut to their lesions have no key yet.
        counts: dict[Decoder, int] = {
            d: len(seen.sources if command.specs else seen.undecoded(d)) for d in decoders
        }
        plan = replace(plan, undecoded=plan.undecoded | counts)
        doctor.enforce(doctor.check_nodes(command.executor, command.run, [self._resources], plan.cache_bytes))
        begin(command, data, plan)
        dataset = without_test_rows(cut_to_lesions(command, data.dataset))
        for decoder in decoders:
            decode(command, decoder, dataset)
        return Classifiers(command.config, dataset, self._resources)


def trial_specs(config: LesionConfig) -> list[ClassifierSpec]:
    """Every head of the tried backbones, on the first fold and one device."""
    specs = list_classifiers(replace(config, grid=replace(config.grid, backbones=tried_backbones(config))))
    return [
        replace(spec, config=replace(spec.config, train=replace(spec.config.train, workers=1)))
        for spec in specs
        if spec.fold in (None, 1) and spec.condition == config.tried_condition
    ]


def without_test_rows(dataset: Dataset) -> Dataset:
    rows = [row for row in dataset.split.rows if row.split != "test"]
    return replace(
        dataset, split=Split(rows), sources={row.image: dataset.sources[row.image] for row in rows}
    )


def plan_resources(config: LesionConfig, space: Space, split: Split, devices: Devices) -> tuple[Cohort, int]:
    """What each trial is given, with the time of the first, and how many fit side by side."""
    specs, compute, gpu = trial_specs(config), config.compute, devices.gpus > 0
    rows = {part: len(split.part(part, specs[0].fold)) for part in PARTS} | {"test": 0}
    threads = compute.threads or (1 if compute.ray else devices.cpus)
    cpus = devices.cpus // devices.gpus if gpu else min(threads, devices.cpus)
    costs: dict[NetworkSpec, Cost] = {spec: estimate(spec, rows, gpu) for spec in specs}
    schedule = plan_cohorts(costs, replace(devices, cpus=cpus, gpus=int(gpu)))
    compiled = [name for cohort in schedule.cohorts for name in cohort.compiled]
    resources = replace(schedule.cohorts[0], compiled=compiled, seconds=schedule.seconds)
    if gpu:
        return resources, devices.gpus

    def memory(values: Values) -> int:
        costs = [estimate(spec, rows, gpu) for spec in trial_specs(candidate(config, values))]
        return WORKER_BYTES + sum(cost.state for cost in costs) + max(cost.activations for cost in costs)

    fit = devices.memory // max(map(memory, [{}, *corners(space)]))
    return replace(resources, cpus=threads, threads=threads), max(1, min(devices.cpus // threads, fit))


@dataclass(frozen=True)
class Classifiers:
    """The score is the networks' mean, each at the epoch whose weights `train` would keep."""

    config: LesionConfig
    dataset: Dataset
    resources: Cohort

    def __call__(self, values: Values) -> Iterator[Step]:
        if self.resources.gpu or self.resources.compiled:
            release_memory()  # of the trial before
        device = granted_device(self.resources.gpu, self.config.compute)
        resources = self.resources if device.type == "cuda" else self.resources.on_cpu()
        cohorts: dict[str, list[ClassifierSpec]] = {}
        for spec in trial_specs(candidate(self.config, values)):
            cohorts.setdefault(spec.batch_key, []).append(spec)
        started = [
            start_cohort(replace(resources, specs=own), self.dataset, None, device)
            for own in cohorts.values()
        ]
        loops = [(own, train_epochs(own, task, resources.loaders)) for task, own in started]
        learners = [learner for own, _ in loops for learner in own]
        epochs = max(learner.train.epochs for learner in learners)
        for epoch in range(1, epochs + 1):
            for own, loop in loops:
                if any(each.epoch < math.ceil(each.train.epochs * epoch / epochs) for each in own):
                    next(loop)
            if any(learner.diverged for learner in learners):
                yield {"failure": f"its loss was not finite in epoch {epoch}", "diverged": True}
                return
            losses = {
                key: fmean(learner.history[-1][key] for learner in learners)
                for key in ("train_loss", "validation_loss")
            }
            yield {"epoch": epoch, "progress": epoch / epochs, "score": fmean(map(_kept, learners)), **losses}


def _kept(learner: Learner) -> float:
    scores = [record[learner.spec.score] for record in learner.history]
    return max(scores) if learner.train.keep == "best" else scores[-1]
