"""How far the stored partitions reach, in time and in number. The ledger's indexes answer each question."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from clickgate.storage import batches, tables
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.partitions import LOG

_PARTITION, _BATCH = tables.partitions.c, tables.batches.c
_MICROSECOND = timedelta(microseconds=1)


def has_any(ledger: Ledger, kinds: Collection[str]) -> bool:
    return bool(_ask(ledger, sa.select(sa.exists().where(_PARTITION.kind.in_(kinds)))))


def has_an_end_within(ledger: Ledger, kind: str, since: datetime, until: datetime) -> bool:
    """Whether the first or the last row of any partition lies between the two times."""
    ends = (_PARTITION.last_time.between(since, until), _PARTITION.first_time.between(since, until))
    return any(_ask(ledger, sa.select(sa.exists().where(_PARTITION.kind == kind, end))) for end in ends)


def oldest_time(ledger: Ledger, kind: str) -> datetime | None:
    return _ask(ledger, sa.select(sa.func.min(_PARTITION.first_time)).where(_PARTITION.kind == kind))


def newest_time(ledger: Ledger, kind: str, *, until: datetime | None = None) -> datetime | None:
    """The time of the newest row. With `until`, partitions that end later are left out."""
    is_past = sa.true() if until is None else _PARTITION.last_time <= until
    return _ask(ledger, sa.select(sa.func.max(_PARTITION.last_time)).where(_PARTITION.kind == kind, is_past))


def newest_time_in_batches(ledger: Ledger, kind: str) -> datetime | None:
    """The time of the newest row that was delivered, as opposed to logged by the service."""
    query = sa.select(_PARTITION.last_time).where(_PARTITION.kind == kind, _PARTITION.batch.is_not(None))
    return _ask(ledger, query.order_by(_PARTITION.last_time.desc()).limit(1))


def first_written(ledger: Ledger, kind: str) -> datetime | None:
    return _ask(ledger, sa.select(sa.func.min(_PARTITION.created)).where(_PARTITION.kind == kind))


def end_of_log_that_came_late(ledger: Ledger, delay: timedelta) -> datetime | None:
    """The time of the log's newest row, if that row was stored more than `delay` after it happened.

    Served traffic that was stored on time is left out of the comparison.
    """
    created, ended = (
        sa.type_coerce(time, sa.BigInteger) for time in (_PARTITION.created, _PARTITION.last_time)
    )
    came_late = created - ended > sa.literal(delay // _MICROSECOND, sa.BigInteger)
    served = sa.exists().where(_BATCH.id == _PARTITION.batch, _BATCH.source == batches.SERVED)
    query = sa.select(_PARTITION.last_time, came_late).where(_PARTITION.kind == LOG, came_late | ~served)
    with ledger.read() as connection:
        newest = connection.execute(query.order_by(_PARTITION.last_time.desc()).limit(1)).first()
    return newest.last_time if newest and newest[1] else None


def last_number(ledger: Ledger) -> int:
    """The number of the partition that was committed last, or 0."""
    return _ask(ledger, sa.select(sa.func.max(_PARTITION.number))) or 0


def last_merged_file(ledger: Ledger, kind: str) -> str | None:
    query = sa.select(_PARTITION.merged_into).where(
        _PARTITION.kind == kind, _PARTITION.merged_into.is_not(None)
    )
    return _ask(ledger, query.order_by(_PARTITION.number.desc()).limit(1))


def last_removal(transaction: Transaction) -> int:
    """The number of the latest removal of a partition, or 0."""
    return transaction.scalar(sa.select(sa.func.max(tables.removed_partitions.c.number))) or 0


def last_number_by_day(ledger: Ledger, kind: str, *, after: int) -> dict[int, int]:
    """The number of each day's last partition, of those above `after`. Days are counted from 1970."""
    day = sa.type_coerce(_PARTITION.created, sa.BigInteger) // (timedelta(days=1) // _MICROSECOND)
    query = sa.select(day.label("day"), sa.func.max(_PARTITION.number))
    with ledger.read() as connection:
        query = query.where(_PARTITION.kind == kind, _PARTITION.number > after).group_by("day")
        return dict(connection.execute(query).all())


def first_number_by_batch(ledger: Ledger, kinds: Collection[str]) -> dict[str, int]:
    query = sa.select(_PARTITION.batch, sa.func.min(_PARTITION.number)).where(_PARTITION.kind.in_(kinds))
    with ledger.read() as connection:
        return dict(connection.execute(query.group_by(_PARTITION.batch)).all())


def first_and_last_from_files(ledger: Ledger, kind: str) -> list[str]:
    """The paths of the first and the last partition that came from a delivered file, or an empty list."""
    delivered = sa.select(_PARTITION.path).where(
        _PARTITION.kind == kind, _PARTITION.batch == _BATCH.id, _BATCH.place.is_not(None)
    )
    ends = (_PARTITION.number, _PARTITION.number.desc())
    return [path for end in ends if (path := _ask(ledger, delivered.order_by(end).limit(1)))]


def _ask(ledger: Ledger, query: sa.Select[Any]) -> Any:
    with ledger.read() as connection:
        return connection.scalar(query)
