"""Gives a recipe's `hf-hub:` backbones and folders plain names, before anything else sees them."""

from typing import Any

from distlesion.core.errors import UserError
from distlesion.core.mirror import update_mirror
from distlesion.core.storage import is_uri
from distlesion.models.sources import HUB, canonical, is_source, read_source
from distlesion.models.weights import Own, is_shared, shared_weights
from distlesion.runs.folder import RunFolder
from distlesion.settings.fields import flatten, rules_of
from distlesion.settings.reading import changed
from distlesion.settings.schema import Config, check_names
from distlesion.workflow.resume import saved_config


def name_backbones[C: Config](config: C, run: RunFolder | None = None) -> C:
    """The settings with plain names throughout, and each one's source and layout in `grid.sources`.

    A source that has gone is taken as `run` saved it, with the copy of its weights if that is still there.
    """
    values = flatten(config)
    naming = {key: values[key] for key, rules in rules_of(type(config)).items() if rules.names_backbones}
    named = [name for value in naming.values() for name in ([value] if isinstance(value, str) else value)]
    if not config.grid.sources and not any(map(is_source, named)):
        return config
    saved = saved_config(run, type(config)).grid.sources if run and run.config.is_file() else {}
    sources: dict[str, Own] = {}
    names: dict[str, str] = {}  # by source
    for name in config.grid.backbones:
        if is_source(name):
            name, own = _find(canonical(name), saved)
        elif not (own := config.grid.sources.get(name, {})):
            continue
        if "layout" not in own:
            raise UserError(f"grid.sources is damaged for {name}; remove it, and name the backbone's source.")
        names[own.get("source", "")] = name
        sources[name] = {key: own[key] for key in ("source", "layout") if key in own}
        if run and is_shared(name, run.exchange):
            sources[name]["copy"] = shared_weights(name, run.exchange)
    renamed = {key: _renamed(key, value, names) for key, value in naming.items()}
    config = changed(config, renamed | {"grid.sources": sources})
    check_names("grid.backbones", config.grid.backbones)
    return config


def _find(source: str, saved: dict[str, Own]) -> tuple[str, Own]:
    known = [(name, own) for name, own in saved.items() if own.get("source") == source]
    if known and source.startswith(HUB):
        return known[0]
    try:
        if is_uri(source):
            update_mirror(source, lambda done, total: None, weights=True)
        name, layout = read_source(source)
    except UserError:
        if known:
            return known[0]
        raise
    return name, {"source": source, "layout": layout}


def _renamed(key: str, value: Any, names: dict[str, str]) -> Any:
    """A name, a list of names or a map by name, with plain names in place of sources."""
    if isinstance(value, dict):
        return {_renamed(key, name, names): own for name, own in value.items()}
    if isinstance(value, list):
        return [_renamed(key, name, names) for name in value]
    if is_source(value) and canonical(value) not in names:
        raise UserError(f"{key}: '{value}' is not in grid.backbones; add it there, or leave it out.")
    return names[canonical(value)] if is_source(value) else value
