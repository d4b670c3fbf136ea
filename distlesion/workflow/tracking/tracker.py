"""The driver's side of tracking. It hands messages to sender.py, and waits for nothing until the end."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

import psutil

from distlesion.core.errors import UserError
from distlesion.core.files import cache_folder, copy_file
from distlesion.core.storage import StorageError, is_uri
from distlesion.runs.folder import RunFolder
from distlesion.settings.schema import Config
from distlesion.workflow.tracking.contents import numbers, shareable_settings, summary

SUMMARY = "summary"
STOP_SECONDS = 5  # after Ctrl-C or SIGTERM
# These would tie the sender to a W&B session that the calling program has open.
_NOT_INHERITED = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_LAUNCH")


class Tracker:
    """Does nothing unless `wandb.project` is set. Enter it once the RUN has its id."""

    def __init__(
        self, config: Config, run: RunFolder, say: Callable[[str], None], synthetic: bool = False
    ) -> None:
        if (project := config.wandb.project) and not re.fullmatch(r"[^/\\#?%:]{1,128}", project):
            raise UserError(
                f"wandb.project cannot be '{project}'; give up to 128 characters without / \\ # ? % or :, "
                "and name a team in wandb.entity."
            )
        self._config, self._run, self._say, self._synthetic = config, run, say, synthetic
        self._sender: subprocess.Popen[str] | None = None
        self._lines: SimpleQueue[str] = SimpleQueue()

    def __enter__(self) -> Self:
        wandb = self._config.wandb
        if not wandb.project:
            return self
        if wandb.patient_data:  # say so, as a recipe from somebody else may have set it
            self._say("wandb.patient_data is on: the report and predictions, with image ids, go to W&B.")
        self._id = self._run.id
        # A folder for each RUN, so that sending one RUN's records later sends no other's.
        folder = Path(os.environ.get("WANDB_DIR") or cache_folder("wandb")).expanduser().absolute() / self._id
        self._folder, self._unsent = folder, False
        self._remedy = f"send them with: wandb sync --include-online {shlex.quote(str(folder / 'wandb'))}"
        options = {
            "project": wandb.project,
            "entity": wandb.entity,
            "group": wandb.group or self._id,
            "timeout": wandb.timeout,
            "folder": str(folder),
            "remedy": self._remedy,
        }
        environment = {"WANDB_DATA_DIR": str(folder), "WANDB_CACHE_DIR": str(folder)}
        environment |= {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
        self._sender = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("sender.py"), json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=environment | {"WANDB_ERROR_REPORTING": "false"},
            start_new_session=True,  # Ctrl-C is for the driver, which then closes the runs in order
        )
        self._threads = [
            threading.Thread(target=job, args=[self._sender], daemon=True)
            for job in (self._write_messages, self._relay_remarks)
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not (sender := self._sender):
            return
        self._lines.put(json.dumps({"verb": "close", "failed": kind is not None}))
        self._lines.put("")
        self._sender = None
        # The slowest ending logs in, opens the summary run and closes it, and each may time out.
        patience = STOP_SECONDS if kind is KeyboardInterrupt else 4 * self._config.wandb.timeout + 30
        try:
            with suppress(subprocess.TimeoutExpired):
                sender.wait(patience)
        finally:
            if sender.poll() is None:
                for process in psutil.Process(sender.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                sender.kill()
        for thread in self._threads:
            thread.join(1)
        if sender.wait():
            self._remark(f"W&B may lack some records; {self._remedy}")
        if self._unsent and is_uri(self._run.path):
            self._keep_with_the_run()

    def epoch(self, name: str, config: Config, record: Mapping[str, Any]) -> None:
        """Sends one entry of a network's history. An epoch that W&B already has is passed over."""
        if self._sender:
            self._send("epoch", name, settings=shareable_settings(config), record=numbers(record))

    def end(self, name: str, failure: str | None = None) -> None:
        """The reason for a failure can name an image, so only the fact is sent."""
        if self._sender:
            self._send("end", name, failed=failure is not None)

    def results(self, metrics: Mapping[str, Any]) -> None:
        """Sends the figures of metrics.json. Call it once the RUN's other results are written."""
        if not self._sender:
            return
        self._synthetic |= bool(metrics.get("synthetic"))
        asked = (self._run.report, self._run.predictions) if self._config.wandb.patient_data else ()
        files = {path.name: path.read_bytes().decode() for path in asked if path.is_file()}
        self._send(
            "results", SUMMARY, settings=shareable_settings(self._config), files=files, **summary(metrics)
        )

    def _send(self, verb: str, name: str, **content: Any) -> None:
        run = {
            "id": hashlib.sha256(f"{self._id}/{name}".encode()).hexdigest()[:16],
            "name": name,
            "job_type": SUMMARY if verb == "results" else "train",
            "tags": ["synthetic"] if self._synthetic else [],
        }
        self._lines.put(json.dumps({"verb": verb, "run": run, **content}, default=float))

    def _write_messages(self, sender: subprocess.Popen[str]) -> None:
        assert sender.stdin
        with suppress(OSError), sender.stdin:
            for line in iter(self._lines.get, ""):
                print(line, file=sender.stdin, flush=True)

    def _relay_remarks(self, sender: subprocess.Popen[str]) -> None:
        assert sender.stdout
        with sender.stdout:
            for line in sender.stdout:
                self._remark(line.rstrip())

    def _remark(self, text: str) -> None:
        self._unsent |= text.endswith(self._remedy)
        self._say(text)

    def _keep_with_the_run(self) -> None:
        """A run in a bucket outlives its machine, whose disk may go with a pod."""
        kept = self._run.path / f".wandb/{uuid.uuid4().hex[:8]}.zip"
        try:
            with tempfile.TemporaryDirectory() as temporary:
                copy_file(Path(shutil.make_archive(f"{temporary}/records", "zip", self._folder)), kept)
        except (OSError, StorageError) as error:  # it must not hide how the command ended
            self._say(f"W&B's records could not be copied to the run: {error}")
        else:  # the records name their tables by absolute paths
            self._say(f"W&B's records are also in {kept}; on another machine, unpack it in {self._folder}.")
