"""A command replaces a file only if distlesion wrote it, and nobody has edited it since.

The checksum that was recorded with the file tells. A file without one is judged by `unrecorded.py`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.files import write_text
from distlesion.core.words import some
from distlesion.ensemble.predictions import COLUMNS, LESION
from distlesion.reporting.mistakes import Mistake
from distlesion.runs.checksums import file_checksum
from distlesion.runs.folder import read_json
from distlesion.workflow.unrecorded import added_columns, is_our_page, is_our_predictions

# Those with a row for each image.
TABLES = ("predictions.csv", "features.csv", "tables/mistakes.csv", "tables/risks.csv", "tables/doubts.csv")
_TABLE_COLUMNS = {*COLUMNS, *(own.name for own in fields(Mistake)), "patient", "unit", "synthetic"}
_REMEDY = "move it away, or choose another --out."


def check_unedited(path: Path, checksum: str | None, looks_unedited: Callable[[Path], bool]) -> None:
    """`looks_unedited` decides if no checksum was recorded."""
    if path.is_file() and path.stat().st_size:
        unedited = file_checksum(path) == checksum if checksum else looks_unedited(path)
        if not unedited:
            raise _not_ours(path)


def check_destination(path: Path, columns: Sequence[str] = ()) -> None:
    """For a file of predictions. `columns` are those that the command writes beside the usual ones."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise UserError(f"{path} is {kind}; give --out a file name such as predictions.csv.")
    checksum = _record(path).read_text(errors="replace") if _record(path).is_file() else None
    check_unedited(path, checksum, is_our_predictions)
    # A matching checksum does not say which command wrote the file: `predict` must keep `evaluate`'s labels.
    ours = {*COLUMNS} - {"label", "split"} | {*columns}
    if path.is_file() and added_columns(path, ours, start="prediction"):  # any model's classes come first
        raise _not_ours(path)
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(path: Path, columns: Sequence[str] = ()) -> Iterator[None]:
    """Write the predictions inside this. It checks again, since the user may have edited them meanwhile."""
    check_destination(path, columns)
    yield
    write_text(_record(path), file_checksum(path))


def check_results_folder(out: Path, verb: str, key: str) -> None:
    """Refuses a folder that holds anything but results of this verb, whose metrics.json has `key`."""
    try:
        earlier = key in read_json(out / "metrics.json")
    except (OSError, UserError):
        earlier = False
    if out.is_file() or (not earlier and any(not path.name.startswith(".") for path in out.glob("*"))):
        raise UserError(f"{out} is not empty and was not written by `{verb}`; choose another --out.")


def check_page(path: Path) -> None:
    """For a page beside the predictions."""
    if path.exists() and not is_our_page(path):
        raise UserError(f"{path} exists and was not written by `predict`; choose another --out.")


def check_tables(folder: Path, columns: Iterable[str] = ()) -> None:
    """For the tables of a run or an evaluation. `columns` are those that the method adds to them."""
    metrics = {}
    with suppress(FileNotFoundError, NotADirectoryError, UserError):
        metrics = read_json(folder / "metrics.json")
    if "classes" not in metrics:
        return
    ours = {*_TABLE_COLUMNS, *metrics["classes"], *metrics.get("columns", ()), *columns}
    ours |= {LESION} if metrics.get("test", {}).get("per") == "lesion" else set()
    for table in (folder / name for name in TABLES):
        if table.is_file() and (added := added_columns(table, ours)):
            raise UserError(
                f"{table} has been edited, and its added columns ({some(added)}) would be lost; {_REMEDY}"
            )


def _not_ours(path: Path) -> UserError:
    return UserError(f"{path} has been edited, or was not written by this command; {_REMEDY}")


def _record(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")
