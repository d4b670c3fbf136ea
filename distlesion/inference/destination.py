"""Which files `predict` may replace: only those that it wrote."""

from pathlib import Path

from distlesion.errors import UserError
from distlesion.inference.submission import is_submission


def check_destination(path: Path) -> None:
    """Predictions may replace earlier predictions, and no other file."""
    if path.is_dir():
        raise UserError(f"{path} is a folder; give --out a file name such as predictions.csv.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file; give --out a file name such as predictions.csv.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if b",prediction,error,file" not in (start := file.read(2**16)) and not is_submission(start):
                raise UserError(f"{path} exists and was not written by `predict`; choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)


def check_page(path: Path) -> None:
    """The page beside the predictions may replace an earlier page, and no other file."""
    if path.exists() and not is_our_page(path):
        raise UserError(f"{path} exists and was not written by `predict`; choose another --out.")


def is_our_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"<!-- written by distlesion predict -->" in file.read(2**16)
