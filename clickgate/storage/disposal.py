"""The ledger's list of files that may be deleted. A file that is merely unknown to it never is.

A file is listed in the transaction that stops naming it, or before it is written if a kill could orphan it.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from clickgate.storage import tables
from clickgate.storage.files import Files
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

UNFINISHED = "unfinished"
"""Why a partition is listed from before it is written until it is committed."""
_AT_ONCE = 50


@dataclass(frozen=True)
class Disposable:
    path: str
    """A file or a whole folder."""
    why: str


def schedule(
    connection: sa.Connection, paths: Iterable[str], why: str, *, not_before: datetime | None = None
) -> None:
    """List files for deletion. `not_before` leaves time for readers that may still use them."""
    listed = list(dict.fromkeys(paths))
    cancel(connection, listed)
    if listed:
        rows = [{"path": path, "why": why, "not_before": not_before} for path in listed]
        connection.execute(tables.disposable.insert(), rows)


def cancel(connection: sa.Connection, paths: Iterable[str]) -> None:
    table = tables.disposable
    if rows := [{"listed": path} for path in paths]:
        connection.execute(table.delete().where(table.c.path == sa.bindparam("listed")), rows)


def expect(ledger: Ledger, paths: Iterable[str], why: str) -> None:
    """List files that are about to be written. The transaction that names them calls `cancel`."""
    with ledger.transaction(routine=True) as connection:
        schedule(connection, paths, why)


def due(storage: Storage, why: str | None = None) -> list[Disposable]:
    table, partition, version = tables.disposable.c, tables.partitions.c, tables.versions.c
    query = sa.select(table.path, table.why).where(
        table.not_before.is_(None) | (table.not_before <= storage.now()),
        sa.true() if why is None else table.why == why,
        # A path that was listed may have come into use again since.
        ~sa.exists().where(partition.path == table.path, partition.merged_into.is_(None)),
        ~sa.exists().where(partition.merged_into == table.path),
        table.path.not_in(sa.select(version.folder).where(version.cleared.is_(None))),
    )
    with storage.ledger.read() as connection:
        return [Disposable(*row) for row in connection.execute(query.order_by(table.path))]


def delete_due(storage: Storage, why: str | None = None, *, only: Sequence[Disposable] | None = None) -> int:
    """Delete the listed files whose time has come, and return how many there were.

    The caller holds the lock of whoever writes such files.
    A file that cannot be deleted stays on the list. Its error is raised once the others are gone.
    """
    chosen = None if only is None else set(only)
    listed = [file for file in due(storage, why) if chosen is None or file in chosen]
    remaining, failures = iter(listed), dict[str, OSError]()
    while some := list(itertools.islice(remaining, _AT_ONCE)):
        for file in some:
            try:
                _delete(storage.files, file)
            except OSError as error:
                failures[file.path] = error
        with storage.ledger.transaction(routine=True) as connection:
            cancel(connection, (file.path for file in some if file.path not in failures))
    if failures:
        first = next(iter(failures.values()))
        raise OSError(
            f"{len(failures):,} of {len(listed):,} deletions failed, and `clickgate clean` will try them "
            f"again. The first: {first}"
        ) from first
    return len(listed)


def _delete(files: Files, file: Disposable) -> None:
    files.remove(file.path)
    for scratch in files.scratch_of(file.path) if file.why == UNFINISHED else ():
        files.remove(scratch)


def listed_paths(ledger: Ledger) -> set[str]:
    with ledger.read() as connection:
        return set(connection.scalars(sa.select(tables.disposable.c.path)))


def make_all_due(ledger: Ledger) -> None:
    """End every listed file's time of grace."""
    with ledger.transaction(routine=True) as connection:
        connection.execute(tables.disposable.update().values(not_before=None))
