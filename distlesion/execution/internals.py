"""All that leans on Ray's private parts. tests/execution/test_internals.py names a test for each use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray._common.utils import get_system_memory
from ray._private import ray_constants
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def loopback_driver() -> Iterator[None]:
    """A driver that connects meanwhile listens on loopback alone, and leaves SIGTERM to Python.

    Ray has an environment variable for each, but reads them only when it is imported.
    """
    with (
        replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


def machine_memory() -> int:
    """In bytes. A container's limit applies."""
    return get_system_memory()


def kuberay_config(namespace: str, name: str) -> dict[str, Any]:
    """A RayCluster's node types as the autoscaler sees them, or nothing if it does not autoscale."""
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    cluster = node_provider.KubernetesHttpApiClient(namespace).get(f"rayclusters/{name}")
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return {}
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)


def stop_trials(controller: Any) -> None:
    """Ends the actors of an interrupted sweep. `controller` is what Tune passes to its scheduler."""
    controller._tune_controller.cleanup()


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class Trainer(DataParallelTrainer):
    """Leaves out two of Ray Train's processes, each of which takes seconds to start.

    One manages datasets, but workers read their own pixels. The other frees the devices of a controller
    that has died, so it is kept only if the workers reserve any.
    """

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        if not (self.scaling_config.use_gpu or self.scaling_config.total_resources.get("CPU")):
            callbacks = [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]
        return [_NoDatasets() if isinstance(each, DatasetsCallback) else each for each in callbacks]
