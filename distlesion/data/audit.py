"""What a data set holds and what is wrong with it. The audit reports; its caller decides what stops a run."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from distlesion.data import audit_text, findings
from distlesion.data.findings import Giveaway, Leak
from distlesion.data.groups import components, name_groups, sharing
from distlesion.data.images import BadImage, decode, read_file
from distlesion.data.manifest import Manifest, Problem, Sample


@dataclass(frozen=True)
class Audit:
    samples: list[Sample]  # the usable ones, sorted by id
    digests: list[str]  # SHA-256 of each sample's file
    groups: list[str]  # each sample's group
    problems: list[Problem] = field(default_factory=list)
    duplicates: list[list[str]] = field(default_factory=list)  # image ids
    duplicate_kinds: list[str] = field(default_factory=list)  # for each: identical, copy or same lesion
    leaks: list[Leak] = field(default_factory=list)
    conflicts: list[dict[str, str]] = field(default_factory=list)  # image id to label
    small_classes: dict[str, int] = field(default_factory=dict)  # class to its number of groups
    giveaways: list[Giveaway] = field(default_factory=list)
    unlisted: list[Path] = field(default_factory=list)  # files without a row
    notes: list[str] = field(default_factory=list)  # which tables and columns were used
    skipped: list[str] = field(default_factory=list)  # checks that did not run in full, and why
    synthetic: bool = False

    @property
    def classes(self) -> dict[str, int]:
        return dict(sorted(Counter(sample.label for sample in self.samples).items()))

    def warnings(self) -> list[str]:
        """One sentence for each kind of finding."""
        return [finding.sentence for finding in audit_text.summarise(self)]

    def to_json(self) -> dict[str, Any]:
        return {
            "images": len(self.samples),
            "classes": self.classes,
            "groups": len(set(self.groups)),
            "duplicates": self.duplicates,
            "duplicate_kinds": self.duplicate_kinds,
            "problems": [asdict(problem) for problem in self.problems],
            "leaks": [asdict(leak) for leak in self.leaks],
            "conflicting_labels": self.conflicts,
            "small_classes": self.small_classes,
            "giveaway_fields": [asdict(giveaway) for giveaway in self.giveaways],
            "files_without_rows": [str(path) for path in self.unlisted],
            "notes": self.notes,
            "skipped": self.skipped,
            "synthetic": self.synthetic,
            "warnings": self.warnings(),
        }


def audit(
    manifest: Manifest,
    *,
    weights: str | None = None,
    download: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
) -> Audit:
    """Decode every image, group those that belong together, and check the labels and the table."""
    samples, digests, problems = [], [], list(manifest.problems)
    for sample in sorted(manifest.samples, key=lambda sample: sample.image):
        try:
            data = read_file(sample.path)
            decode(data, 32)
        except BadImage as error:
            problems.append(Problem(str(sample.path), str(error)))
        else:
            samples.append(sample)
            digests.append(hashlib.sha256(data).hexdigest())
    links = sharing(digests)
    groups = name_groups(samples, links)
    duplicates = components(links)
    return Audit(
        samples=samples,
        digests=digests,
        groups=groups,
        problems=problems,
        duplicates=[[samples[i].image for i in members] for members in duplicates],
        duplicate_kinds=["identical"] * len(duplicates),
        leaks=findings.find_leaks(samples, groups),
        conflicts=findings.find_conflicts(samples, links),
        small_classes=findings.find_small_classes(samples, groups),
        giveaways=findings.find_giveaways(samples, groups),
        unlisted=sorted(manifest.unlisted),
        notes=list(manifest.notes),
        synthetic=manifest.synthetic,
    )
