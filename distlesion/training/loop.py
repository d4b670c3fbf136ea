"""The training loop: a batch is read, augmented and sent to the device once, and each network steps on it."""

import time
from collections.abc import Callable, Iterator, Sequence

from distlesion.training import ranks
from distlesion.training.cohorts import Event
from distlesion.training.devices import synchronize
from distlesion.training.learner import Learner
from distlesion.training.task import BaseTask


def train_epochs(
    learners: Sequence[Learner],
    task: BaseTask,
    loaders: int = 0,
    tell: Callable[[Event], None] = lambda event: None,
) -> Iterator[list[Learner]]:
    """After each epoch, yields the learners that took part in it, validated. Saves nothing."""
    batches, device = task.batches, task.device
    epochs = range(min(each.epoch for each in learners), max(each.train.epochs for each in learners))
    stream = batches.stream(epochs, loaders, pin=device.type == "cuda")
    for epoch in epochs:
        left = [learner for learner in learners if not learner.done and not learner.diverged]
        if not left:
            return
        # Networks resume from their own checkpoints, so one may join at a later epoch than another.
        active = [learner for learner in left if learner.epoch == epoch]
        started = told = time.monotonic()
        waited = 0.0
        for step in range(batches.steps):
            asked = time.monotonic()
            inputs, targets = (tensor.to(device, non_blocking=True) for tensor in next(stream))
            waited += time.monotonic() - asked
            for learner in active:
                learner.step(inputs, targets, step)
            if time.monotonic() - told > 1:
                told = time.monotonic()
                tell(Event([each.spec.name for each in active], epochs=epoch + step / batches.steps))
        synchronize(device)
        seconds = time.monotonic() - started
        for learner in active:
            ranks.share_buffers(learner.network)
            measured = task.measure(learner)
            learner.end_epoch(measured | {"seconds": seconds, "data_seconds": waited})
        yield active
