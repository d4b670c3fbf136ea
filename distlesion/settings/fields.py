"""Declares a setting. Its field says everything about it, so no other code keeps a list of settings."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any


class Changes(Flag):
    """The work that depends on a setting. Once a run has saved that work, it refuses another value."""

    NOTHING = 0  # no result depends on it, as with devices, data paths and tracking
    SEARCH = auto()  # the trials that a sweep runs
    REPORT = auto()  # thresholds and pages, which are quickly made again
    MODEL = auto()  # what is fitted on top of the networks
    METADATA = auto()  # the metadata network, which trains after its CNN
    NETWORKS = auto()  # the method's main networks
    SEGMENTER = auto()  # the network that finds the lesion before those train
    EVERYTHING = MODEL | NETWORKS | SEGMENTER


@dataclass(frozen=True)
class Idle:
    """The case in which a setting does nothing."""

    words: str  # they follow "It has no effect"
    holds: Callable[[Any], bool]  # it is given all of the recipe's settings


@dataclass(frozen=True)
class Rules:
    about: str  # its row in docs/settings.md
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()
    changes: Changes = Changes.NETWORKS
    per_backbone: bool = False  # it may differ between backbones
    names_backbones: bool = False  # its value, its items or its keys do
    private: bool = False  # a list or a map that holds paths, so no report shows it
    batches: bool = False  # networks that differ in it cannot share their batches
    decodes: bool = False  # each value needs its own decoded copy of the images
    searchable: bool = False  # a sweep's trials may differ in it
    unfair: str = ""  # why a sweep must not search it
    idle: Idle | None = None  # a sweep refuses to search it then
    balances: bool = False  # it offsets the classes' unequal sizes
    augments: bool = False  # it varies the training images


def setting(
    default: Any, about: str, low: float | None = None, high: float | None = None, **rules: Any
) -> Any:
    """`rules` are the other fields of `Rules`."""
    metadata = {"rules": Rules(about, low, high, **rules)}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=functools.partial(copy.copy, default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def section(kind: type) -> Any:
    return dataclasses.field(default_factory=kind)


@functools.cache
def fields_of(schema: type, prefix: str = "") -> Mapping[str, dataclasses.Field]:
    """Every setting's field, by its dotted name."""
    fields: dict[str, dataclasses.Field] = {}
    for field in dataclasses.fields(schema):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            fields |= fields_of(field.type, f"{prefix}{field.name}.")
        else:
            fields[prefix + field.name] = field
    return fields


def rules_of(schema: type) -> dict[str, Rules]:
    return {key: field.metadata["rules"] for key, field in fields_of(schema).items()}


def flatten(config: Any, changing: Changes | None = None) -> dict[str, Any]:
    """The values by dotted name. Given `changing`, only the settings that have one of those flags."""
    return {
        key: functools.reduce(getattr, key.split("."), config)
        for key, rules in rules_of(type(config)).items()
        if changing is None or rules.changes & changing
    }
