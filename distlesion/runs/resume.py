"""Decides whether a command continues the work in a RUN, or would mix other work into it."""

from collections.abc import Sequence

from distlesion.config import flatten, for_backbone
from distlesion.data.manifest import Sample
from distlesion.data.splits import Split
from distlesion.errors import UserError
from distlesion.schema import Config


def check_same_settings(saved: Config, config: Config) -> None:
    """The grid may grow and `compute.*` may change. Anything else is named and refused."""
    changes = []
    for backbone in saved.grid.backbones:
        if backbone not in config.grid.backbones:
            changes.append(f"grid.backbones no longer has {backbone}")
            continue
        before, after = flatten(for_backbone(saved, backbone)), flatten(for_backbone(config, backbone))
        # Heads that share a trunk have shaped it together, so none can be added later.
        if not before["grid.share_trunk"] and set(before["grid.heads"]) <= set(after["grid.heads"]):
            del before["grid.heads"]
        for key, value in before.items():
            if value != after[key] and not key.startswith("compute."):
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
