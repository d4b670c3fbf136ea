"""The steps of training networks: fetch pretrained weights, decode the images, and train the cohorts."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from distlesion.data.dataset import Dataset, Decoder, decode_shard
from distlesion.models.weights import share_weights
from distlesion.training.specs import NetworkSpec
from distlesion.workflow import doctor
from distlesion.workflow.command import Command
from distlesion.workflow.notes import diverged
from distlesion.workflow.planning import make_plan
from distlesion.workflow.progress import Progress

SHARD_BYTES = 32 * 2**20
SHARD_IMAGES = 500


def fetch_weights(command: Command, specs: Iterable[NetworkSpec]) -> None:
    pending = (spec for spec in specs if not command.run.network(spec.name).finished)
    grid = command.config.grid
    for backbone in doctor.fetch_weights(pending):
        # A run also keeps a user's own backbone until it has finished, since the source may go.
        if (own := grid.sources.get(backbone)) or command.exchange:
            share_weights(backbone, grid.weights, command.run.exchange, own)


def decode(command: Command, decoder: Decoder, dataset: Dataset) -> None:
    """Adds to the decoder's store the images that it lacks."""
    dataset = command.shared(dataset)
    if not (missing := dataset.undecoded(decoder)):
        return
    count = math.ceil(len(missing) * max(decoder.image_bytes / SHARD_BYTES, 1 / SHARD_IMAGES))
    shards = [missing[index::count] for index in range(min(count, len(missing)))]
    progress, done = partial(command.display.progress, f"Decoding ({decoder.name})"), 0
    progress(done, len(missing))
    for added in command.executor.map(partial(decode_shard, dataset.store(decoder), decoder), shards):
        progress(done := done + added, len(missing))


def train_networks[Spec: NetworkSpec](
    command: Command, specs: Sequence[Spec], dataset: Dataset
) -> list[Spec]:
    """Trains the unfinished networks. Returns all that are now finished; `command.failed` has the rest."""
    run, tracker = command.run, command.tracker
    dataset = command.shared(dataset)
    plan = make_plan(specs, dataset, command.devices, run)
    if command.config.wandb.project:  # an outage or a kill may have kept these from W&B
        for spec in (spec for spec in specs if spec not in plan.pending):
            for record in run.network(spec.name).read_result().get("history", []):
                tracker.epoch(spec.name, spec.config, record)
            tracker.end(spec.name)
    for decoder in plan.undecoded:
        decode(command, decoder, dataset)
    for schedule in (schedule for schedule in plan.schedules if schedule.cohorts):
        progress = Progress(schedule, command.display, run, tracker, command.save_time)
        command.executor.train(schedule, dataset, run, progress)
        command.failed |= progress.failed
    for note in (note for spec in specs for note in diverged(spec, run.network(spec.name).read_result())):
        command.display.say(note)
    return [spec for spec in specs if not command.failed.keys() & {spec.name, *spec.member_names}]


def train_segmenters(command: Command, specs: Sequence[NetworkSpec], dataset: Dataset) -> None:
    """Every later stage needs their masks, so a failure ends the command."""
    train_networks(command, specs, dataset)
    if command.failed:
        raise command.failure(has_model=False)
