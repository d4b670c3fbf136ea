"""The plan that is shown before training: members, devices, time and disk."""

import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from distlesion.core.errors import UserError
from distlesion.core.storage import is_uri
from distlesion.core.words import counted, duration, size_of, titled
from distlesion.data.dataset import Dataset, Decoder
from distlesion.data.splits import PARTS
from distlesion.models.weights import MissingWeights, find_weights
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import GROUP_BYTES, Cost, Devices, Schedule, plan_cohorts
from distlesion.training.costs import estimate
from distlesion.training.specs import NetworkSpec, SegmenterSpec

START_SECONDS = 30  # Ray, its workers and their imports
DECODE_SECONDS = 0.003  # per image and core
GUESSED_ROWS = 1000  # in each part of the split, before the data is read


@dataclass(frozen=True)
class Plan:
    specs: Sequence[NetworkSpec]
    dataset: Dataset
    devices: Devices
    schedules: list[Schedule]  # one for each stage
    undecoded: dict[Decoder, int]
    run: RunFolder
    run_bytes: int

    @property
    def pending(self) -> list[NetworkSpec]:
        return [spec for schedule in self.schedules for spec in schedule.specs]

    @property
    def cache_bytes(self) -> int:
        return sum(decoder.image_bytes * count for decoder, count in self.undecoded.items())

    def check_disk(self) -> None:
        places = [] if is_uri(self.run.path) else [(self.run.path, self.run_bytes, "--out")]
        for decoder, count in self.undecoded.items():
            size = decoder.image_bytes * count
            if not self.dataset.exchange:
                places.append((self.dataset.store(decoder).folder, size, "DISTLESION_CACHE"))
            elif not is_uri(self.run.path):  # each node checks its own cache
                places.append((self.run.path, size, "--out"))
        needs: Counter[int] = Counter()  # by disk
        for path, size, setting in places:
            existing = next(folder for folder in (path, *path.parents) if folder.exists())
            needs[existing.stat().st_dev] += size
            if (need := needs[existing.stat().st_dev]) > (free := shutil.disk_usage(existing).free):
                raise UserError(
                    f"The disk of {path} has {size_of(free)} free and this run needs {size_of(need)}; "
                    f"make room or point {setting} elsewhere."
                )

    def describe(self) -> str:
        split, pending = self.dataset.split, self.pending
        sizes = Counter(row.split for row in split.rows)
        parts = ", ".join(f"{sizes[part]:,} {part}" for part in PARTS if sizes[part])
        folds = f" in {len(split.folds)} folds" if split.folds != [None] else ""
        segmenters = [spec for spec in self.specs if isinstance(spec, SegmenterSpec)]
        lines = {
            "Data": [
                f"{counted(len(split.rows), 'image')}: {parts}{folds}",
                f"classes: {', '.join(split.classes)}",
            ],
            "Masks by": [spec.name if spec in pending else f"{spec.name} (finished)" for spec in segmenters],
            "Members": self._members(),
        }
        if pending:
            seconds = sum(schedule.seconds + START_SECONDS for schedule in self.schedules)
            seconds += sum(self.undecoded.values()) * DECODE_SECONDS / max(1, self.devices.cpus)
            disk = (
                f"{size_of(self.run_bytes)} in the run, {size_of(self.cache_bytes)} more in the image cache"
            )
            lines |= {
                "Weights": textwrap.wrap(self._weights(), 90),
                "Devices": self._devices(),
                "Time": [f"roughly {duration(seconds)}"],
                "Disk": [disk],
            }
        return titled(lines)

    def _members(self) -> list[str]:
        classifiers = [spec for spec in self.specs if spec.member_names]
        if not (members := dict.fromkeys(name for spec in classifiers for name in spec.member_names)):
            return []
        lines = [f"{len(members)}, from {counted(len(classifiers), 'network')}"]
        if done := len(set(classifiers) - set(self.pending)):
            lines[0] += f" ({done} finished)"
        by_backbone = defaultdict(list)
        for name in members:
            by_backbone[name.rpartition("/")[0]].append(name)
        for names in by_backbone.values():
            lines += textwrap.wrap("  ".join(names), 100, break_on_hyphens=False)
        return lines

    def _devices(self) -> list[str]:
        devices, parallel = self.devices, max(schedule.parallel for schedule in self.schedules)
        cohorts = counted(sum(len(schedule.cohorts) for schedule in self.schedules), "cohort")
        lines = [f"{devices}; {cohorts}, {parallel} at a time"]
        if parallel == devices.most_parallel < min(len(self.pending), devices.gpus or devices.cpus):
            lines.append(
                f"the head has memory for no more; each worker group needs {size_of(GROUP_BYTES)} there"
            )
        return lines

    def _weights(self) -> str:
        pretrained = [spec for spec in self.pending if spec.pretrained]
        if not pretrained:
            return "the first model's" if any(spec.adapted for spec in self.pending) else "random start"
        grid, missing = pretrained[0].config.grid, []
        for backbone in dict.fromkeys(str(spec.pretrained) for spec in pretrained):
            try:
                find_weights(backbone, grid.weights, download=False, own=grid.sources.get(backbone))
            except MissingWeights:
                missing.append(backbone)
        lacking = f"missing from {grid.weights}" if grid.weights else "still to download"
        return f"pretrained; {lacking}: {', '.join(missing)}" if missing else "pretrained, all at hand"


def make_plan(specs: Sequence[NetworkSpec], dataset: Dataset, devices: Devices, run: RunFolder) -> Plan:
    folds = {spec.fold for spec in specs}
    rows = {fold: {part: len(dataset.split.part(part, fold)) for part in PARTS} for fold in folds}
    costs = {spec: estimate(spec, rows[spec.fold], devices.gpus > 0) for spec in specs}
    schedules = _plan_stages(costs, devices, run)
    run_bytes = 0
    for schedule in schedules:
        cohorts = [sum(costs[spec].weights for spec in cohort.specs) for cohort in schedule.cohorts]
        # A checkpoint is up to four times the weights, and exists only while its cohort runs.
        run_bytes += sum(cohorts) + 4 * sum(sorted(cohorts, reverse=True)[: schedule.parallel])
    decoders = dict.fromkeys(spec.decoder for schedule in schedules for spec in schedule.specs)
    undecoded = {decoder: len(dataset.undecoded(decoder)) for decoder in decoders}
    return Plan(specs, dataset, devices, schedules, undecoded, run, run_bytes)


def guess_schedules(specs: Sequence[NetworkSpec], devices: Devices, run: RunFolder | None) -> list[Schedule]:
    """The stages that have work left, as far as they can be planned before the data is read."""
    costs = {spec: estimate(spec, dict.fromkeys(PARTS, GUESSED_ROWS), devices.gpus > 0) for spec in specs}
    return [schedule for schedule in _plan_stages(costs, devices, run) if schedule.cohorts]


def _plan_stages(costs: dict[NetworkSpec, Cost], devices: Devices, run: RunFolder | None) -> list[Schedule]:
    """Segmenters train first, and the classifiers after them."""
    finished = {spec.name for spec in costs if run and run.network(spec.name).finished}
    segmenters: dict[NetworkSpec, Cost] = {
        spec: cost for spec, cost in costs.items() if isinstance(spec, SegmenterSpec)
    }
    classifiers = {spec: cost for spec, cost in costs.items() if spec not in segmenters}
    return [plan_cohorts(stage, devices, finished) for stage in (segmenters, classifiers) if stage]
