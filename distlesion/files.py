"""Where caches live, and how files are written."""

import csv
import io
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# Text that a spreadsheet would run as a formula, with any apostrophes that already shield it. A signed
# number or word, such as the class -1, can do nothing, and must stay as it is for scripts to join on.
_FORMULA = r"'*(?![+-][\w.]*\Z)[=+\-@\t\r]"


def cache_folder(name: str) -> Path:
    """A folder in the user's cache. Only its owner may enter, because it holds patients' pixels."""
    root = os.environ.get("DISTLESION_CACHE") or "~/.cache/distlesion"
    folder = Path(root).expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell for cell in row]
        for row in (header, *rows)
    )
    write_text(path, text.getvalue())


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read back a table from `write_csv`."""
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = ([re.sub(f"^'(?={_FORMULA})", "", cell) for cell in row] for row in csv.reader(file))
    return [dict(zip(header, row, strict=True)) for row in rows]
