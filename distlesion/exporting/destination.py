"""Puts an export in its place whole, or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import distlesion
from distlesion.errors import UserError
from distlesion.inference.folder import EXPORT_FORMAT, ExportFolder
from distlesion.runs.folder import read_json, write_json
from distlesion.words import some


@contextmanager
def new_export(out: Path) -> Iterator[ExportFolder]:
    """Yield a hidden folder that then becomes `out`. It may replace an earlier export, and nothing else."""
    final = ExportFolder(out.resolve())
    _check_replaceable(final)
    work = final.path.with_name(f".{uuid.uuid4().hex}.exporting")
    export, old = ExportFolder(work / "new"), work / "old"
    try:
        write_json(export.stamp, stamp := {"format": EXPORT_FORMAT, "version": distlesion.__version__})
        yield export
        write_json(export.stamp, stamp | {"files": _files(export.path)})
        _check_replaceable(final)
        if final.path.exists():
            final.path.rename(old)
        export.path.rename(final.path)
    finally:
        if old.exists() and not final.path.exists():
            old.rename(final.path)
        shutil.rmtree(work, ignore_errors=True)


def _check_replaceable(export: ExportFolder) -> None:
    if not export.stamp.is_file():
        if export.path.is_file() or any(export.path.glob("*")):
            raise UserError(
                f"{export.path} is not empty and was not written by `export`; choose another --out."
            )
    elif others := sorted(set(_files(export.path)) - set(read_json(export.stamp).get("files", []))):
        raise UserError(
            f"{export.path} holds {some(others)}, which `export` did not write; move that out, or choose "
            "another --out."
        )


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
