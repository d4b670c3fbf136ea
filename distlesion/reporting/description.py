"""The parts of a report's methods section that every method has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from distlesion.core.version import VERSION
from distlesion.core.words import counted, listed
from distlesion.reporting.intervals import DRAWS
from distlesion.reporting.wording import condition, setting_share
from distlesion.settings.fields import flatten, rules_of
from distlesion.settings.networks import AugmentConfig
from distlesion.settings.schema import Config


def describe_data(metrics: Mapping[str, Any], count: int, noun: str, grouping: str) -> str:
    """What the data was, by its name if that is known, and its classes."""
    name, classes, titles = metrics["run"]["data"], metrics["classes"], metrics["titles"]
    rows = counted(count, f"synthetic {noun}" if metrics["synthetic"] else noun)
    return (
        f"The data was {rows} of {len(classes)} classes{f' from {name}' if name else ''}, {grouping}. "
        f"The classes were {condition(classes, 'and', titles)}."
    )


def describe_schedule(config: Config) -> str:
    train = config.train
    return {
        "cosine": "with a warm-up and a cosine decay",
        "plateau": f"divided by 10 after {counted(train.patience, 'epoch')} without a lower validation loss",
        "step": f"divided by 10 every {counted(train.step_epochs, 'epoch')}",
        "constant": "held constant",
    }[train.schedule]


def describe_augmentation(augment: AugmentConfig, flips: str = "flips") -> str:
    def each(changes: dict[str, object], chance: float) -> list[str]:
        often = "" if chance == 1 else f" (for {setting_share(chance)} of the images)"
        names = [name for name, used in changes.items() if used and chance]
        return [listed(names) + often] if names and often else names

    shape: dict[str, object] = {
        flips: augment.flips,
        "quarter turns": augment.flips and augment.quarter_turns,
        f"rotation to {augment.rotate:g} degrees": augment.rotate,
        f"shear to {augment.shear:g} degrees": augment.shear,
        f"shifts to {setting_share(augment.shift)}": augment.shift,
        f"zoom to {setting_share(augment.zoom)}": augment.zoom,
        f"a cutout of {augment.cutout} px": augment.cutout,
    }
    colour: dict[str, object] = {
        f"changes of {name} to {setting_share(amount)}": amount
        for name in ("brightness", "contrast", "tint")
        if (amount := getattr(augment, name))
    }
    crops = [f"random crops of at least {setting_share(augment.min_area)} of the area"] * (
        augment.min_area < 1
    )
    return listed([*each(shape, augment.chance), *crops, *each(colour, augment.colour_chance)]) or "none"


def describe_epoch(config: Config) -> str:
    train = config.train
    if train.epoch_size:
        return f"about {train.epoch_size:,} images"
    bounds = {"at least": train.min_epoch_size, "at most": train.max_epoch_size}
    limits = listed([f"{words} {count:,}" for words, count in bounds.items() if count])
    return "as many images as there are to train on" + (f", but {limits}" if limits else "")


def describe_optimiser(config: Config) -> str:
    train = config.train
    name = f"AdamW with a weight decay of {train.weight_decay:g}" if train.weight_decay else "Adam"
    if train.trunk_lr in (None, 1):
        return name
    return f"{name} with the backbone at {train.trunk_lr:g} times the rate"


def describe_scoring(test: Mapping[str, Any], *more: str) -> list[str]:
    return [
        f"Intervals are 95% intervals from {DRAWS:,} draws of a Bayesian bootstrap over the test set's "
        f"{counted(test['groups'], 'group')}, with one unseen group added to each draw.",
        *more,
        "Intervals leave out the variation between training runs.",
        f"The software was distlesion {VERSION}.",
    ]


@dataclass(frozen=True)
class Deviations:
    recipe: str  # the built-in one that has the paper's settings
    paper: str
    choices: list[str]  # those that no comparison of settings shows
    settings: dict[str, tuple[list[str], list[str]]]  # the values in this run, and in that recipe


def setting_values(configs: Iterable[Config], prefixes: tuple[str, ...]) -> dict[str, list[str]]:
    """Every value that each of those settings takes in any of the configs."""
    values: dict[str, dict[str, None]] = {}
    for config in configs:
        rules = rules_of(type(config))
        for key, value in flatten(config).items():
            if key.startswith(prefixes) and not rules[key].private:
                if isinstance(value, dict):
                    value = [f"{name} ({own})" if own else name for name, own in value.items()]
                each = value if isinstance(value, list) else [value]
                values.setdefault(key, {}).update(dict.fromkeys(map(_shown, each)))
    return {key: list(own) or ["none"] for key, own in values.items()}


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
