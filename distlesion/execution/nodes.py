"""The nodes that a cluster has, and those that its autoscaler may add."""

import os
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distlesion.core.errors import UserError
from distlesion.execution.internals import kuberay_config

REMINDER_SECONDS = 60
PATIENCE_SECONDS = 1800  # for a first worker
MOST_WORKERS = 256  # of a group that sets no limit
LAUNCHER_CONFIG = "~/ray_bootstrap_config.yaml"  # where `ray up` leaves its settings on the head
_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
Resources = Mapping[str, float]


def on_node(node: str | None = None) -> NodeAffinitySchedulingStrategy:
    """Pins a task or an actor to a node, by default to this one."""
    return NodeAffinitySchedulingStrategy(node or ray.get_runtime_context().get_node_id(), soft=False)


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def live_workers() -> list[Resources]:
    return [node["Resources"] for node in live_nodes() if node["Resources"].get("CPU")]


def fullest_cluster(say: Callable[[str], None] = lambda text: None) -> list[Resources]:
    """Every node of an autoscaling cluster at its largest. Only its launcher's settings say so."""
    config = _kuberay_config(say) if "RAY_CLUSTER_NAME" in os.environ else _launcher_config()
    kinds, most = config.get("available_node_types", {}), config.get("max_workers", 0)
    head = kinds.get(config.get("head_node_type"), {}).get("resources", {})
    nodes = [head]
    for kind in kinds.values():
        nodes += [kind.get("resources", {})] * min(kind.get("max_workers", most), MOST_WORKERS)
    # The largest first, in case the cluster's own limit is below that of its groups.
    nodes = sorted((n for n in nodes if n.get("CPU")), key=lambda n: (-n.get("GPU", 0), -n["CPU"]))
    return nodes[: most + bool(head.get("CPU"))] if most else []


def wait_for_worker(say: Callable[[str], None], gpu: bool = False) -> None:
    """Returns once a node has CPUs. The task that it submits makes an autoscaler start such a node."""
    if live_workers():
        return
    asked = ray.remote(lambda: None).options(num_cpus=1, num_gpus=int(gpu)).remote()
    deadline = time.monotonic() + PATIENCE_SECONDS
    # It is never cancelled: Ray aborts the driver if that meets the task's end, and it ends with the job.
    while time.monotonic() < deadline:
        say("The Ray cluster has no worker node yet; waiting for one.")
        if ray.wait([asked], timeout=REMINDER_SECONDS)[0]:
            return
    raise UserError(f"No worker node came in {PATIENCE_SECONDS // 60} minutes; `ray status` says why.")


def on_each_node(function: Callable[[], Any]) -> dict[str, Any]:
    """Each node's result or error, by its name. A node that leaves meanwhile is passed over."""
    task: Any = ray.remote(num_cpus=0, max_retries=0)(lambda: function())
    asked = {
        f"{node['NodeManagerHostname']} ({node['NodeID'][:6]})": task.options(
            scheduling_strategy=on_node(node["NodeID"])
        ).remote()
        for node in live_nodes()
    }
    results = {}
    for name, result in asked.items():
        try:
            results[name] = ray.get(result, timeout=5 * REMINDER_SECONDS)
        except (ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
            continue
        except ray.exceptions.RayError as error:
            results[name] = error
    return results


def _launcher_config() -> dict[str, Any]:
    path = Path(LAUNCHER_CONFIG).expanduser()
    return yaml.safe_load(path.read_bytes()) if path.is_file() else {}


def _kuberay_config(say: Callable[[str], None]) -> dict[str, Any]:
    """The head's service account may read its RayCluster if, and only if, that autoscales."""
    try:
        return kuberay_config(_NAMESPACE.read_text().strip(), os.environ["RAY_CLUSTER_NAME"])
    except FileNotFoundError:  # the pod has no account
        return {}
    except OSError as error:
        if getattr(getattr(error, "response", None), "status_code", None) != HTTPStatus.FORBIDDEN:
            note = f"The RayCluster cannot be read ({error}), so the plan is for the present workers."
            if "CERTIFICATE_VERIFY_FAILED" in note:
                note += " Ray's autoscaler will refuse this certificate too; turn it off, and set `replicas`."
            say(note)
        return {}
