"""Progress on standard error: live bars on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from rich import progress as bars
from rich.console import Console

from distlesion.core.errors import printable

PLAIN_SECONDS = 30  # without a terminal, the time between two lines of progress
_said: ContextVar[set[str] | None] = ContextVar("said", default=None)


@contextmanager
def saying_once(said: set[str]) -> Iterator[None]:
    """Inside this, a display passes over the lines in `said`, and adds the others to it."""
    token = _said.set(said)
    try:
        yield
    finally:
        _said.reset(token)


class Display:
    def __init__(self) -> None:
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = sys.stderr.isatty()
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=300,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._stage: tuple[str, bars.TaskID] | None = None
        self._said = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def say(self, text: str) -> None:
        self._said = time.monotonic()
        if (said := _said.get()) is not None:
            if text in said:
                return
            said.add(text)
        self._console.print(printable(text))

    def progress(self, stage: str, done: float, total: float) -> None:
        if not self._stage or self._stage[0] != stage:
            if self._stage:
                self._bars.remove_task(self._stage[1])
            self._stage = stage, self._bars.add_task(stage, total=total, completed=int(done))
            if not self._live:
                self.say(f"{stage} ...")
        self._bars.update(self._stage[1], completed=done, total=total, visible=done < total)
        if not self._live and done < total and time.monotonic() - self._said > PLAIN_SECONDS:
            self.say(f"{stage}: {done / total:.0%}")
