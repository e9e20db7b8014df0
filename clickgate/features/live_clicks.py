"""Clicks that enter `recent` when they arrive, before their impression has its row in the log.

Each is stored with the moment from which the service had it as its time. So the offline join gives a row
just the clicks that could have been served to it. The log's own row of that click is then passed over.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.schema import ID, TIME, Field, Schema
from clickgate.features.published import published
from clickgate.features.views import View
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.labels.fresh import FreshTraffic
from clickgate.storage import partitions
from clickgate.storage.merging import traffic_unmerged
from clickgate.storage.partitions import LIVE_CLICKS
from clickgate.storage.stores import Storage

SHOWN = "_shown"
"""The column that holds the impression's time."""
_LATEST = timedelta(minutes=20)
"""A click that is delivered later than this waits for the log."""
_SECOND = timedelta(seconds=1)


def are_read_by(view: View) -> bool:
    return view.recent is not None and view.objective is None


def fields_for(in_use: Iterable[tuple[View, Schema]]) -> list[Field]:
    """The columns of the log from which those views make their keys and items."""
    sources = ((schema, schema.sources(view.reads)) for view, schema in in_use if are_read_by(view))
    return [*{f.name: f for schema, names in sources for f in schema.log_fields if f.name in names}.values()]


def record(traffic: FreshTraffic, fields: list[Field]) -> datetime | None:
    """Store the clicks that are new. Returns the time from which they hold, or None if there are none."""
    storage = traffic.storage
    since = storage.now() - _LATEST
    known = between(storage, since - traffic.config.clicks.wait, storage.now() + _LATEST)
    rows = traffic.clicked(
        since, fields, pl.concat([pl.Series(ID, [], pl.String), *(one[ID] for one in known)])
    )
    stamp = storage.now().replace(microsecond=0) + _SECOND  # The online store keeps whole seconds.
    if rows.is_empty() or (rows := rows.filter(pl.col(TIME) < stamp)).is_empty():
        return None
    stamped = rows.with_columns(pl.col(TIME).alias(SHOWN), pl.lit(stamp, TIME_TYPE).alias(TIME))
    partitions.append(storage, LIVE_CLICKS, stamped)
    return stamp


def are_unpublished(storage: Storage) -> bool:
    """Whether the newest live clicks are in no table yet, as after an outage of the online store."""
    last, tables = partitions.last(storage.ledger, LIVE_CLICKS), published(storage.ledger).tables.values()
    return bool(last and all(table.last_partition < last.number for table in tables))


def between(storage: Storage, since: datetime, until: datetime) -> list[pl.DataFrame]:
    """The live clicks with these stamps, a partition at a time, since their columns may differ."""
    if not partitions.stored(storage.ledger, LIVE_CLICKS, since=since, until=until):
        return []
    with traffic_unmerged(storage):
        stored = partitions.stored(storage.ledger, LIVE_CLICKS, since=since, until=until)
        within = pl.col(TIME).is_between(since, until)
        return pl.collect_all(partitions.scan(storage, one).filter(within) for one in stored)
