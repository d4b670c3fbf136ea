"""The layout of a RUN. docs/runs.md describes each file."""

import json
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from distlesion.core.errors import UserError
from distlesion.core.files import copy_file, half_written, read_csv, write_csv, write_text
from distlesion.core.storage import StorageError, is_uri, locate
from distlesion.data.names import as_text
from distlesion.data.splits import Split, SplitRow
from distlesion.data.titles import Titles
from distlesion.runs.lock import Lease, file_lock
from distlesion.runs.state import is_finished, state_of

FORMAT_VERSION = 3  # earlier formats lack only things that have defaults
START = "start.safetensors"  # a copy of the first model's weights, until an adapted network has finished


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (TypeError, ValueError):
        raise UserError(f"{path} is damaged; restore it from a copy.") from None


def _read_if_there(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


class NetworkFolder:
    """One network's files. `result` is written last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.start = path / START
        self.checkpoint = path / "checkpoint.safetensors"
        self.weights = path / "weights.safetensors"
        self.predictions = path / "predictions.arrow"
        self.result = path / "result.json"
        self.outputs = [self.weights, self.predictions, self.result]

    def read_result(self) -> dict[str, Any]:
        return _read_if_there(self.result)

    @property
    def has_work(self) -> bool:
        return self.checkpoint.is_file() or self.weights.is_file()

    @property
    def finished(self) -> bool:
        return is_finished(self)


class RunFolder:
    remedy = "run the train command again to rewrite it"  # for a damaged model.json

    def __init__(self, path: str | Path) -> None:
        self.path = locate(path)
        if (shown := as_text(str(self.path))) != str(self.path):
            raise UserError(f"The path {shown} is not UTF-8, which a model's files need; rename that folder.")
        self.stamp = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.splits = self.path / "splits.csv"
        self.lesions = self.path / "lesions.csv"  # each image's lesion, under data.per=lesion
        self.inputs = self.path / "inputs.json"
        self.state = self.path / "state.json"
        self.metrics = self.path / "metrics.json"
        self.report = self.path / "report.html"
        self.cases = self.path / "cases.html"
        self.model = self.path / "model.json"
        self.predictions = self.path / "predictions.csv"
        self.sketches = self.path / "sketches.bin"
        # An adapted run has these of the model that it started from.
        self.origin = self.path / "first/origin.json"
        self.first_answers = self.path / "first/answers.json"
        self.inherited = self.path / "first/splits.csv"
        self.inherited_sketches = self.path / "first/sketches.bin"
        self.log = self.path / "train.log"
        self.sweep = self.path / "sweep.json"
        self.best = self.path / "best.yaml"
        self.exchange = self.path / ".exchange"  # what a cluster's nodes pass to each other
        self.log_file = self.log  # the local file to append to, while the run is locked
        self.kept: dict[Hashable, Any] | None = None  # `distlesion.load` turns `keep` on with this
        self._lease: Lease | None = None
        self._log_sent = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the path is sent to a worker. The lock stays with the command."""
        return type(self), (str(self.path),)

    def keep[T](self, key: Hashable, load: Callable[[], T]) -> T:
        """What `load` gives. A model that stays loaded calls it only once for each key."""
        if self.kept is None:
            return load()
        return self.kept[key] if key in self.kept else self.kept.setdefault(key, load())

    def network(self, name: str) -> NetworkFolder:
        return NetworkFolder(self.path / "networks" / name)

    def shallow_model(self, name: str) -> NetworkFolder:
        """A model such as an SVM, which saves its predictions and no weights."""
        folder = NetworkFolder(self.path / "shallow" / name)
        folder.outputs.remove(folder.weights)
        return folder

    @property
    def has_work(self) -> bool:
        """Whether there is anything to lose: results, or a network that has trained for an epoch."""
        return self.has_results or self.has_weights

    @property
    def has_results(self) -> bool:
        return self.metrics.is_file() or self.model.is_file()

    @property
    def has_weights(self) -> bool:
        return any(file.name != START for file in self.path.glob("networks/*/*/*.safetensors"))

    def read_facts(self) -> dict[str, Any]:
        """The section `run` of metrics.json, or nothing if that cannot be read."""
        try:
            return {**read_json(self.metrics)["run"]}
        except StorageError:
            raise
        except (FileNotFoundError, KeyError, TypeError, UserError):
            return {}

    def read_titles(self) -> Titles:
        """The readable names of the model's classes and measurements."""
        return Titles(self.read_facts().get("titles", {}))

    def read_counts(self) -> dict[str, int]:
        return class_counts(self.read_facts())

    def read_inputs(self) -> dict[str, str | None]:
        return _read_if_there(self.inputs)

    def read_state(self) -> dict[str, Any] | None:
        return read_json(self.state) if self.state.is_file() else None

    def list_files(self) -> set[str]:
        """The names at the top two levels, except hidden ones and the log."""
        paths = (path for pattern in ("*", "*/*") for path in self.path.glob(pattern))
        names = {str(path).removeprefix(f"{self.path}/") for path in paths if path != self.log}
        return {name for name in names if "/." not in f"/{name}"}

    def check_format(self) -> None:
        """Refuse a path that holds anything but a run which this version can open."""
        if self.stamp.is_file():
            if read_json(self.stamp).get("format") not in range(1, FORMAT_VERSION + 1):
                raise UserError(f"{self.path} is damaged or from a newer distlesion; upgrade to open it.")
        elif self.path.is_file() or any(not path.name.startswith(".") for path in self.path.glob("*")):
            raise UserError(f"{self.path} is not a distlesion run and is not empty; choose another folder.")

    def check_trainable(self) -> None:
        """Refuse a folder that holds another kind of work."""
        self.check_format()
        if self.sweep.is_file():
            raise UserError(f"{self.path} holds a sweep; train its best.yaml into another --out.")

    def read_model(self) -> dict[str, Any]:
        if not self.stamp.is_file():
            raise UserError(f"{self.path} is not a distlesion run; give the folder that `train --out` wrote.")
        self.check_format()
        if self.sweep.is_file():
            raise UserError(f"{self.path} holds a sweep and no model; train its best.yaml first.")
        if (results := state_of(self)) == "missing":
            raise self.unfinished()
        if results == "stale":
            raise UserError(
                f"The results in {self.path} are from before its last train command, which has not "
                "finished; wait for that command, or run it again."
            )
        return read_json(self.model)

    def unfinished(self) -> UserError:
        return UserError(f"{self.path} has not finished training; run its train command again to finish it.")

    @contextmanager
    def locked(self, say: Callable[[str], None] = lambda text: None) -> Iterator[None]:
        """Create the folder, keep other commands out, and clear away what a killed one left."""
        with ExitStack() as stack:
            if is_uri(self.path):
                self.log_file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / self.log.name
                self._lease = stack.enter_context(Lease(self.path / ".lock", say, self._send_log))
                self.log_file.write_bytes(self.log.read_bytes() if self.log.is_file() else b"")
            else:
                stack.enter_context(file_lock(self.path / ".lock"))
            for partial in half_written(self.path):
                partial.unlink(missing_ok=True)
            if "id" not in _read_if_there(self.stamp):
                self.write_seconds(self.seconds)
            yield

    def _send_log(self) -> None:
        size = self.log_file.stat().st_size if self.log_file.is_file() else 0
        if size > self._log_sent:
            copy_file(self.log_file, self.log)
            self._log_sent = size

    @property
    def seconds(self) -> float:
        """The time that all commands have spent on this run. Format 1 may have it only in its results."""
        stamp = _read_if_there(self.stamp)
        return (stamp if "seconds" in stamp else self.read_facts()).get("seconds", 0.0)

    def write_seconds(self, seconds: float) -> None:
        """It is called after each epoch, so this is also where a command learns that it has lost its lock."""
        if self._lease:
            self._lease.check()
        write_json(self.stamp, {"format": FORMAT_VERSION, "id": self.id, "seconds": seconds})

    @cached_property
    def id(self) -> str:
        """A random name, which stays the same for as long as the run exists."""
        return _read_if_there(self.stamp).get("id") or uuid.uuid4().hex

    def write_split(self, split: Split) -> None:
        write_rows(self.splits, split.rows)

    def read_split(self) -> Split:
        return Split(_read_rows(self.splits))

    def read_learned(self) -> list[SplitRow]:
        """The training and validation rows, with those of any model that this one was adapted from."""
        inherited = _read_rows(self.inherited) if self.origin.is_file() else []
        return [row for row in self.read_split().rows if row.split != "test"] + inherited


def class_counts(facts: dict[str, Any]) -> dict[str, int]:
    """The training images of each class, or the validation images if they are more, as under adapt.light."""
    parts = (facts.get("counts", {}).get(part, {}) for part in ("train", "validation"))
    return max(parts, key=lambda counts: sum(counts.values()))


def write_rows(path: Path, rows: list[SplitRow]) -> None:
    write_csv(path, [field.name for field in fields(SplitRow)], map(astuple, rows))


def _read_rows(path: Path) -> list[SplitRow]:
    try:
        rows: list[dict[str, Any]] = read_csv(path)
        for row in rows:
            row["fold"] = int(row["fold"]) if row["fold"] else None
        return [SplitRow(**row) for row in rows]
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} is damaged or missing; restore it from a copy, or choose another --out."
        ) from None
