"""Decides a label: which events belong to an impression, and whether one came in time."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import polars as pl

from clickgate.config.schema import ID, TIME
from clickgate.ingestion.stored.two_streams import UNTIMED
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.labels.database import Database
from clickgate.labels.positions import POSITION
from clickgate.labels.scope import Scope, Span, widened
from clickgate.storage import partitions

_HOUR, _MICROSECOND = timedelta(hours=1), timedelta(microseconds=1)
_DELAY = "epoch_us(events._time) - epoch_us(own._time)"
_FLAGS = dict.fromkeys(("happened", UNTIMED, "by_service"), pl.Boolean())
EVENTS = pl.Schema({ID: pl.String(), TIME: TIME_TYPE, **_FLAGS, POSITION: pl.String()})


def match(scope: Scope, database: Database, impressions: str) -> None:
    """Make the table `found`, with a row for each impression that some event names.

    `impressions` is a query for `_place`, which identifies a row, `_id`, `_time` and `_logged`. An event
    without a time of its own is in time whenever it arrived, so that a delay cannot change a label.
    """
    hours = database.frame(
        f"SELECT DISTINCT date_trunc('hour', unnest([_time, _logged])) FROM ({impressions})"
    ).to_series()
    spans = widened(((hour - scope.lead, hour + _HOUR + scope.reach) for hour in hours), timedelta(0))
    match_with(scope, database, impressions, _events(scope, spans))


def match_with(scope: Scope, database: Database, impressions: str, events: Iterable[pl.DataFrame]) -> None:
    """As `match`, with these events alone. They have the columns of `EVENTS`."""
    database.create("events", EVENTS, events)
    database.run(
        f"""
        CREATE OR REPLACE TABLE found AS
        SELECT _place, bool_or(NOT happened) AS reported, count(*) FILTER (happened) AS events,
            bool_or(happened AND (untimed OR {_DELAY} <= $wait)) AS in_time,
            count(*) FILTER (happened AND by_service) AS by_service,
            max(events._time) FILTER (by_service) AS heard, arg_max(_position, events._time) AS _position
        FROM ({impressions}) own JOIN events USING (_id)
        WHERE {_DELAY} BETWEEN -$lead AND $reach
            OR epoch_us(events._time) - epoch_us(_logged) BETWEEN -$lead AND $reach
        GROUP BY _place ORDER BY _place
        """,
        wait=scope.event.wait // _MICROSECOND,
        lead=scope.lead // _MICROSECOND,
        reach=scope.reach // _MICROSECOND,
    )
    database.run("DROP TABLE events")


def events_in(scope: Scope, partition: partitions.Partition) -> pl.LazyFrame:
    """A partition's events. Those that only say "shown" are kept for served impressions alone."""
    rows = partitions.scan(scope.storage, partition)
    found = rows.collect_schema()
    untimed = pl.col(UNTIMED) if UNTIMED in found else pl.lit(False).alias(UNTIMED)
    position = pl.col(POSITION) if POSITION in found else pl.lit(None, pl.String).alias(POSITION)
    rows = rows.select(
        ID, TIME, untimed, position, happened=scope.event.name, by_service=partition.batch is None
    )
    return rows if scope.is_served else rows.filter("happened")


def _events(scope: Scope, spans: list[Span]) -> Iterator[pl.DataFrame]:
    for since, until in spans:
        for partition in partitions.stored(
            scope.storage.ledger, partitions.FEEDBACK, since=since, until=until
        ):
            rows = events_in(scope, partition).filter(pl.col(TIME).is_between(since, until))
            yield rows.collect()[EVENTS.names()].cast(EVENTS)
