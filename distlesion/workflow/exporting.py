"""`export`: from a finished run to a folder that predicts without PyTorch or Ray."""

import errno
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.files import copy_file, write_text
from distlesion.core.version import VERSION
from distlesion.core.words import some
from distlesion.data.titles import Titles
from distlesion.reporting.sharing import recipe_title
from distlesion.runs.checksums import checksums_of
from distlesion.runs.exports import EXPORT_FORMAT, ExportFolder
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.settings.verbs import ExportConfig
from distlesion.workflow.card import render_card
from distlesion.workflow.destination import check_unedited
from distlesion.workflow.method import Method, Metrics
from distlesion.workflow.unrecorded import is_our_card

# The run's facts that an export takes along. None of them names an image or a patient.
FACTS = ("recipe", "protocol", "folds", "counts", "groups", "version")
COPY_SECONDS = 30  # at most, between the files of a folder that is being copied


def export_run(method: Method, run: RunFolder, out: Path, config: ExportConfig) -> Metrics:
    """Returns the export's metrics.json."""
    if isinstance(run, ExportFolder):
        raise UserError(f"{run.path} is an export already; give the RUN that it came from.")
    if not run.metrics.is_file():
        raise run.unfinished()
    trained = read_json(run.metrics)["run"]
    with new_export(out, method) as export, Display() as display:
        metrics = method.export(run, export, config, display)
        saved, facts = export.read_model(), {name: trained[name] for name in FACTS}
        metrics |= {name: saved[name] for name in ("classes", "synthetic")}
        metrics["run"] = facts | {"recipe": recipe_title(facts["recipe"]), "notes": trained.get("notes", [])}
        metrics["run"] |= {
            name: trained[name] for name in ("titles", "data", "image_kind") if name in trained
        }
        if adapted := read_json(run.metrics).get("adapted"):
            metrics["adapted"] = {"first": adapted["first"]}
        write_json(export.metrics, metrics)
        write_text(export.card, render_card(saved, metrics, method))
        if config.digests and method.hashes_images(run):
            used = {row.sha256 for row in run.read_learned()}
            write_text(export.digests, "".join(f"{digest}\n" for digest in sorted(used)))
            if config.sketches and run.sketches.is_file():
                copy_file(run.sketches, export.sketches)
    return metrics


@contextmanager
def new_export(out: Path, method: Method) -> Iterator[ExportFolder]:
    """Yields a hidden folder, which becomes `out` once it is whole. It replaces only an unedited export."""
    final = ExportFolder(out.resolve())
    _check_replaceable(final, method)
    work = final.path.with_name(f".{uuid.uuid4().hex}.exporting")
    export, old = ExportFolder(work / "new"), work / "old"
    try:
        write_json(export.stamp, stamp := {"format": EXPORT_FORMAT, "version": VERSION})
        yield export
        checksums = checksums_of(export, filter(Path.is_file, (export.card, export.model, export.metrics)))
        write_json(export.stamp, stamp | {"files": _files(export.path), "checksums": checksums})
        _check_replaceable(final, method)
        if final.path.exists():
            final.path.rename(old)
        export.path.rename(final.path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(
            f"There is no room to export to {out} ({error.strerror}), so nothing was changed; "
            "free some space, or choose another --out."
        ) from error
    finally:
        if old.exists() and not final.path.exists():
            old.rename(final.path)
        shutil.rmtree(work, ignore_errors=True)


def _check_replaceable(export: ExportFolder, method: Method) -> None:
    stamp = read_json(export.stamp) if export.stamp.is_file() else {}
    if not stamp and (export.path.is_file() or any(export.path.glob("*"))):
        raise UserError(f"{export.path} is not empty and was not written by `export`; choose another --out.")
    if others := sorted(set(_files(export.path)) - set(stamp.get("files", []))):
        raise UserError(
            f"{export.path} holds {some(others)}, which `export` did not write; move that out, or choose "
            "another --out."
        )

    def looks_unedited(file: Path) -> bool:
        """Version 0.4.0 wrote its stamp last. A copy loses the times, so its card is also read."""
        if file.stat().st_mtime > export.stamp.stat().st_mtime + COPY_SECONDS:
            return False
        if file != export.card:
            return True
        try:
            metrics = read_json(export.metrics)
            # That version's cards have codes and no names.
            codes = Titles({code: code for code in [*metrics["classes"], *metrics.get("features", ())]})
            expected = render_card(read_json(export.model), metrics, method, codes)
            return is_our_card(file, metrics["run"]["recipe"], expected)
        except (FileNotFoundError, LookupError, TypeError, UserError):
            return False

    for file in (export.card, export.model, export.metrics):
        check_unedited(file, stamp.get("checksums", {}).get(file.name), looks_unedited)


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
