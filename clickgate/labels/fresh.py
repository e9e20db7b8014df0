"""Labels the newest impressions, before their window has closed or their batch has been joined.

It stores nothing. The log gets the same rows later, from the join, which also mends what late clicks change.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT, Field, Schema
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.stored import topics, unread
from clickgate.ingestion.stored.as_served import served_features
from clickgate.ingestion.stored.two_streams import LOGGED, UNTIMED
from clickgate.ingestion.stored.unread import UNREAD
from clickgate.ingestion.values.cells import TIME_TYPE, conform
from clickgate.ingestion.values.times import EARLIEST
from clickgate.labels import matching, scope, state
from clickgate.labels.database import Database
from clickgate.labels.join import end_of_clicks
from clickgate.labels.positions import POSITION, placed
from clickgate.labels.served.traffic import PLACE, ROLE, ROUTE
from clickgate.storage import partitions
from clickgate.storage.merging import traffic_unmerged
from clickgate.storage.partitions import CLICKED, FEEDBACK, IMPRESSIONS, LOG, PREDICTIONS
from clickgate.storage.stores import Storage

_GRACE = timedelta(seconds=5)
"""The service takes a moment to store a prediction or its feedback."""
_EVENT_LEAD = timedelta(minutes=5)
"""How long before its impression an event is looked for, since clocks differ."""
_IS_SHOWN, _FOLDER = "_is_shown", "fresh"
_KINDS = (LOG, PREDICTIONS, IMPRESSIONS)
"""Of an impression that is in several, the first is taken."""


@dataclass(frozen=True)
class Unstored:
    """What has been read from Kafka and is not stored yet. Take it before reading the ledger."""

    rows: Mapping[str, Sequence[pl.DataFrame]] = field(default_factory=dict)
    """By their kind of partition."""
    events: topics.Position | None = None
    lacks_impressions: bool = False
    """True while Kafka has impressions that could not be read yet."""


@dataclass(frozen=True)
class FreshTraffic:
    """Reads impressions wherever they are by now: in the log, with the service, in a batch, or in Kafka."""

    storage: Storage
    config: Config
    schema: Schema
    unstored: Unstored = field(default_factory=Unstored)

    def labelled(self, after: datetime, until: datetime | None, fields: Sequence[Field]) -> pl.DataFrame:
        """The rows in (after, until] whose labels are final, in order of time."""
        limits, wait, parts = self._final_through(), self.config.clicks.wait, []
        until = until or self.storage.now()
        for kind, limit in limits.items():
            if limit and (rows := self._impressions(kind, after, min(limit, until), fields)).height:
                if kind != LOG:
                    events = self._events(after - _EVENT_LEAD, None if kind == PREDICTIONS else until + wait)
                    rows = self._with_labels(kind, rows, events)
                parts.append(rows.drop(_IS_SHOWN))
        if not parts or self.unstored.lacks_impressions:
            return pl.DataFrame()
        rows = pl.concat(parts, how="diagonal").unique(ID, keep="first", maintain_order=True)
        for first, last in self._kafka.lacking if self._kafka else ():
            rows = rows.filter(~pl.col(TIME).is_between(first - wait, last))
        return erasures.erased(self.storage.ledger).without(rows).sort(TIME, ID)

    def clicked(self, since: datetime, fields: Sequence[Field], known: pl.Series) -> pl.DataFrame:
        """The impressions, but for the `known` ids, that have been clicked in time since then."""
        is_new, now = ~pl.col(ID).is_in(known.implode()), self.storage.now()
        events = self._events(since, None).filter("happened", is_new)
        parts = [self._impressions(LOG, since, now, fields, is_new & (pl.col(LABEL) > 0))]
        for kind in (PREDICTIONS, IMPRESSIONS) if events.height else ():
            named = pl.col(ID).is_in(events[ID].implode())
            if (rows := self._impressions(kind, since - self.config.clicks.wait, now, fields, named)).height:
                parts.append(self._with_labels(kind, rows, events).filter(pl.col(LABEL) > 0))
        if not (parts := [rows.select(ID, TIME, *dict(fields)) for rows in parts if rows.height]):
            return pl.DataFrame()
        rows = pl.concat(parts).unique(ID, keep="first", maintain_order=True)
        return erasures.erased(self.storage.ledger).without(rows)

    @property
    def _kafka(self) -> topics.Position | None:
        return self.unstored.events or topics.of_events(self.storage.ledger, self.config)

    def _final_through(self) -> dict[str, datetime | None]:
        """For each kind of impressions, the time of the newest one whose label can no longer change."""
        storage, config, kafka = self.storage, self.config, self._kafka
        now, files = storage.now(), scope.of_files(storage, config)
        if not (config.task == self.schema.task == "binary"):
            return {LOG: now}
        joined, unstored = state.load(files), self.unstored.rows.get(FEEDBACK, ())
        heard = [
            joined.heard,
            *(rows.select(pl.max(TIME)).item() for rows in unstored if TIME in rows.columns),
        ]
        of_files = end_of_clicks(files, joined, max(filter(None, heard), default=None), kafka)
        of_service = now if storage.has_simulated_clock else now - _GRACE
        if kafka:
            of_service = min(of_service, kafka.complete_through or EARLIEST)
        wait = config.clicks.wait
        return {LOG: now, PREDICTIONS: of_service - wait, IMPRESSIONS: of_files and min(of_files, now) - wait}

    def time_of_row(self, after: datetime, rows: int) -> datetime | None:
        """A time by which about so many rows have followed `after`, or None if they are fewer."""
        times = []
        for kind in _KINDS:
            count = 0
            for one in sorted(
                partitions.stored(self.storage.ledger, kind, since=after), key=lambda p: p.last_time
            ):
                if (count := count + one.rows * (one.first_time > after)) >= rows:
                    times.append(one.last_time)
                    break
        return min(times, default=None)

    def _impressions(
        self, kind: str, after: datetime, until: datetime, fields: Sequence[Field], *wanted: pl.Expr
    ) -> pl.DataFrame:
        within = pl.col(TIME).is_between(after, until, closed="right")
        with traffic_unmerged(self.storage) if kind == PREDICTIONS else nullcontext():
            stored = partitions.stored(self.storage.ledger, kind, since=after, until=until)
            scans = [
                *(partitions.scan(self.storage, p) for p in stored),
                *(r.lazy() for r in self.unstored.rows.get(kind, ())),
            ]
            parts = [self._conformed(kind, rows.filter(within, *wanted), fields) for rows in scans]
            return pl.concat(parts, how="diagonal").collect() if parts else pl.DataFrame()

    def _conformed(self, kind: str, rows: pl.LazyFrame, fields: Sequence[Field]) -> pl.LazyFrame:
        found, is_shown = rows.collect_schema(), pl.lit(True)
        if kind == PREDICTIONS:
            rows = rows.filter(pl.col(ROLE) != "shadow")
            is_shown = (pl.col(ROUTE) == "predict") & (self.config.clicks.shown == "predicted")
            if UNREAD in found and (absent := [name for name, _ in fields if name not in found]):
                read = rows.collect()
                rows = read.with_columns(unread.unpacked(read[UNREAD], absent)).lazy()
                rows = rows.with_columns(
                    conform(rows.collect_schema(), [f for f in fields if f.name in absent], self.schema)
                )
        return rows.select(
            ID,
            TIME,
            *([LABEL] if kind == LOG else []),
            (pl.col(WEIGHT) if WEIGHT in found else pl.lit(1)).cast(pl.Float32).alias(WEIGHT),
            *conform(rows.collect_schema(), fields, self.schema, stored=True),
            *served_features(found, self.schema),
            is_shown.alias(_IS_SHOWN),
        )

    def _events(self, since: datetime, until: datetime | None) -> pl.DataFrame:
        """The events of the span, those that only say "shown" included."""
        own = scope.of_service(self.storage, self.config)

        def frames() -> Iterator[pl.LazyFrame]:
            yield pl.LazyFrame(schema=matching.EVENTS)
            for partition in partitions.stored(self.storage.ledger, FEEDBACK, since=since, until=until):
                yield matching.events_in(own, partition).select(matching.EVENTS.names())
            for rows in self.unstored.rows.get(FEEDBACK, ()):
                if TIME in rows.columns:
                    flags = {UNTIMED: pl.lit(False), "happened": pl.col(CLICKED), "by_service": pl.lit(False)}
                    flags[POSITION] = pl.lit(None, pl.String)
                    yield rows.lazy().select(ID, TIME, **flags).select(matching.EVENTS.names())

        within = (pl.col(TIME) >= since) & (pl.col(TIME) <= pl.lit(until, TIME_TYPE) if until else True)
        with traffic_unmerged(self.storage):
            return pl.concat(rows.filter(within) for rows in frames()).collect()

    def _with_labels(self, kind: str, rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
        """Those of `rows` that were shown, with their labels."""
        is_served = kind == PREDICTIONS
        own = (scope.of_service if is_served else scope.of_files)(self.storage, self.config)
        rows = rows.with_columns(pl.int_range(pl.len()).alias(PLACE))
        keys = rows.select(PLACE, ID, TIME, pl.col(TIME).alias(LOGGED))
        with closing(Database(self.storage, _FOLDER)) as database:
            database.create("impressions", keys.schema, [keys])
            matching.match_with(own, database, "FROM impressions", [events.join(keys, on=ID, how="semi")])
            found = database.frame("SELECT _place, in_time, _position FROM found")
        rate = 1.0 if is_served else self.config.clicks.negative_rate
        in_time = pl.col("in_time").fill_null(False)
        return (
            rows.join(found, on=PLACE, how="left", maintain_order="left")
            .filter(pl.col(_IS_SHOWN) | pl.col("in_time").is_not_null())
            .with_columns(
                in_time.cast(pl.Float32).alias(LABEL),
                pl.when(in_time).then(WEIGHT).otherwise(pl.col(WEIGHT) / rate).cast(pl.Float32).alias(WEIGHT),
            )
            .drop(PLACE, "in_time", *[POSITION] * (not is_served))
            .pipe(placed, self.schema)
        )
