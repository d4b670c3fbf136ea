"""The threads, cache and progress display that the stages of a search share."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import joblib
from threadpoolctl import threadpool_limits

from distlesion.core.errors import UserError
from distlesion.core.files import cache_folder
from distlesion.data.images import DECODER_VERSION

CACHE_VERSION = 2  # raise it whenever a fingerprint, an embedding or the score of a pair would change
THREADS = min(8, joblib.cpu_count())

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Workspace:
    """Cache keys are made from content, never from paths or times, so an entry cannot go stale."""

    pool: ThreadPoolExecutor
    database: sqlite3.Connection
    progress: Progress

    def chunks[T](self, stage: str, items: Sequence[T], size: int = 256) -> Iterator[Sequence[T]]:
        """Yield `items` a few at a time, which limits memory and the work that an interruption loses."""
        for start in range(0, len(items), size):
            self.progress(stage, start, len(items))
            yield items[start : start + size]
        if items:
            self.progress(stage, len(items), len(items))

    def recall(self, kind: str, keys: Iterable[str]) -> dict[str, bytes]:
        query = "SELECT value FROM cache WHERE kind = ? AND key = ?"
        return {key: value for key in keys for (value,) in self.database.execute(query, (kind, key))}

    def remember(self, kind: str, values: dict[str, bytes]) -> None:
        with self.database:
            rows = [(kind, key, value) for key, value in values.items()]
            self.database.executemany("INSERT OR REPLACE INTO cache VALUES (?, ?, ?)", rows)


@contextmanager
def workspace(progress: Progress | None = None) -> Iterator[Workspace]:
    path = cache_folder("audit") / f"v{CACHE_VERSION}.{DECODER_VERSION}.sqlite"
    try:
        with (
            closing(sqlite3.connect(path, timeout=120)) as database,
            threadpool_limits(1, "blas"),  # the pool already fills the cores
            ThreadPoolExecutor(THREADS) as pool,
        ):
            database.execute("CREATE TABLE IF NOT EXISTS cache (kind, key, value, PRIMARY KEY (kind, key))")
            yield Workspace(pool, database, progress or (lambda *_: None))
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"The audit's cache {path} cannot be used ({error}); delete it, "
            "or set DISTLESION_CACHE to a folder on a local disk with free space."
        ) from error
