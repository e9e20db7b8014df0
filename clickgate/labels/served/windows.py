"""Closes windows of served traffic: once its click wait has passed, a window's impressions go to the join.

Storing a window twice changes nothing. So the cursor moves last, in the transaction of monitoring's report.
"""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta

import polars as pl
from pydantic import ConfigDict

from clickgate.config import Config
from clickgate.config.schema import ID, SCORE, TIME
from clickgate.config.values import Frozen
from clickgate.ingestion.stored import unread
from clickgate.ingestion.stored.as_served import served_fields
from clickgate.ingestion.stored.two_streams import LOGGED
from clickgate.ingestion.storing import store_rows
from clickgate.ingestion.values.cells import column
from clickgate.ingestion.values.chunks import folded
from clickgate.labels.gaps import EPOCH
from clickgate.labels.scope import Span
from clickgate.labels.served import traffic
from clickgate.labels.served.traffic import PRESUMED, ROUTE, SERVED, Traffic, window_start
from clickgate.objectives import objectives_of
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.stores import Storage

_RECORD = "feedback-cursor"
_PARTITION = pl.col(traffic.PLACE) // traffic.PLACES
_COMMIT_GRACE = timedelta(seconds=2)
"""A partition is stamped a moment before it is committed."""


class Cursor(Frozen):
    """The end of the last window that has been closed."""

    model_config = ConfigDict(extra="ignore")
    format: int = 2
    closed_through: datetime = EPOCH


def cursor(ledger: Ledger) -> Cursor:
    return ledger.record(_RECORD, Cursor) or Cursor()


def advance(connection: Transaction, end: datetime) -> None:
    records.put(connection, _RECORD, Cursor(closed_through=end))


def batch_of(end: datetime) -> str:
    return f"served-{end:%Y%m%dT%H%M%S}"


def due(storage: Storage, config: Config, start: datetime, now: datetime) -> Iterator[Span]:
    """The windows from `start` on whose wait has passed. Consecutive ones without traffic count as one."""
    window = config.monitoring.window
    grace = _COMMIT_GRACE if config.clock == "wall" else timedelta(0)
    latest_end = window_start(now - config.clicks.wait - grace, window)
    while start < latest_end:
        first = traffic.first_served(storage, config, start)
        busy_from = latest_end if first is None else min(window_start(first, window), latest_end)
        if busy_from > start > EPOCH:
            yield start, busy_from
        if busy_from < latest_end:
            yield max(busy_from, start), busy_from + window
        start = busy_from + window


def store(
    storage: Storage, config: Config, start: datetime, end: datetime, only: pl.Series | None = None
) -> None:
    """Store a window's impressions, or `only` those ids. The caller holds `traffic_lock`."""
    if objectives_of(config.log_schema).main.task.predicts_clicks:
        served = traffic.read(storage, config, start, end)
        with closing(served.database):
            if served.impressions:
                wanted = pl.lit(True) if only is None else pl.col(ID).is_in(only.implode())
                frames = (rows.filter(wanted) for rows in _impressions(served))
                store_rows(storage, config, frames, batch_of(end))


def _impressions(served: Traffic) -> Iterator[pl.DataFrame]:
    """The window's impressions with their features. The columns of `Config.columns_to_log` are text."""
    config, schema = served.config, served.config.log_schema
    fields = [*dict.fromkeys((*schema.log_fields, *served_fields(schema)))]
    taken = {folded(name) for name in (*dict(fields), *config.objective_names)}
    kept = [*{folded(n): n for n in config.columns_to_log if folded(n) not in taken}.values()]
    frames = served.database.frames(
        "SELECT _id, _time, _served, _logged, _route, _score, _place FROM served"
        " WHERE _role != 'shadow' ORDER BY _place"
    )
    # One partition at a time, since nothing but a partition's size bounds that of its rows.
    for _, keys in (one for frame in frames for one in frame.group_by(_PARTITION, maintain_order=True)):
        rows = served.with_features(keys, schema, fields)
        yield rows.select(
            ID,
            pl.min_horizontal(TIME, SERVED),
            SCORE,
            LOGGED,
            ROUTE,
            ((pl.col(ROUTE) == "predict") & (config.clicks.shown == "predicted")).alias(PRESUMED),
            *(column(field.name) for field in fields),
            *unread.unpacked(rows[unread.UNREAD], kept),
        )
