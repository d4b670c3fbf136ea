"""What a data set holds and what is wrong with it. The audit reports; its caller decides what stops a run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.auditing import findings
from distlesion.auditing import text as audit_text
from distlesion.auditing.duplicates.embedding import Embedder
from distlesion.auditing.duplicates.search import Search, search
from distlesion.auditing.findings import Leak
from distlesion.auditing.precautions import precautions
from distlesion.core.frames import with_type
from distlesion.data.giveaways import Giveaway, find_giveaways
from distlesion.data.groups import name_groups
from distlesion.data.manifest import Manifest, Problem, Sample

if TYPE_CHECKING:
    import pandas as pd

_SYNTHETIC = "Generated pictures are checked for copies, but not for other photographs of one lesion."
_TABLES_ONLY = "No image is at hand, so the counts are the tables' own and no duplicates were looked for."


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
    unused_ids: list[str] = field(default_factory=list)  # fields that may name patients or lesions
    doubts: list[str] = field(default_factory=list)  # warnings that patients might cross the split
    unlisted: list[Path] = field(default_factory=list)  # files without a row
    notes: list[str] = field(default_factory=list)  # which tables and columns were used
    skipped: list[str] = field(default_factory=list)  # checks that did not run in full, and why
    synthetic: bool = False
    sure_groups: list[str] = field(default_factory=list)  # the groups without the links from `precautions`

    @property
    def classes(self) -> dict[str, int]:
        return dict(sorted(Counter(sample.label for sample in self.samples).items()))

    def warnings(self) -> list[str]:
        """One sentence for each kind of finding."""
        return [finding.sentence for finding in audit_text.summarise(self)]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each usable image, with its group and the other cells of its table."""
        import pandas as pd

        roles = ("image", "label", "lesion", "patient", "split")
        own = {role: [getattr(sample, role) for sample in self.samples] for role in roles}
        own |= {"file": [str(sample.path) for sample in self.samples], "group": self.groups}
        frame = pd.DataFrame({name: cells for name, cells in own.items() if any(cells)})
        fields = pd.DataFrame([sample.fields for sample in self.samples])
        return frame.join(
            fields.apply(with_type).rename(columns=lambda n: f"{n}_in_table" if n in own else n)
        )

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
    scans: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Audit:
    """Decode every image, group those that belong together, and check the labels and the table.

    `weights` is one more folder in which to look for the audit's network. `scans` are OCT, not photographs:
    a file may hold a stack of them, and none is taken for another view of a lesion.
    """
    embedder = None if manifest.synthetic or scans else Embedder(weights)
    listed = sorted(manifest.samples, key=lambda sample: sample.image)
    if manifest.tables_only:
        found = Search(listed, skipped=[_TABLES_ONLY])
    else:
        found = search(listed, embedder, progress, scans)
    samples, sets = found.samples, found.sets()
    doubtful, notes = precautions(samples, found.links)
    groups = name_groups(samples, [*found.links, *doubtful])
    return Audit(
        samples=samples,
        digests=[picture.digest for picture in found.fingerprints],
        groups=groups,
        sure_groups=name_groups(samples, found.links) if doubtful else groups,
        problems=sorted([*manifest.problems, *found.problems], key=lambda problem: problem.file),
        duplicates=[images for images, _ in sets],
        duplicate_kinds=[kind for _, kind in sets],
        leaks=findings.find_leaks(samples, groups),
        conflicts=findings.find_conflicts(samples, found.links),
        small_classes=findings.find_small_classes(samples, groups),
        giveaways=find_giveaways(samples, groups),
        unused_ids=findings.find_unused_ids(samples, groups),
        doubts=manifest.doubts,
        unlisted=sorted(manifest.unlisted),
        notes=[*manifest.notes, *notes, *([_SYNTHETIC] if manifest.synthetic else [])],
        skipped=found.skipped,
        synthetic=manifest.synthetic,
    )
