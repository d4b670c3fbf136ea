"""Saves DataFrames and pictures as temporary files while a verb runs, so that the readers see only files.

The files' names follow from the input alone. A run compares its data by ids and content, so it resumes.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from distlesion.core.errors import UserError
from distlesion.core.storage import is_uri
from distlesion.data.discover import is_image, without_suffix
from distlesion.data.names import column_key

FRAME = "DataFrame"  # the name of a DataFrame's file, which messages then use
_ID = "image_id"
_FILE_NAME = re.compile(r"\w[\w .,()+-]{0,100}")

type Paths = list[str | Path]


@contextmanager
def data_files(data: Any) -> Iterator[Paths]:
    """Labelled data as paths. It is a path, a DataFrame, or a list of those."""
    with ExitStack() as stack:
        saver, items = _Saver(stack), _listed(data)
        if others := [item for item in items if not (_is_path(item) or _is_frame(item))]:
            raise UserError(
                f"Data cannot be of the type {type(others[0]).__name__}; give paths, or a pandas DataFrame "
                "with a column of labels and a column of files or pictures."
            )
        yield [saver.frame(item)[0] if _is_frame(item) else item for item in items]


@contextmanager
def image_files(
    images: Any, metadata: Any = None, measurements: bool = False
) -> Iterator[tuple[Paths, str | Path | None]]:
    """Images as paths, and the path of their table. A DataFrame of images is also their table.

    With `measurements`, a DataFrame that has no images stands in their place.
    """
    with ExitStack() as stack:
        saver, paths = _Saver(stack), list[str | Path]()
        items, table = _listed(images), None
        for place, item in enumerate(items, 1):
            if _is_frame(item):
                own, files = saver.frame(item)
                if not (files or measurements):
                    raise UserError(
                        f"No column of the DataFrame has pictures, or paths of images from {Path.cwd()}; add "
                        "one, or give the images' folder with the DataFrame as metadata."
                    )
                paths += files or [own]
                table = own if files and len(items) == 1 and _with_index(item).shape[1] > 1 else None
            else:
                paths.append(item if _is_path(item) else saver.picture(item, saver.loose, str(place)))
        if _is_frame(metadata):
            if not any(_is_path(item) or _is_frame(item) for item in items):
                metadata = _in_order(metadata, len(items))
            metadata = saver.frame(metadata)[0]
        elif not (metadata is None or _is_path(metadata)):
            raise UserError(
                f"metadata cannot be of the type {type(metadata).__name__}; give a table's path, or a "
                "pandas DataFrame with a row for each image."
            )
        yield paths, table if metadata is None else metadata


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _listed(given: Any) -> list[Any]:
    """A DataFrame or one picture's array counts as one item, though it can be iterated."""
    single = isinstance(given, str | bytes) or getattr(given, "ndim", 0) in (2, 3)
    return list(given) if isinstance(given, Iterable) and not single else [given]


def _with_index(frame: Any) -> Any:
    """The index as columns, except for levels that are columns already."""
    index = frame.index
    # An index of plain numbers only counts the rows, and might be taken for the names of numbered files.
    counts = not any(index.names) and index.dtype.kind in "iu"
    levels = [n for n, name in enumerate(index.names) if not counts and name not in frame.columns]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def _in_order(frame: Any, pictures: int) -> Any:
    """Pictures in memory have no names by which rows could find them, so the rows are taken in order."""
    if len(frame) != pictures:
        raise UserError(f"There are {pictures} images but {len(frame)} rows of metadata; give one for each.")
    return _with_ids(frame, map(str, range(1, pictures + 1)))


def _with_ids(frame: Any, ids: Iterable[str]) -> Any:
    others = [name for name in frame.columns if column_key(str(name)) != column_key(_ID)]
    return frame[others].reset_index(drop=True).assign(**{_ID: list(ids)})


class _Saver:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._numbers = stack, count(1)

    @cached_property
    def _root(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="distlesion")))

    @cached_property
    def loose(self) -> Path:
        """The folder of the pictures that are in no DataFrame."""
        return self._folder()

    def _folder(self) -> Path:
        (folder := self._root / str(next(self._numbers))).mkdir()
        return folder

    def picture(self, picture: Any, folder: Path, name: str) -> Path:
        from distlesion.data.arrays import SUFFIX, as_bytes, is_picture

        if not is_picture(picture):
            raise UserError(
                f"An image cannot be of the type {type(picture).__name__}; give a path, a PIL image, or an "
                "array of shape (height, width, 3)."
            )
        (file := folder / f"{without_suffix(name)}{SUFFIX}").write_bytes(as_bytes(picture))
        return file

    def frame(self, frame: Any) -> tuple[Path, Paths]:
        """The table's path, and each row's image file if the DataFrame has pictures or their paths."""
        from distlesion.data.arrays import is_picture

        if frame.empty:
            raise UserError("The DataFrame is empty; give one with a row for each image.")
        folder, index = self._folder(), frame.index
        frame = _with_index(frame)
        firsts = [(name, next(iter(cells.dropna()), None)) for name, cells in frame.items()]
        pictured = [name for name, cell in firsts if is_picture(cell)]
        if len(pictured) > 1:
            raise UserError(f"The DataFrame has pictures in both {pictured[0]} and {pictured[1]}; keep one.")
        files: Paths = []
        if pictured:
            pictures, frame = frame[pictured[0]], frame.drop(columns=pictured)
            frame = _with_ids(frame, names := _names(frame, index))
            files = [self.picture(own, folder, name) for own, name in zip(pictures, names, strict=True)]
        else:
            columns = (
                frame[name].fillna("") for name, cell in firsts if _is_path(cell) and is_image(str(cell))
            )
            cells = next((own for own in columns if any(map(_exists, own))), ())
            files = [cell or f"row {n} names no image.jpg" for n, cell in enumerate(cells)]
        frame.to_csv(folder / FRAME, index=False, errors="backslashreplace")
        return folder / FRAME, files


def _exists(cell: str | Path) -> bool:
    return is_uri(cell) or os.path.isfile(os.path.expanduser(cell))


def _names(frame: Any, index: Any) -> list[str]:
    """The pictures' ids: those of a usual id column, or else the index, or else the rows' places from 0."""
    from distlesion.data.reading.layouts import usual_keys

    columns = [cells for name, cells in frame.items() if column_key(str(name)) in usual_keys("id")]
    for names in (list(map(str, cells)) for cells in (*columns, index)):
        distinct = {without_suffix(name).casefold() for name in names}
        if len(distinct) == len(names) and all(map(_FILE_NAME.fullmatch, names)):
            return names
    return list(map(str, range(len(frame))))
