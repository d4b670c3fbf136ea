"""The parts of a report's methods section that every method has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from distlesion.core.words import counted, listed
from distlesion.reporting.intervals import DRAWS
from distlesion.settings.fields import flatten, rules_of
from distlesion.settings.schema import Config

SCHEDULES = {
    "cosine": "with a warm-up and a cosine decay",
    "plateau": "divided by 10 on each plateau",
    "step": "divided by 10 in steps",
    "constant": "held constant",
}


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


def describe_scoring(metrics: Mapping[str, Any], *more: str) -> list[str]:
    return [
        f"Intervals are 95% intervals from {DRAWS:,} draws of a Bayesian bootstrap over the test set's "
        f"{counted(metrics['test']['groups'], 'group')}, with one unseen group added to each draw.",
        *more,
        "Intervals leave out the variation between training runs.",
        f"The software was distlesion {metrics['run']['version']}.",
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
