"""Tells monitoring what became of served impressions: the counts of a window, and each row's label."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME
from clickgate.config.values import Frozen
from clickgate.labels import gaps, matching, scope, state
from clickgate.labels.served import traffic, windows
from clickgate.labels.served.traffic import Traffic
from clickgate.labels.state import Gap, Part
from clickgate.storage import extents, partitions
from clickgate.storage.partitions import FEEDBACK
from clickgate.storage.stores import Storage

_SLOT = f"epoch_ms(least(_time, _served)) // {gaps.SLOT // timedelta(milliseconds=1)}"


class WindowCounts(Frozen):
    served: int = 0
    shown: int = 0
    clicks: int = 0
    late_clicks: int = 0
    orphaned_clicks: int = 0
    withheld: int = 0
    """Shown impressions that wait, in a gap or beside one. `shown` and `clicks` leave them out."""
    fault: Gap | Literal["no feedback"] | None = None


class Outcomes:
    """What the join has made of the windows that end at `ends`. It reads only the ledger."""

    def __init__(self, storage: Storage, config: Config, ends: Collection[datetime]) -> None:
        self._config, own = config, scope.of_service(storage, config)
        first = windows.batch_of(min(ends, default=storage.now()))
        stored = partitions.from_batch_on(storage.ledger, own.kind, first)
        known, self._parts = state.parts(own, (p.path for p in stored)), defaultdict[str, list[Part]](list)
        for partition in (p for p in stored if p.path in known):
            self._parts[str(partition.batch)].append(known[partition.path])
        self._first_feedback = extents.first_written(storage.ledger, FEEDBACK)

    def held(self, end: datetime) -> set[int]:
        return {slot for part in self._parts[windows.batch_of(end)] for slot in part.held}

    def counted(self, end: datetime, before: WindowCounts) -> WindowCounts:
        """`before` with today's counts of what was shown and clicked, unless the window is not stored."""
        if not (parts := self._parts[windows.batch_of(end)]):
            return before
        settled = [slot for part in parts for slot in part.slots if slot[0] not in part.held]
        every, shown = sum(part.counts.impressions for part in parts), sum(rows for _, rows, _ in settled)
        was_heard = self._first_feedback and self._first_feedback <= end + self._config.clicks.wait
        is_silent = was_heard and not every and before.served >= self._config.monitoring.min_rows
        return WindowCounts(
            served=before.served,
            shown=shown,
            clicks=sum(clicks for _, _, clicks in settled),
            late_clicks=sum(part.counts.late for part in parts),
            orphaned_clicks=before.orphaned_clicks,
            withheld=every - shown,
            fault="no feedback" if is_silent else next((part.gap for part in parts if part.gap), None),
        )


def label(served: Traffic, held: Collection[int] | None = None) -> None:
    """Make the table `shown`: the keys of the shown rows with their `_label`, but for the `held` slots.

    Without `held`, gaps are looked for in these rows alone.
    """
    own, database = scope.of_service(served.storage, served.config), served.database
    real = "SELECT * REPLACE (least(_time, _served) AS _time) FROM served WHERE _role != 'shadow'"
    matching.match(own, database, real)
    database.run(
        f"""
        CREATE TABLE shown AS SELECT served.*, (in_time IS TRUE)::FLOAT AS _label, _position, {_SLOT} AS slot
        FROM served LEFT JOIN found USING (_place)
        WHERE events IS NOT NULL OR (_role != 'shadow' AND _route = 'predict' AND $presumed)
        """,
        presumed=served.config.clicks.shown == "predicted",
    )
    if held is None:
        slots = database.frame("SELECT slot, count(*), sum(_label)::BIGINT FROM shown GROUP BY slot").rows()
        score = database.frame("SELECT avg(_score) FROM shown").item()
        held = gaps.held_slots(slots, own.event.wait, state.load(own).totals, score)
    database.run("DELETE FROM shown WHERE slot IN (SELECT unnest($held::BIGINT[]))", held=list(held))


def count_orphans(storage: Storage, start: datetime, end: datetime) -> int:
    """How many of the ids that were clicked in [start, end) were neither served nor stored about then."""

    def ids(found: Sequence[partitions.Partition], wanted: pl.Expr) -> pl.Series:
        rows = (partitions.scan(storage, p).filter(wanted).select(ID).collect() for p in found)
        return pl.concat([pl.DataFrame(schema={ID: pl.String}), *rows])[ID].unique()

    is_click = pl.col(partitions.CLICKED) & pl.col(TIME).is_between(start, end, closed="left")
    left = ids(partitions.stored(storage.ledger, FEEDBACK, since=start, until=end), is_click)
    since, until = start - traffic.FURTHEST_AHEAD, end + traffic.FURTHEST_AHEAD
    kinds = (partitions.IMPRESSIONS, partitions.LOG)
    stored = [p for kind in kinds for p in partitions.stored(storage.ledger, kind, since=since, until=until)]
    for partition in reversed([*stored, *traffic.logged(storage.ledger, since, until)]):
        if len(left):
            left = left.filter(~left.is_in(ids([partition], pl.col(ID).is_in(left.implode())).implode()))
    return len(left)
