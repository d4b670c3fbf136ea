"""Reads KEY=VALUE settings, and converts and checks each value."""

import copy
import dataclasses
import functools
import json
import math
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, cast, get_args, get_origin

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from distlesion.core.errors import UserError, nearest
from distlesion.settings.fields import Rules, fields_of
from distlesion.settings.yaml_text import check_once, read_yaml

Settings = Sequence[str] | Mapping[str, Any]

_KINDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list such as [a,b]",
    dict: "a map such as {a: b}",
}


def load_settings[Schema](schema: type[Schema], settings: Settings = ()) -> Schema:
    """The settings of a verb that takes no recipe."""
    return changed(schema(), parse(schema, settings))


def parse(schema: type, settings: Settings) -> dict[str, Any]:
    """A command's settings by their dotted names, not yet converted."""
    if isinstance(settings, Mapping):
        # Tuples, paths and numpy values become what a YAML file would have given.
        return dotted(schema, json.loads(json.dumps(dict(settings), default=_plain)))
    fields = fields_of(schema)
    values: dict[str, Any] = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, text = setting.partition("=")
        if not equals or not text:
            raise UserError(f"'{setting}' is not a setting; write KEY=VALUE, such as train.epochs=5.")
        if key in fields and fields[key].type in (str, str | None) and text != "null":
            values[key] = text  # a path or a column's name may hold any punctuation
            continue
        try:
            values[key] = read_yaml(text, key)
        except yaml.YAMLError:
            raise UserError(
                f"{key}: cannot read '{text}'; write a list as [a,b], a map as {{a: b}}."
            ) from None
    return dotted(schema, values)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def dotted(schema: type, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens nested keys to dotted ones, and refuses any that the schema lacks."""
    keys = list(fields_of(schema))
    flat: list[tuple[str, Any]] = []
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key in keys:
            if isinstance(value, Mapping):
                if joined := [label for label, item in value.items() if ":" in str(label) and item is None]:
                    raise UserError(f"{key}: '{joined[0]}' reads as one name; put a space after the colon.")
                value = {str(label): item for label, item in value.items()}
            flat.append((key, value))
        elif within := [known for known in keys if known.startswith(f"{key}.")]:
            if not isinstance(value, Mapping | None):
                raise UserError(f"'{key}' is a section, not a setting; choose from {', '.join(within)}.")
            flat += dotted(schema, value or {}, f"{key}.").items()
        else:
            moved = [known for known in keys if known.endswith("." + key.rpartition(".")[2])]
            sections = [] if "." in key else {known.partition(".")[0] for known in keys} - set(keys)
            hint = f"did you mean {' or '.join(moved)}?" if moved else nearest(key, [*keys, *sections])
            raise UserError(f"There is no setting '{key}'; {hint}")
    check_once([key for key, _ in flat])
    return dict(flat)


def changed[Schema](config: Schema, values: Mapping[str, Any]) -> Schema:
    """A copy with these values, converted and checked."""
    config = copy.deepcopy(config)
    for key, value in values.items():
        *sections, name = key.split(".")
        setattr(functools.reduce(getattr, sections, config), name, convert(key, value, type(config)))
    return config


def convert(key: str, value: Any, schema: type) -> Any:
    """Converts a value to the setting's type. Raises UserError if it is of the wrong type or range."""
    field = fields_of(schema)[key]
    kind = _kind(field.type)
    if kind is list and isinstance(value, str):
        value = value.split(",")
    # OmegaConf would expand ${...}, which lets a recipe read environment variables into a report.
    if "${" in str(value) or value == "???":
        raise UserError(f"{key}: '{value}' is a placeholder; write the value itself.")
    try:
        if isinstance(value, Mapping | list) != (kind in (list, dict)) and value is not None:
            raise ValueError
        tree = OmegaConf.structured(_holder(cast(Any, field.type)))
        OmegaConf.update(tree, "value", value, merge=False)
        value = cast(Any, OmegaConf.to_object(tree)).value
    except (OmegaConfBaseException, ValueError, TypeError):
        raise UserError(f"{key} cannot be {value!r}; give {_KINDS[kind]}.") from None
    _check_value(key, value, field.metadata["rules"])
    return value


def _kind(annotation: Any) -> type:
    """The plain type of a setting: int for `int | None`, and list for `list[str]`."""
    if isinstance(annotation, UnionType):
        annotation = get_args(annotation)[0]
    return get_origin(annotation) or annotation


@functools.cache
def _holder(kind: Any) -> type:
    """A dataclass of one field, for OmegaConf to convert. Giving it the whole schema is far slower."""
    return dataclasses.make_dataclass("Holder", [("value", kind)])


def _check_value(key: str, value: Any, rules: Rules) -> None:
    for item in (
        (value if isinstance(value, list) else [value]) if rules.choices and value is not None else ()
    ):
        if item not in rules.choices:
            raise UserError(f"{key} cannot be '{item}'; {nearest(str(item), rules.choices)}")
    low, high = rules.low, rules.high
    if low is None or value is None:
        return
    if not math.isfinite(value) or value < low or (high is not None and value > high):
        wanted = f"at least {low}" if high is None else f"from {low} to {high}"
        raise UserError(f"{key} cannot be {value}; give a number {wanted}.")
