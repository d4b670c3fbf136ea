"""Packs networks into cohorts so that all devices finish together. Pure functions: no Ray, no device."""

import heapq
import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from distlesion.core.errors import UserError
from distlesion.core.memory import ALLOCATOR_ENVIRONMENT
from distlesion.core.words import counted
from distlesion.training.specs import NetworkSpec

MAX_THREADS = 8  # a step of these networks gains little from more
MAX_LOADERS = 8
WORKER_BYTES = 1200 * 2**20  # an idle worker, with the processes that Ray Train starts beside it
GROUP_BYTES = 900 * 10**6  # of Ray Train's processes on a cluster's head, for each worker group
HEAD_BYTES = 4 * 2**30  # for the command and Ray itself
SHORT_SECONDS = 60  # a network that trains faster than this gains nothing from more threads
GROUP_SECONDS = 5  # the least work for which another worker group is started
# Compiling takes a minute or two, so only a network that needs this long on a GPU is compiled.
# On a CPU, compiled code is no faster than training/cpu.
COMPILE_SECONDS = 600
# CUDA reads this when it starts. By default it would queue a cohort's streams on 8 connections.
CUDA_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
WORKER_ENVIRONMENT = ALLOCATOR_ENVIRONMENT | CUDA_QUEUES


@dataclass(frozen=True)
class Cost:
    seconds: float  # on one CPU core or one GPU
    state: int  # bytes of weights, gradients and optimiser moments
    activations: int  # bytes during a step
    weights: int  # bytes on disk


@dataclass(frozen=True)
class Devices:
    cpus: int
    gpus: int
    memory: int  # bytes for training: of all the cores together, or of one GPU
    worker_cpus: int  # the most that one worker can have on every node
    most_parallel: int = sys.maxsize  # how many worker groups a cluster's head has memory for

    def __str__(self) -> str:
        return counted(self.gpus, "GPU") if self.gpus else counted(self.cpus, "CPU core")


@dataclass(frozen=True)
class Cohort:
    """Networks that consume the same batches, and what each of their workers is given."""

    specs: Sequence[NetworkSpec]
    cpus: int = 1
    gpu: bool = False
    threads: int = 1
    loaders: int = 0
    compiled: Collection[str] = ()
    seconds: float = 0.0
    parts: int = 1  # each batch is split into this many, and their gradients are added

    @property
    def workers(self) -> int:
        return self.specs[0].train.workers

    def on_cpu(self) -> "Cohort":
        """For a worker without a real GPU. Its threads take the cores that a GPU's loaders would have."""
        idle = self.cpus if self.gpu and not self.specs[0].config.compute.threads else 0
        return replace(self, loaders=0, threads=max(self.threads, idle))


@dataclass(frozen=True)
class Schedule:
    cohorts: list[Cohort]  # longest first
    parallel: int  # how many worker groups train at once
    devices: int = 1  # how many GPUs, or else cores, it was planned for
    most_parallel: int = sys.maxsize

    def parallel_on(self, devices: int) -> int:
        """How many worker groups may train once the cluster has that many devices."""
        return max(self.parallel, min(self.parallel * devices // self.devices, self.most_parallel))

    @property
    def seconds(self) -> float:
        ends = [0.0] * self.parallel
        for cohort in self.cohorts:
            heapq.heapreplace(ends, ends[0] + cohort.seconds)
        return max(ends)

    @property
    def specs(self) -> list[NetworkSpec]:
        return [spec for cohort in self.cohorts for spec in cohort.specs]


@dataclass(frozen=True)
class Event:
    """What a worker reports about some of its networks."""

    specs: Sequence[str]
    epochs: float = 0.0  # how many are done
    record: dict[str, float] | None = None  # at the end of an epoch, its entry in the network's history
    failure: str | None = None
    note: str | None = None
    history: Sequence[dict[str, float]] = ()  # the earlier epochs of a network that resumes
    details: str = ""  # for the log

    def ends(self, epochs: int) -> bool:
        """Whether this is the last event of a network that trains for `epochs`."""
        return bool(self.failure) or (self.epochs >= epochs and not self.history)


def groups_of_head(memory: int) -> int:
    return max(1, (memory - HEAD_BYTES) // GROUP_BYTES)


def plan_cohorts(
    costs: Mapping[NetworkSpec, Cost], devices: Devices, finished: Collection[str] = ()
) -> Schedule:
    """Longest first, each network goes to the least loaded worker group, and there into a cohort."""
    gpu, compute = devices.gpus > 0, next(iter(costs)).config.compute
    workers = max(spec.train.workers for spec in costs)
    threads = 1 if gpu else compute.threads or _threads(costs, devices, workers)
    parallel = min((devices.gpus or devices.cpus // threads) // workers, devices.most_parallel)
    if not parallel or threads > max(devices.worker_cpus, 1):
        each = "a GPU" if gpu else f"compute.threads={threads} cores on one node"
        raise UserError(
            f"train.workers={workers} workers with {each} each do not fit {devices}; ask for fewer."
        )
    cpus = min(devices.cpus // devices.gpus, devices.worker_cpus, 1 + MAX_LOADERS) if gpu else threads

    def memory(specs: Sequence[NetworkSpec]) -> int:
        # Each CUDA graph keeps its own activations; on a CPU the networks take turns.
        activations = [costs[spec].activations for spec in specs]
        working = sum(activations) if gpu else max(activations) + WORKER_BYTES
        return working + sum(costs[spec].state for spec in specs)

    def seconds(spec: NetworkSpec) -> float:
        return costs[spec].seconds / (spec.train.workers * threads) ** 0.8

    pending = sorted((spec for spec in costs if spec.name not in finished), key=seconds, reverse=True)
    parallel = max(1, min(parallel, len(pending), math.ceil(sum(map(seconds, pending)) / GROUP_SECONDS)))
    if pending and not gpu:
        parallel = max(
            1, min(parallel, devices.memory // (workers * max(memory([spec]) for spec in pending)))
        )
    room = devices.memory if gpu else devices.memory // (parallel * workers)
    loads = [0.0] * parallel
    packed: list[list[list[NetworkSpec]]] = [[] for _ in range(parallel)]
    for spec in pending:
        group = loads.index(min(loads))
        loads[group] += seconds(spec)
        alike = (specs for specs in packed[group] if specs[0].batch_key == spec.batch_key)
        if home := next((specs for specs in alike if memory([*specs, spec]) <= room), None):
            home.append(spec)
        else:
            packed[group].append([spec])

    def cohort(specs: list[NetworkSpec]) -> Cohort:
        total = sum(map(seconds, specs))
        long = [spec.name for spec in specs if gpu and costs[spec].seconds > COMPILE_SECONDS]
        compiled = {None: long, True: [spec.name for spec in specs], False: []}[compute.compile]
        loaders = max(0, cpus - 1) if gpu else 0
        return Cohort(specs, cpus, gpu, threads, loaders, compiled, total)

    cohorts = [cohort(specs) for group in packed for specs in group]
    cohorts.sort(key=lambda cohort: cohort.seconds, reverse=True)
    return Schedule(cohorts, parallel, devices.gpus or devices.cpus, devices.most_parallel)


def _threads(costs: Mapping[NetworkSpec, Cost], devices: Devices, workers: int) -> int:
    """One thread per worker is the most efficient, so workers get more only when cores would idle.

    Finished networks count too: the number of threads changes rounding, and must be the same on resuming.
    """
    if max(cost.seconds for cost in costs.values()) < SHORT_SECONDS:
        return 1
    size, wanted = max(1, devices.worker_cpus), min(len(costs), devices.most_parallel) * workers
    nodes, rest = divmod(devices.cpus, size)  # a worker's cores are all on one node
    fitting = (n for n in range(1, min(size, MAX_THREADS) + 1) if nodes * (size // n) + rest // n >= wanted)
    return max(fitting, default=1)
