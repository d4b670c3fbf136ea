"""Writes docs/settings.md from the settings' own fields: python docs/write_settings.py"""

import dataclasses
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from distlesion.methods.registry import METHODS
from distlesion.settings.fields import Changes, Rules, fields_of, flatten, rules_of
from distlesion.settings.verbs import (
    CompareConfig,
    EmbedConfig,
    ExportConfig,
    InferenceConfig,
    PredictConfig,
    ServeConfig,
)
from distlesion.sweep.space import written

PAGE = Path(__file__).with_name("settings.md")
START = """\
# Settings

Give a setting in a recipe, or as `KEY=VALUE` after a command. The defaults are those of an empty recipe.
`python docs/write_settings.py` writes this page from the source.

- **B**: it may differ between backbones, under `per_backbone`.
- **T**: `tune` can search it.
- **R**: a started run accepts a new value.
"""


def rows(schema: type, keys: list[str], marked: bool) -> Iterator[str]:
    defaults, rules = flatten(schema()), rules_of(schema)
    yield "| Setting | Default | Values | Meaning |\n| --- | --- | --- | --- |"
    for key in keys:
        default = defaults[key]
        shown = f"[{', '.join(map(written, default))}]" if isinstance(default, list) else written(default)
        name = f"`{key}`{_marks(rules[key]) if marked else ''}"
        cells = name, "" if default in (None, [], {}) else shown, _values(rules[key]), rules[key].about
        yield f"| {' | '.join(cells)} |"


def _marks(rules: Rules) -> str:
    free = not rules.changes & (Changes.EVERYTHING | Changes.METADATA)
    marks = "B" * rules.per_backbone + "T" * rules.searchable + "R" * free
    return f" <sup>{marks}</sup>" if marks else ""


def _values(rules: Rules) -> str:
    if rules.low is None:
        return ", ".join(rules.choices)
    return f"from {rules.low:g}" if rules.high is None else f"{rules.low:g} to {rules.high:.10g}"


def page() -> str:
    blocks, done = [START], set()
    for method in METHODS.values():
        keys = sorted(
            (key for key in fields_of(method.schema) if key not in done), key=lambda key: "." in key
        )
        done.update(keys)
        for name, own in groupby(keys, lambda key: key.partition(".")[0] if "." in key else "General"):
            blocks.append("\n".join([f"## {name}\n", *rows(method.schema, list(own), True), ""]))
    shared = [field.name for field in dataclasses.fields(InferenceConfig)]
    verbs = {"predict, embed, evaluate and serve": InferenceConfig, "predict": PredictConfig}
    for name, schema in (
        verbs | {"embed": EmbedConfig, "compare": CompareConfig, "export": ExportConfig, "serve": ServeConfig}
    ).items():
        keys = [
            k for k in fields_of(schema) if k not in done and (k in shared) == (schema is InferenceConfig)
        ]
        blocks.append("\n".join([f"## Of {name}\n", *rows(schema, keys, False), ""]))
    blocks.append(
        "`audit` and `evaluate` take the `data` settings for tables, and `evaluate` those of `report`.\n"
        "`predict` takes `data.id_column`, `data.sheet`, `data.encoding`, `data.where`, "
        "`data.lesion_column` and `data.patient_column`.\n"
        "`predict` and `evaluate` take `data.per` and `prevalence`.\n"
        "An OCT model also takes `oct.axial_pitch` and `oct.lateral_pitch`.\n"
    )
    return "\n".join(blocks)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
