"""What `distlesion.load` returns."""

from __future__ import annotations

import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distlesion.core.display import saying_once
from distlesion.data.in_memory import image_files
from distlesion.workflow.fetching import local_out

if TYPE_CHECKING:
    from distlesion.ensemble.predictions import Predictions
    from distlesion.runs.folder import RunFolder
    from distlesion.settings.reading import Settings
    from distlesion.workflow.method import Method


class LoadedModel:
    """A run or an export that stays in memory. Any verb takes it in place of the model's path."""

    def __init__(self, method: Method, folder: RunFolder, settings: Settings) -> None:
        self.method, self.folder, self.path = method, folder, folder.path
        self._settings, self._said = settings, set[str]()
        folder.kept = {}
        weakref.finalize(self, folder.kept.clear)  # what is kept refers to the folder, and would linger
        self.classes = method.preload(folder, settings)

    def __repr__(self) -> str:
        return f"<distlesion model {self.path}: {', '.join(self.classes)}>"

    def predict(
        self, images: Any, out: str | Path | None = None, *, metadata: Any = None, explain: bool = False
    ) -> Predictions:
        """As `distlesion.predict`, with the settings that `load` was given. Each note is printed once."""
        with saying_once(self._said):
            return predict_any(self.method, self.folder, images, out, self._settings, metadata, explain)


def predict_any(
    method: Method,
    folder: RunFolder,
    images: Any,
    out: str | Path | None,
    settings: Settings,
    metadata: Any,
    explain: bool,
) -> Predictions:
    """`images` and `metadata` may be files, or in memory."""
    file = None if out is None else local_out(out)
    with image_files(images, metadata, method.takes_measurements) as (paths, table):
        return method.predict(folder, paths, file, settings, table, explain)
