"""Gives the join a throwaway DuckDB database. What does not fit in `MEMORY` goes to disk."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import duckdb
import polars as pl

from clickgate.storage.stores import Storage

MEMORY = "256MB"
FRAME_ROWS = 100_000
"""About as many rows pass to or from the database at a time."""
_THREADS = 2
"""Threads are few, because each needs a share of `MEMORY` that cannot go to disk."""


def clear_spilled(storage: Storage, folder: str) -> None:
    """Delete what a killed process left on disk. The caller holds the lock of whoever uses `folder`."""
    shutil.rmtree(storage.state(folder))


class Database:
    def __init__(self, storage: Storage, folder: str) -> None:
        spill = storage.state(folder) / uuid.uuid4().hex
        self._connection = duckdb.connect(
            config={"memory_limit": MEMORY, "threads": _THREADS, "temp_directory": str(spill)}
        )
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def run(self, sql: str, **values: Any) -> None:
        self._connection.execute(sql, values)

    def run_on(self, frames: Iterable[pl.DataFrame], sql: str) -> None:
        """Run `sql` for each of `frames`, which it knows as the table `frame`. Small ones are combined."""
        for frame in combined(frames, FRAME_ROWS):
            self._connection.register("frame", frame.to_arrow()).execute(sql).unregister("frame")

    def create(self, table: str, types: pl.Schema, frames: Iterable[pl.DataFrame]) -> None:
        self.run_on([pl.DataFrame(schema=types)], f"CREATE TABLE {table} AS FROM frame")
        self.run_on(frames, f"INSERT INTO {table} BY NAME FROM frame")

    def frame(self, sql: str, **values: Any) -> pl.DataFrame:
        return pl.DataFrame(self._connection.sql(sql, params=values).to_arrow_table())

    def frames(self, sql: str) -> Iterator[pl.DataFrame]:
        """A query's result in frames. Run nothing else until the last frame has been taken."""
        return map(pl.DataFrame, self._connection.sql(sql).to_arrow_reader(FRAME_ROWS))

    def close(self) -> None:
        self._connection.close()


def combined(frames: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """The same rows in the same order, in frames of at least `rows` but for the last."""
    pending, count = [], 0
    for frame in frames:
        pending.append(frame)
        count += frame.height
        if count >= rows:
            yield pl.concat(pending, rechunk=True)
            pending, count = [], 0
    if pending:
        yield pl.concat(pending, rechunk=True)
