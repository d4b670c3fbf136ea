"""Decides whether a command continues the work in a RUN, or would mix other work into it."""

from collections.abc import Sequence

from distlesion.config import flatten, load_recipe
from distlesion.data.manifest import Sample
from distlesion.data.splits import Split
from distlesion.errors import UserError
from distlesion.runs.folder import RunFolder
from distlesion.training.units import Unit, list_units

# Where the work is placed and where the data lies. The data itself is compared by content.
_MAY_CHANGE = ("compute.", "data.images", "data.masks")


def saved_units(run: RunFolder) -> list[Unit]:
    if not run.config.is_file():
        raise UserError(f"{run.config} is missing; restore it from a copy, or choose another --out.")
    return list_units(load_recipe(run.config))


def check_same_settings(run: RunFolder, units: Sequence[Unit]) -> None:
    """Every unit that has saved work must still be asked for, with its settings. Others may come and go."""
    changes = []
    for saved in (unit for unit in saved_units(run) if run.network(unit.name).has_work):
        # If it is no longer in the grid, another unit of its backbone shows which setting did that.
        relatives = [unit for unit in units if unit.backbone == saved.backbone]
        if not relatives:
            changes.append(f"grid.backbones no longer has {saved.backbone}")
            continue
        same_heads = (unit for unit in relatives if unit.members == saved.members)
        before, after = flatten(saved.config), flatten(next(same_heads, relatives[0]).config)
        for key, value in before.items():
            if value == after[key] or key.startswith(_MAY_CHANGE):
                continue
            if key == "grid.heads":
                changes.append(f"grid.heads no longer gives {saved.name}")
            else:
                changes.append(f"{key} was {value} and is now {after[key]}")
    if changes:
        named = "; ".join(dict.fromkeys(changes))
        raise UserError(
            f"This run was started with other settings ({named}); restore them or choose another --out."
        )


def check_same_data(
    saved: Split, samples: Sequence[Sample], digests: Sequence[str], groups: Sequence[str]
) -> None:
    """Compares by content, so the data may move to another folder or machine."""
    before = {row.image: row for row in saved.rows}
    after = {
        sample.image: (sample, digest, group)
        for sample, digest, group in zip(samples, digests, groups, strict=True)
    }
    kept = [(before[image], *after[image]) for image in before if image in after]
    places: dict[str, set[tuple[str, int | None]]] = {}
    for row, _, _, group in kept:
        places.setdefault(group, set()).add((row.split, row.fold))
    changes = {
        "new": [image for image in after if image not in before],
        "gone": [image for image in before if image not in after],
        "relabelled": [row.image for row, sample, _, _ in kept if row.label != sample.label],
        "with other content": [row.image for row, _, digest, _ in kept if row.sha256 != digest],
        "now grouped across the split": [
            row.image for row, _, _, group in kept if row.group != group and len(places[group]) > 1
        ],
        # Training rows give up whichever parts a supplied split lacks, and k-fold trains on validation rows.
        "moved in the supplied split": [
            row.image
            for row, sample, _, _ in kept
            if sample.split in ("validation", "test")
            and sample.split != ("validation" if row.fold else row.split)
        ],
    }
    found = [f"{len(images)} {kind}, such as {images[0]}" for kind, images in changes.items() if images]
    if found:
        raise UserError(
            f"This run was started with other images ({'; '.join(found)}); "
            "restore them or choose another --out."
        )
