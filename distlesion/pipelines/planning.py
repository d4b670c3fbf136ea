"""The plan that is shown before training: members, devices, time and disk."""

import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from distlesion.data.splits import PARTS, Split
from distlesion.data.store import Store
from distlesion.errors import UserError
from distlesion.models.weights import MissingWeights, find_weights
from distlesion.reporting.wording import counted, duration
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import Devices, Schedule, plan_cohorts
from distlesion.training.costs import estimate
from distlesion.training.units import Unit

START_SECONDS = 30  # Ray, its workers and their imports
DECODE_SECONDS = 0.005  # per image and core


@dataclass(frozen=True)
class Plan:
    units: Sequence[Unit]
    split: Split
    devices: Devices
    schedule: Schedule
    undecoded: dict[Store, int]
    run: RunFolder
    run_bytes: int

    @property
    def pending(self) -> list[Unit]:
        return [unit for cohort in self.schedule.cohorts for unit in cohort.units]

    @property
    def cache_bytes(self) -> int:
        return sum(store.image_bytes * count for store, count in self.undecoded.items())

    def check_disk(self) -> None:
        needs: Counter[int] = Counter()
        places = [(self.run.path, self.run_bytes, "--out")]
        places += [
            (store.folder, store.image_bytes * n, "DISTLESION_CACHE") for store, n in self.undecoded.items()
        ]
        for path, size, setting in places:
            existing = _existing(path)
            needs[existing.stat().st_dev] += size
            if (need := needs[existing.stat().st_dev]) > (free := shutil.disk_usage(existing).free):
                raise UserError(
                    f"The disk of {path} has {_size(free)} free and this run needs {_size(need)}; "
                    f"make room or point {setting} elsewhere."
                )

    def describe(self) -> str:
        split, config = self.split, self.units[0].config
        members = list(dict.fromkeys(member for unit in self.units for member in unit.members))
        by_backbone = defaultdict(list)
        for member in members:
            by_backbone[member.backbone].append(member.name)
        sizes = Counter(row.split for row in split.rows)
        parts = ", ".join(f"{sizes[part]:,} {part}" for part in PARTS if sizes[part])
        folds = f" in {len(split.folds)} folds" if split.folds != [None] else ""
        done = len(self.units) - len(self.pending)
        seconds = self.schedule.seconds + START_SECONDS
        seconds += sum(self.undecoded.values()) * DECODE_SECONDS / max(1, self.devices.cpus)
        cohorts = counted(len(self.schedule.cohorts), "cohort")
        lines = {
            "Data": [
                f"{counted(len(split.rows), 'image')}: {parts}{folds}",
                f"classes: {', '.join(split.classes)}",
            ],
            "Members": [
                f"{len(members)}, from {counted(len(self.units), 'network')}"
                + f" ({done} finished)" * bool(done),
                *("  ".join(names) for names in by_backbone.values()),
            ],
            "Weights": textwrap.wrap(self._weights() if config.grid.pretrained else "random start", 90),
            "Devices": [f"{self.devices}; {cohorts}, {self.schedule.lanes} at a time"],
            "Time": [f"roughly {duration(seconds)}"],
            "Disk": [
                f"{_size(self.run_bytes)} in the run, {_size(self.cache_bytes)} more in the image cache"
            ],
        }
        if not self.pending:
            lines = {title: lines[title] for title in ("Data", "Members")}
        return "\n".join(
            f"{title if index == 0 else '':<9}{line}"
            for title, text in lines.items()
            for index, line in enumerate(text)
        )

    def _weights(self) -> str:
        folder, missing = self.units[0].config.grid.weights, []
        for backbone in dict.fromkeys(unit.backbone for unit in self.pending):
            try:
                find_weights(backbone, folder, download=False)
            except MissingWeights:
                missing.append(backbone)
        lacking = f"missing from {folder}" if folder else "still to download"
        return f"pretrained; {lacking}: {', '.join(missing)}" if missing else "pretrained, all at hand"


def make_plan(units: Sequence[Unit], split: Split, devices: Devices, run: RunFolder) -> Plan:
    rows = {fold: {part: len(split.part(part, fold)) for part in PARTS} for fold in split.folds}
    costs = {unit: estimate(unit, rows[unit.fold], devices.gpus > 0) for unit in units}
    schedule = plan_cohorts(costs, devices, {unit.name for unit in units if run.network(unit.name).finished})
    cohorts = [sum(costs[unit].weights for unit in cohort.units) for cohort in schedule.cohorts]
    # A checkpoint is up to four times the weights, and exists only while its cohort runs.
    run_bytes = sum(cohorts) + 4 * sum(sorted(cohorts, reverse=True)[: schedule.lanes])
    digests = [row.sha256 for row in split.rows]
    stores = {Store.for_config(cohort.units[0].config.data) for cohort in schedule.cohorts}
    undecoded = {store: len(set(digests) - store.images().keys()) for store in stores}
    return Plan(units, split, devices, schedule, undecoded, run, run_bytes)


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
