"""sketches.bin, with which `evaluate` recognises copies of the images that a model learned from."""

import numpy as np

from distlesion.auditing.duplicates.scan import known_thumbnails
from distlesion.auditing.duplicates.sketches import SKETCH, sketch
from distlesion.auditing.duplicates.workspace import workspace
from distlesion.core.errors import UserError
from distlesion.core.files import atomic, copy_file
from distlesion.data.splits import Split
from distlesion.runs.folder import RunFolder, write_rows


def save_sketches(run: RunFolder, split: Split) -> None:
    """They come from the audit's cache, so the images must have been audited on this machine."""
    with workspace() as work:
        thumbnails = known_thumbnails((row.sha256 for row in split.rows if row.split != "test"), work)
    inherited = run.inherited_sketches.read_bytes() if run.inherited_sketches.is_file() else b""
    with atomic(run.sketches) as partial:
        partial.write_bytes(sketch(thumbnails).tobytes() + inherited)


def inherit_learned(run: RunFolder, first: RunFolder) -> None:
    """An adapted run has also learned from the first model's images, so it must recognise them too."""
    write_rows(run.inherited, first.read_learned())
    if first.sketches.is_file():
        copy_file(first.sketches, run.inherited_sketches)


def read_sketches(run: RunFolder) -> np.ndarray | None:
    if not run.sketches.is_file():
        return None
    data = run.sketches.read_bytes()
    if len(data) % SKETCH.itemsize or not np.isfinite(np.frombuffer(data, SKETCH)["strengths"]).all():
        raise UserError(f"{run.sketches} is damaged; restore it from a copy, or delete it.")
    return np.frombuffer(data, SKETCH)
