"""The layout of a RUN. docs/runs.md describes each file."""

import dataclasses
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from distlesion.data.splits import Split, SplitRow
from distlesion.errors import UserError
from distlesion.files import read_csv, write_csv, write_text

FORMAT_VERSION = 2  # format 1 lacks only things that have defaults


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (TypeError, ValueError):
        raise UserError(f"{path} is damaged; restore it from a copy.") from None


@dataclass(frozen=True)
class NetworkFolder:
    """One network's files. It is finished once `result` exists, which is written last."""

    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.arrow"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def has_work(self) -> bool:
        return self.checkpoint.is_file() or self.weights.is_file()

    @property
    def finished(self) -> bool:
        return all(path.is_file() for path in (self.result, self.weights, self.predictions))


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        if "://" in str(path):
            raise UserError(
                f"'{path}' is a storage URI, which this version cannot use; give a local or mounted path."
            )
        self.path = Path(path).expanduser().absolute()
        self.stamp = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.splits = self.path / "splits.csv"
        self.inputs = self.path / "inputs.json"
        self.metrics = self.path / "metrics.json"
        self.report = self.path / "report.html"
        self.model = self.path / "model.json"
        self.predictions = self.path / "predictions.csv"
        self.log = self.path / "train.log"
        self.scratch = self.path / ".scratch"

    def network(self, name: str) -> NetworkFolder:
        return NetworkFolder(self.path / "networks" / name)

    @property
    def has_work(self) -> bool:
        """Whether any network has trained for an epoch."""
        return any(self.path.glob("networks/*/*/*.safetensors"))

    def check_format(self) -> None:
        """Refuse a path that holds anything but a run which this version can open."""
        if self.stamp.is_file():
            if read_json(self.stamp).get("format") not in range(1, FORMAT_VERSION + 1):
                raise UserError(f"{self.path} is damaged or from a newer distlesion; upgrade to open it.")
        elif self.path.is_file() or any(not path.name.startswith(".") for path in self.path.glob("*")):
            raise UserError(f"{self.path} is not a distlesion run and is not empty; choose another folder.")

    def read_model(self) -> dict[str, Any]:
        if not self.stamp.is_file():
            raise UserError(f"{self.path} is not a distlesion run; give the folder that `train --out` wrote.")
        self.check_format()
        if not self.model.is_file():
            raise UserError(
                f"{self.path} has not finished training; run its train command again to finish it."
            )
        return read_json(self.model)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep other commands out. The lock dies with its process."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another command is writing to {self.path}; wait for it or choose another --out."
            ) from None
        try:
            if not self.stamp.is_file():
                self.write_seconds(0)
            for partial in self.path.rglob(".*.partial"):
                partial.unlink()
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            lock.release()

    @property
    def seconds(self) -> float:
        """The time that all commands have spent on this run."""
        return read_json(self.stamp).get("seconds", 0.0) if self.stamp.is_file() else 0.0

    def write_seconds(self, seconds: float) -> None:
        write_json(self.stamp, {"format": FORMAT_VERSION, "id": self.id, "seconds": round(seconds, 1)})

    @cached_property
    def id(self) -> str:
        """Random, and the same for as long as the run exists."""
        return (read_json(self.stamp).get("id") if self.stamp.is_file() else None) or uuid.uuid4().hex

    def write_split(self, split: Split) -> None:
        write_csv(
            self.splits,
            [field.name for field in dataclasses.fields(SplitRow)],
            map(dataclasses.astuple, split.rows),
        )

    def read_split(self) -> Split:
        try:
            rows: list[dict[str, Any]] = read_csv(self.splits)
            for row in rows:
                row["fold"] = int(row["fold"]) if row["fold"] else None
            return Split([SplitRow(**row) for row in rows])
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{self.splits} is damaged; restore it from a copy, or choose another --out."
            ) from None
