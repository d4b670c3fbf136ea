"""Judges by its content whether a file is as distlesion wrote it, where no checksum was recorded.

That is so for a page, for a run's tables, for a file that was moved, and for all that version 0.4.0 wrote.
"""

import csv
import io
import re
from collections.abc import Collection
from itertools import dropwhile
from pathlib import Path

from distlesion.core.files import read_csv, readable, unshielded
from distlesion.ensemble.predictions import LESION
from distlesion.ensemble.trust import reasons_in
from distlesion.inference.submission import is_submission

_REASONS = ("possible ", "unfamiliar ", "missing ")
# The lines that only the cards of version 0.4.0 have.
_OLD_CARD_LINES = re.compile(
    r"It refers no image\.|\| Referral \w+ \|( [\d.() to\N{EN DASH}]+ \|)+"
    r"|An image is referred if (the probability of .+? reaches [\d.]+)?(, or if )?"
    r"(it is unlike the validation images)?\."
)


def is_our_page(path: Path) -> bool:
    return path.is_file() and b"<!-- written by distlesion predict -->" in _start(path)


def is_our_card(path: Path, recipe: str, expected: str) -> bool:
    """`expected` is the card that this version writes from the same figures."""
    lines = set(path.read_text("utf-8", "replace").splitlines()) - set(expected.splitlines())
    title = f"# Model card: {recipe}"
    return all(line.replace("\\", "") == title or _OLD_CARD_LINES.fullmatch(line) for line in lines)


def added_columns(table: Path, ours: Collection[str], start: str | None = None) -> list[str]:
    """The columns that are not among `ours`, in a table of images. None before `start` counts."""
    header = _header(table)
    counted = dropwhile(lambda name: name != start, header) if start else header
    return [name or "(unnamed)" for name in counted if name not in ours] if "image" in header else []


def is_our_predictions(path: Path) -> bool:
    """It notices notes and changed predictions, but not sorted or deleted rows."""
    if b",prediction,error" not in (start := _start(path)):
        return is_submission(start)
    try:
        return all(map(_is_our_row, read_csv(path)))
    except (ValueError, KeyError, csv.Error):
        return False


def _is_our_row(row: dict[str, str]) -> bool:
    first, *names = row
    classes = [name for name in names[: names.index("prediction")] if name != LESION]
    if first != "image":
        return False
    if row["error"]:
        return not any(row[name] for name in (*classes, "prediction"))
    return (
        all(re.fullmatch(r"[01]\.\d{6}", row[name]) for name in classes)
        and abs(sum(float(row[name]) for name in classes) - 1) < 0.001
        and row[row["prediction"]] == max(row[name] for name in classes)
        and all(why.startswith(_REASONS) for why in reasons_in(row.get("referral")))
    )


def _header(table: Path) -> list[str]:
    """A spreadsheet may have saved the table with a byte-order mark, and with semicolons."""
    text = _start(table).decode("utf-8-sig", "replace")
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=";" if text.startswith("image;") else ",")
    return list(map(unshielded, next(rows, [])))


def _start(path: Path) -> bytes:
    with readable(path) as local, local.open("rb") as file:
        return file.read(2**16)
