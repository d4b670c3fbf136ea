"""What a result was made from: all that `compare` needs beside its predictions.

A run's own files say this. An evaluation saves it as provenance.json, as its model and data may be gone.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.core.errors import UserError
from distlesion.core.files import copy_file
from distlesion.data.dataset import digest_of
from distlesion.reporting.sharing import WITHHELD, recipe_title, shareable_settings
from distlesion.runs.exports import ExportFolder
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.settings.fields import Changes, flatten
from distlesion.settings.schema import Config
from distlesion.workflow.resume import saved_config

if TYPE_CHECKING:
    from distlesion.settings.verbs import EvaluateConfig
    from distlesion.workflow.evaluation import OutsideSet

FILE = "provenance.json"
_SAME_ANSWERS = re.compile(r"report\.|titles|prevalence|device|batch_size")  # they change no prediction
_UNUSED = re.compile(r"tune\.|wandb\.|per_backbone")


@dataclass(frozen=True)
class Setting:
    value: Any
    private: bool = False  # it is free text, which no report shows
    matters: bool = True  # to the predictions


@dataclass(frozen=True)
class Provenance:
    kind: str
    recipe: str
    titles: dict[str, str]
    settings: dict[str, Setting]
    learned: list[str]  # the SHA-256 of each training and validation image
    learned_ids: list[str]  # their `id_digest`
    tested: dict[str, list[str]]  # for each test image, its group and SHA-256
    pictures: bool = True  # whether those are digests of pictures, and not of masks or a table's rows


def id_digest(image: str, group: str) -> str:
    """What stands for a row that has no picture."""
    return digest_of([image, group])[:16]


def provenance_of(model: RunFolder, schema: type[Config]) -> Provenance:
    """An export keeps neither its settings nor any test rows."""
    learned, facts = model.read_learned(), model.read_facts()
    digests = sorted({row.sha256 for row in learned})
    settings = {"version": Setting(facts["version"], matters=False)} if "version" in facts else {}
    if digests:
        settings["learned images"] = Setting(f"{len(digests):,} (digest {digest_of(digests)[:8]})")
    if model.origin.is_file():
        settings["first model"] = Setting(f"digest {digest_of(read_json(model.origin))[:8]}")
    with suppress(UserError):
        settings |= _trained_with(saved_config(model, schema))
    return Provenance(
        "export" if isinstance(model, ExportFolder) else "run",
        recipe_title(facts.get("recipe", "")),
        dict(model.read_titles().given),
        settings,
        digests,
        sorted({id_digest(row.image, row.group) for row in learned}),
        {row.image: [row.group, row.sha256] for row in model.read_split().part("test")},
    )


def _trained_with(config: Config) -> dict[str, Setting]:
    """A setting that `per_backbone` overrides has the backbones' values, which are the ones that counted."""
    settings = {key: own for key, own in _settings(config).items() if not _UNUSED.match(key)}
    for key in {key for own in config.per_backbone.values() for key in own}:
        usual, names = settings[key].value, config.grid.backbones
        values = [config.per_backbone.get(name, {}).get(key, usual) for name in names]
        same = all(value == values[0] for value in values)
        settings[key] = replace(
            settings[key], value=values[0] if same else dict(zip(names, values, strict=True))
        )
    return settings


def _settings(config: Any, prefix: str = "") -> dict[str, Setting]:
    shown, effective = shareable_settings(config), flatten(config, ~Changes.SEARCH)
    return {
        prefix + key: Setting(
            value, shown[key] == WITHHELD, key in effective and not _SAME_ANSWERS.match(key)
        )
        for key, value in flatten(config).items()
    }


def save_provenance(
    out: Path, model: RunFolder, schema: type[Config], outside: OutsideSet, config: EvaluateConfig
) -> None:
    """Call it once the evaluation in `out` is written."""
    own, folder = provenance_of(model, schema), RunFolder(out)
    rows = zip(outside.samples, outside.groups, strict=True)
    own = replace(
        own,
        kind="evaluation" if own.kind == "run" else "evaluation of an export",
        titles=own.titles | config.titles,
        settings=own.settings | _settings(config, "evaluate."),
        tested={sample.image: [group, outside.digests[sample.image]] for sample, group in rows},
        pictures=outside.samples[0].path.is_file(),
    )
    folder.sketches.unlink(missing_ok=True)
    if model.sketches.is_file():
        copy_file(model.sketches, folder.sketches)
    write_json(out / FILE, asdict(own) | {"of": _stamp(folder)})


def read_provenance(folder: RunFolder) -> Provenance:
    """That of an evaluation."""
    with suppress(FileNotFoundError, AttributeError, KeyError, TypeError, UserError):
        if (saved := read_json(folder.path / FILE)).pop("of") == _stamp(folder):
            saved["settings"] = {key: Setting(**own) for key, own in saved["settings"].items()}
            return Provenance(**saved)
    raise UserError(
        f"{folder.path} does not record which images its model learned from, as it is unfinished or from an "
        "earlier version; run its `evaluate` command again."
    )


def _stamp(folder: RunFolder) -> str:
    """Ties the record to its evaluation, which an interrupted command may since have replaced."""
    return digest_of(read_json(folder.metrics))
