"""Decides whether a command continues the work in a RUN, or would mix other work into it."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from distlesion.config import flatten, load_recipe
from distlesion.data.manifest import Sample
from distlesion.data.splits import Split
from distlesion.errors import UserError
from distlesion.runs.folder import RunFolder, read_json
from distlesion.schema import Config
from distlesion.training.units import Unit

# Where the work is placed, where the data lies, and what trains no network. Data is compared by content.
_MAY_CHANGE = ("compute.", "data.images", "data.masks", "tune.", "wandb.", "study.", "refer.", "report.")
# The metadata network trains after the CNN's last checkpoint, so these are free until the unit has finished.
_FUSION = tuple(f"metadata.{name}" for name in ("epochs", "batch_size", "lr", "schedule", "shortcut"))
UnitsOf = Callable[[Config], Sequence[Unit]]


def saved_config(run: RunFolder) -> Config:
    if not run.config.is_file():
        raise UserError(f"{run.config} is missing; restore it from a copy, or choose another --out.")
    return load_recipe(run.config)


def check_same_settings(run: RunFolder, config: Config, units_of: UnitsOf) -> None:
    """Every unit that has saved work must still be asked for, with its settings. Others may come and go."""
    first = saved_config(run)
    if first.method != config.method:
        changes = [f"method was {first.method} and is now {config.method}"]
    else:
        units, started = units_of(config), (u for u in units_of(first) if run.network(u.name).has_work)
        changes = [change for saved in started for change in _changes(saved, units, run)]
    if changes:
        named = "; ".join(dict.fromkeys(changes))
        raise UserError(
            f"This run was started with other settings ({named}); restore them or choose another --out."
        )


def _changes(saved: Unit, units: Sequence[Unit], run: RunFolder) -> Iterator[str]:
    # If it is no longer asked for, another unit of its backbone shows which setting did that.
    relatives = [u for u in units if (u.backbone, u.condition) == (saved.backbone, saved.condition)]
    if not relatives:
        plain = saved.members and all(unit.backbone != saved.backbone for unit in units)
        yield (
            f"grid.backbones no longer has {saved.backbone}"
            if plain
            else f"{saved.name} is no longer trained"
        )
        return
    same = (unit for unit in relatives if unit.name == saved.name)
    before, after = flatten(saved.config), flatten(next(same, relatives[0]).config)
    free = _MAY_CHANGE + _FUSION * (not run.network(saved.name).result.is_file())
    changed = [key for key, value in before.items() if value != after[key] and not key.startswith(free)]
    # The lesion segmenter's train.* and data.size only repeat its segment.* settings.
    if not saved.members and (own := [key for key in changed if key.startswith("segment.")]):
        changed = own
    for key in changed:
        if key == "grid.heads":
            yield f"grid.heads no longer gives {saved.name}"
        else:
            yield f"{key} was {before[key]} and is now {after[key]}"


def check_same_inputs(run: RunFolder, inputs: Mapping[str, str | None]) -> None:
    """`inputs` has each unit's digest of its masks or patient fields."""
    saved = read_json(run.inputs) if run.inputs.is_file() else {}
    for name, digest in inputs.items():
        if saved.get(name, digest) != digest and run.network(name).has_work:
            raise UserError(
                f"The masks or patient fields have changed since {name} was trained on them; "
                "restore them or choose another --out."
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
    # Training rows give up whichever parts a supplied split lacks, and k-fold trains on validation rows.
    supplied = {sample.split for sample in samples} & {"validation", "test"}
    changes = {
        "new": [image for image in after if image not in before],
        "gone": [image for image in before if image not in after],
        "relabelled": [row.image for row, sample, _, _ in kept if row.label != sample.label],
        "with other content": [row.image for row, _, digest, _ in kept if row.sha256 != digest],
        "now grouped across the split": [
            row.image for row, _, _, group in kept if row.group != group and len(places[group]) > 1
        ],
        "moved in the supplied split": [
            row.image
            for row, sample, _, _ in kept
            if supplied & {sample.split, row.split}
            and sample.split != ("validation" if row.fold else row.split)
        ],
    }
    found = [f"{len(images)} {kind}, such as {images[0]}" for kind, images in changes.items() if images]
    if found:
        raise UserError(
            f"This run was started with other images ({'; '.join(found)}); "
            "restore them or choose another --out."
        )
