"""`doctor`: whether this machine or cluster can do a run. `train` makes the same checks."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distlesion.auditing.duplicates.embedding import BACKBONE, Embedder
from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.files import write_text
from distlesion.core.storage import is_uri
from distlesion.core.words import counted, size_of
from distlesion.execution.executor import Executor, create_executor
from distlesion.models.backbones import check_weights
from distlesion.runs.folder import RunFolder
from distlesion.settings.schema import Config
from distlesion.training.cohorts import Cohort
from distlesion.training.devices import gpu_fault
from distlesion.training.specs import NetworkSpec
from distlesion.workflow.fetching import fetch_inputs
from distlesion.workflow.planning import guess_schedules
from distlesion.workflow.probes import Node, probe

LEAST_CACHE = 10**9  # bytes that `doctor` asks for, since it does not know the data


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    text: str  # what was found; after a failure, the cause and the remedy

    def __str__(self) -> str:
        return f"{'ok' if self.passed else 'FAILED':<8}{self.name:<15}{self.text}"


def examine(config: Config, specs: Sequence[NetworkSpec], run: RunFolder | None) -> list[Check]:
    cohorts, checks = list[Cohort](), []
    with Display() as display, ExitStack() as stack:
        executor = create_executor(config.compute, display.say)

        def connect() -> str:
            stack.enter_context(executor.opened(None))
            return str(executor.devices())

        def fit() -> str:
            for schedule in guess_schedules(specs, executor.devices(), None):
                cohorts.extend(schedule.cohorts)
            return f"{counted(config.train.workers, 'worker')} for each network"

        def weights() -> str:
            fetch_inputs([], config)
            if not (names := ", ".join(fetch_weights(specs))):
                return "none needed"
            if Embedder(config.grid.weights).ready:
                return f"{names}, and the audit's {BACKBONE}"
            return f"{names}. The audit lacks {BACKBONE}, so it will find fewer photographs of one lesion"

        checks.append(_attempt("devices", connect))
        if checks[0].passed:
            checks.append(_attempt("request", fit))
            checks += check_nodes(executor, run, cohorts, LEAST_CACHE)
            # `train` would go on without this GPU.
            if config.compute.device == "auto" and not executor.spread and (fault := gpu_fault()):
                checks.append(Check("GPU", False, f"{fault}. Or set compute.device=cpu."))
        checks.append(_attempt("weights", weights))
    return checks


def fetch_weights(specs: Iterable[NetworkSpec]) -> list[str]:
    """Downloads and checks pretrained weights. Returns the names of their backbones."""
    configs = {spec.pretrained: spec.config for spec in specs if spec.pretrained}
    for backbone, config in configs.items():
        check_weights(backbone, config.data.size, config.grid.weights, config.grid.sources.get(backbone))
    return list(configs)


def check_nodes(
    executor: Executor, run: RunFolder | None, cohorts: Sequence[Cohort], cache_bytes: int
) -> list[Check]:
    gpu, checks = any(cohort.gpu for cohort in cohorts), []
    executor.wait_for_worker()
    with ExitStack() as stack:
        marker = None
        try:
            marker = stack.enter_context(_marker_in(run)) if run else None
        except UserError as error:
            checks.append(Check("storage", False, str(error)))
        answers = executor.on_nodes(partial(probe, marker, gpu))
    nodes = {name: node for name, node in answers.items() if isinstance(node, Node)}
    own, where = probe(None, False), counted(len(answers), "node")
    # Each loader keeps four batches in shared memory, and the one in use is copied.
    shared = max((8 * cohort.loaders * _batch_bytes(cohort.specs[0]) for cohort in cohorts), default=0)

    def check(name: str, fine: str, fault: Callable[[Node], str | None]) -> None:
        faults = {node: text for node in nodes if (text := fault(nodes[node]))}
        checks.append(_verdict(name, fine, faults))

    def other_versions(node: Node) -> str | None:
        other = [
            f"{k} is {v} and not {own.versions[k]}" for k, v in node.versions.items() if v != own.versions[k]
        ]
        return f"{', '.join(other)}; use one image or runtime environment everywhere." if other else None

    def little_shared_memory(node: Node) -> str | None:
        if node.shared_memory is None or node.shared_memory >= shared:
            return None
        has = f"/dev/shm has {size_of(node.shared_memory)} free and the loaders need {size_of(shared)}"
        return f"{has}; enlarge it (docker's --shm-size), or lower compute.cpus."

    def little_disk(node: Node) -> str | None:
        if node.cache_free >= cache_bytes:
            return None
        has = f"{node.cache} has {size_of(node.cache_free)} free and needs {size_of(cache_bytes)}"
        return f"{has}; make room or point DISTLESION_CACHE elsewhere."

    remedy = "install distlesion there, or send it with --working-dir and a runtime environment."
    silent = {
        name: f"{str(e).strip().splitlines()[-1]}; {remedy}"
        for name, e in answers.items()
        if name not in nodes
    }
    checks.append(_verdict("nodes", f"{where} answered", silent))
    versions = ", ".join(f"{name} {version}" for name, version in own.versions.items())
    check("versions", versions, other_versions)
    if gpu:
        check("GPU drivers", f"usable on {where}", lambda node: node.gpu_fault)
    if run and marker:
        check("storage", f"{run.path} can be written from {where}", lambda node: node.storage_fault)
    check("shared memory", f"the loaders need {size_of(shared)}", little_shared_memory)
    least = min((node.cache_free for node in nodes.values()), default=0)
    check("disk", f"{size_of(least)} free for the cache", little_disk)
    return checks


def enforce(checks: Iterable[Check]) -> None:
    if failed := [check.text for check in checks if not check.passed]:
        raise UserError("\n".join(failed))


def _verdict(name: str, fine: str, faults: dict[str, str]) -> Check:
    if not faults:
        return Check(name, True, fine)
    (node, text), *others = faults.items()
    where = f"{node} and {len(others)} more" if others else node
    return Check(name, False, f"On {where}: {text}")


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, True, check())
    except UserError as error:
        return Check(name, False, str(error))


def _batch_bytes(spec: NetworkSpec) -> int:
    return 4 * spec.train.batch_size * spec.batch_settings.size**2


@contextmanager
def _marker_in(run: RunFolder) -> Iterator[Path]:
    """Puts a file in the run for the nodes to look for. Then removes it, and any folder made for it."""
    run.check_format()
    marker = run.path / f".{uuid.uuid4().hex}.partial"
    made = [] if is_uri(run.path) else [folder for folder in marker.parents if not folder.exists()]
    try:
        write_text(marker, "")
    except OSError as error:
        raise UserError(f"{run.path} cannot be written ({error.strerror}); choose another --out.") from None
    try:
        yield marker
    finally:
        marker.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
