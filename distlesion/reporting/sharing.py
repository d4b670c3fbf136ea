"""What report.html and the model card may say of a run's inputs.

People pass those files on. Any free text can hold a path, an id or a patient's name, so they get counts and
fixed words, and the text itself goes to cases.html.
"""

import dataclasses
from collections.abc import Sized
from typing import TYPE_CHECKING, Any

import yaml

from distlesion.settings.reading import dotted
from distlesion.settings.recipes import RECIPES
from distlesion.settings.schema import Config
from distlesion.settings.sources import ReaderSettings

if TYPE_CHECKING:
    from distlesion.auditing.audit import Audit

WITHHELD = "(withheld)"
FEWEST_GROUPS = 3  # the figures of fewer patients or lesions would tell of each one


def recipe_title(recipe: str) -> str:
    """A built-in recipe's name. The file name of a user's recipe is withheld."""
    return recipe if recipe in {"adapt", *(path.stem for path in RECIPES.glob("*.yaml"))} else "custom recipe"


def shareable_yaml(config: Config) -> str:
    """Every setting, without the free text that the user gave."""
    return yaml.safe_dump(_shareable(config, type(config)()), sort_keys=False, allow_unicode=True)


def shareable_settings(config: Any) -> dict[str, Any]:
    """The same by dotted name, for the settings of any verb."""
    return dotted(type(config), _shareable(config, type(config)()))


def _shareable(section: Any, defaults: Any) -> dict[str, Any]:
    """Lists and maps name the model's parts and are kept, except the reader's, which quote the data."""
    values = {}
    for field in dataclasses.fields(section):
        value, default = getattr(section, field.name), getattr(defaults, field.name)
        private = isinstance(section, ReaderSettings) or (field.metadata and field.metadata["rules"].private)
        text = str | list | dict if private else str
        if dataclasses.is_dataclass(value):
            value = _shareable(value, default)
        elif isinstance(value, text) and value != default and not field.metadata["rules"].choices:
            value = WITHHELD
        values[field.name] = value
    return values


def audit_summary(audit: "Audit") -> dict[str, Any]:
    """The audit as counts."""
    findings: dict[str, Sized] = {
        "Files that cannot be used": audit.problems,
        "Groups that cross the supplied split": audit.leaks,
        "Warnings of ids that may let a patient cross the split": [*audit.unused_ids, *audit.doubts],
        "Classes too small to split": audit.small_classes,
        "Lesions with conflicting labels": audit.conflicts,
        "Sets of duplicates, each kept in one group": audit.duplicates,
        "Fields that give the label away": audit.giveaways,
        "Files without a row": audit.unlisted,
        "Searches for duplicates that did not run in full": audit.skipped,
    }
    return {
        "images": len(audit.samples),
        "groups": len(set(audit.groups)),
        "warnings": len(audit.warnings()),
        "leaks": bool(audit.leaks),
        "findings": {title: len(found) for title, found in findings.items() if found},
    }
