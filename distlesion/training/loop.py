"""The training loop: a batch is read, augmented and sent to the device once, and each unit steps on it."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from distlesion.data.batches import Batches, start_loaders
from distlesion.data.splits import Split, SplitRow
from distlesion.data.store import Pixels, Store
from distlesion.models.network import inference_batch
from distlesion.reporting.wording import counted
from distlesion.runs.folder import RunFolder, write_json
from distlesion.runs.predictions import write_predictions
from distlesion.training import checkpoints, ranks
from distlesion.training.cohorts import Cohort, Event
from distlesion.training.devices import prepare_device, synchronize
from distlesion.training.learner import Learner


def train_cohort(
    cohort: Cohort, split: Split, run: RunFolder, device: torch.device, emit: Callable[[Event], None]
) -> None:
    """Train whatever is left of the cohort's units, and save their weights and predictions."""
    units = [unit for unit in cohort.units if not run.network(unit.name).finished]
    if not units:
        return
    if cohort.loaders:
        start_loaders()
    prepare_device(device, cohort.threads)
    config, fold = units[0].config, units[0].fold
    store = Store.for_config(config.data)
    train, validation, test = (_Rows.of(split, part, fold, store) for part in ("train", "validation", "test"))
    batches = Batches(train.pixels, train.labels, len(split.classes), config, ranks.rank(), ranks.count())
    learners = [
        Learner(
            unit, run.network(unit.name), batches.shares, batches.steps, device, unit.name in cohort.compiled
        )
        for unit in units
    ]
    tell = emit if ranks.rank() == 0 else lambda event: None

    epochs = range(min(each.epoch for each in learners), max(each.train.epochs for each in learners))
    stream = batches.stream(epochs, cohort.loaders, pin=device.type == "cuda")
    for epoch in epochs:
        # Units resume from their own checkpoints, so one may join at a later epoch than another.
        active = [learner for learner in learners if learner.epoch == epoch]
        started = told = time.monotonic()
        for step in range(batches.steps):
            images, labels = (tensor.to(device, non_blocking=True) for tensor in next(stream))
            for learner in active:
                learner.step(images, labels, step)
            if time.monotonic() - told > 1:
                told = time.monotonic()
                tell(Event([each.unit.name for each in active], epochs=epoch + step / batches.steps))
        synchronize(device)
        if ending := sum(epoch + 1 == learner.train.epochs for learner in active):
            tell(
                Event(
                    [], note=f"Scoring {counted(ending, 'trained network')} on validation and test rows ..."
                )
            )
        going_on = _end_epoch(active, validation, test, time.monotonic() - started, tell)
        learners = [learner for learner in learners if learner in going_on or learner not in active]
        if not learners:
            break


@dataclass(frozen=True)
class _Rows:
    rows: list[SplitRow]
    pixels: Pixels
    labels: np.ndarray

    @classmethod
    def of(cls, split: Split, part: str, fold: int | None, store: Store) -> "_Rows":
        rows = split.part(part, fold)
        return cls(rows, Pixels(store, [row.sha256 for row in rows]), split.labels(rows))


def _end_epoch(
    learners: Sequence[Learner], validation: _Rows, test: _Rows, seconds: float, tell: Callable[[Event], None]
) -> list[Learner]:
    """Validate and save. Returns the learners that have more epochs to go."""
    going_on, writes = [], []
    with ThreadPoolExecutor(4) as writers:
        for learner in learners:
            name = learner.unit.name
            ranks.share_buffers(learner.network)
            with learner.autocast():
                probabilities = _predict(learner, validation.pixels, views=1)
            record = learner.end_epoch(
                learner.task.validate(probabilities, validation.labels) | {"seconds": seconds}
            )
            if not all(map(math.isfinite, record.values())):
                tell(_diverged(learner, f"its loss was not finite in epoch {learner.epoch}"))
                continue
            event = Event([name], learner.epoch, record["validation_balanced_accuracy"])
            if learner.epoch < learner.train.epochs:
                going_on.append(learner)
                if ranks.rank() == 0:
                    writes.append((writers.submit(learner.save_checkpoint), event))
                continue
            # The final predictions come from the saved weights, in float32, as those of `predict` do.
            learner.load_kept_weights()
            views = learner.unit.config.ensemble.views
            final = np.concatenate([_predict(learner, rows.pixels, views) for rows in (validation, test)])
            if not np.isfinite(final).all():
                tell(_diverged(learner, "its predictions are not finite"))
            elif ranks.rank() == 0:
                images = [row.image for row in validation.rows + test.rows]
                writes.append((writers.submit(_save_finished, learner, images, final), event))
        for write, event in writes:
            write.result()
            tell(event)
    return going_on


def _diverged(learner: Learner, what: str) -> Event:
    """Its checkpoint would only lead there again. Without one, its settings are free to change."""
    learner.folder.checkpoint.unlink(missing_ok=True)
    remedy = "lower its train.lr under per_backbone, or leave it out"
    return Event([learner.unit.name], failure=f"{what}; {remedy}")


def _predict(learner: Learner, pixels: Pixels, views: int) -> np.ndarray:
    """Exactly one (heads, classes) row per image, whatever the number of ranks."""
    size = inference_batch(learner.device)
    starts = range(0, len(pixels), size)
    mine = {
        start: learner.network.probabilities(
            torch.from_numpy(pixels.stack(start, size)).to(learner.device), views
        )
        for start in starts[ranks.rank() :: ranks.count()]
    }
    parts = ranks.gather({start: part.cpu().numpy() for start, part in mine.items()})
    return np.concatenate([parts[index % len(parts)][start] for index, start in enumerate(starts)])


def _save_finished(learner: Learner, images: list[str], probabilities: np.ndarray) -> None:
    folder = learner.folder
    checkpoints.save_tensors(folder.weights, checkpoints.to_host(learner.network.state_dict()))
    write_predictions(folder.predictions, images, learner.unit.config.grid.heads, probabilities)
    write_json(folder.result, {"tuning": dataclasses.asdict(learner.tuning), "history": learner.history})
    folder.checkpoint.unlink(missing_ok=True)
