"""Does a pipeline's work on Ray: Ray Data for maps, Ray Train for cohorts, an actor for the ensemble."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.data
from ray import cloudpickle

from distlesion.cluster.session import find_devices, in_cluster, ray_session
from distlesion.cluster.training import train_cohorts
from distlesion.data.corpus import Corpus
from distlesion.errors import UserError
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import Devices, Event, Schedule
from distlesion.training.executor import Executor, Item, Value


class RayExecutor(Executor):
    @property
    def in_cluster(self) -> bool:
        return in_cluster()

    def connected(self, log: Path | None) -> AbstractContextManager[None]:
        return ray_session(self.compute, log)

    def devices(self) -> Devices:
        return find_devices(self.compute)

    def map(self, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        shared, references = ray.put(function), [ray.put(item) for item in items]

        def apply(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            try:
                result = ray.get(shared)(ray.get(references[batch["id"][0]]))
            except UserError as error:  # Ray Data would bury its message
                result = error
            return {"result": np.array([cloudpickle.dumps(result)], object)}

        dataset = ray.data.range(len(items), override_num_blocks=len(items))
        dataset.context.enable_progress_bars = False
        for row in dataset.map_batches(apply, batch_size=1).iter_rows():
            if isinstance(result := cloudpickle.loads(row["result"]), UserError):
                raise result
            yield result

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        actor: Any = ray.remote(_Actor).options(num_cpus=0).remote()
        result: ray.ObjectRef[Value] = actor.call.remote(function, *arguments)
        return ray.get(result)

    def train(
        self, schedule: Schedule, corpus: Corpus, run: RunFolder, on_event: Callable[[Event], None]
    ) -> None:
        train_cohorts(schedule, corpus, run, on_event)


def _actor_class() -> type:
    """Defined in here, it is sent by value, and its process need not import this module and torch."""

    class Actor:
        def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
            return function(*arguments)

    return Actor


_Actor = _actor_class()
