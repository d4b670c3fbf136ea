"""Records what a command makes a run from. `runs/state.py` compares that with what the run holds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distlesion.core.errors import UserError
from distlesion.core.files import remove_folder, write_text
from distlesion.core.version import VERSION
from distlesion.data.dataset import digest_of
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.runs.lesions import write_lesions
from distlesion.runs.state import networks_to_keep, state_of
from distlesion.settings.fields import Changes, flatten
from distlesion.settings.recipes import to_yaml
from distlesion.workflow.command import Command
from distlesion.workflow.destination import check_tables
from distlesion.workflow.method import Metrics, RunData
from distlesion.workflow.resume import RESTORE, saved_config

RESULTS = "results"  # the key in inputs.json for data that no network learns from


def record_start(command: Command, data: RunData) -> None:
    """From here on, any earlier results are stale."""
    run = command.run
    if not run.has_work:
        remove_folder(run.origin.parent)  # left by an `adapt` that was stopped before it had learned anything
    if not run.sweep.is_file():
        write_json(run.state, {"made_from": None})
    write_text(run.config, to_yaml(command.config))
    write_json(run.inputs, _inputs(command, data))
    run.write_split(data.dataset.split)
    write_lesions(run, data.lesions)


def record_finish(command: Command, data: RunData) -> None:
    run = command.run
    write_json(run.state, {"made_from": _made_from(command, data), "files": sorted(run.list_files())})


def finished_metrics(command: Command, data: RunData, load: Callable[[RunFolder], object]) -> Metrics | None:
    """The saved metrics, if the run holds just what this command would make. `load` opens its model."""
    with suppress(OSError, UserError):  # damaged results are made again
        if state_of(command.run, _made_from(command, data)) == "finished":
            load(command.run)
            return read_json(command.run.metrics)
    return None


def check_same_inputs(command: Command, data: RunData) -> None:
    """Refuses data that the saved work was not made from, and a run whose tables the user has added to."""
    run, saved = command.run, command.run.read_inputs()
    changed = [name for name, digest in _inputs(command, data).items() if saved.get(name, digest) != digest]
    if names := networks_to_keep(run, changed):
        raise UserError(
            f"The masks or patient fields have changed since {names[0]} was trained on them; {RESTORE}."
        )
    if RESULTS in changed and run.has_results:
        raise UserError(
            f"The masks or pitches have changed since the results in {run.path} were made; {RESTORE}."
        )
    if run.has_results:
        check_tables(run.path, saved_config(run, type(command.config)).columns)


def _inputs(command: Command, data: RunData) -> dict[str, str | None]:
    inputs = {spec.name: spec.inputs(data.dataset) for spec in command.specs}
    return inputs | ({RESULTS: data.binding_digest} if data.binding_digest else {})


def _made_from(command: Command, data: RunData) -> dict[str, Any]:
    """It includes the version, since a newer one may make better results from the same networks."""
    fields = [sorted(sample.fields.items()) for sample in data.audit.samples]
    results = {spec.name: command.run.network(spec.name).read_result() for spec in command.specs}
    return {
        "version": VERSION,
        "settings": digest_of(flatten(command.config, ~Changes.SEARCH)),
        "data": digest_of([data.dataset.split.rows, fields, data.digest, data.lesions]),
        "networks": {name: digest_of(result) for name, result in results.items()},
    }
