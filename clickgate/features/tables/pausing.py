"""Decides whether the clock of a table of counts stands still.

The counts of last year's log have all expired by today's clock. So a row without a time is joined as of the
end of such a log, until a recent log is delivered or served traffic has filled a window with new counts.
"""

from datetime import datetime

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import Schema
from clickgate.features import counts
from clickgate.features.tables import pieces
from clickgate.features.tables.contents import Contents
from clickgate.features.tables.pieces import TICK, Span
from clickgate.features.views import STAMP, View
from clickgate.logs import batches, partitions
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace


def paused_at(workspace: Workspace, schema: Schema, view: View, contents: Contents) -> datetime | None:
    """The stamp at which it stands; none if it follows the workspace's clock."""
    files, settings = workspace.files, counts.settings(view)
    if schema.columns.time is None:
        return contents.rows[-1].last if contents.rows else None
    end = _end_of_old_log(workspace, view)
    stamp = pieces.last_stamp(files, contents.rows, counts.stamp_of(view, end)) if end else None
    if stamp is None:
        return None
    resumed = pieces.first_stamp(files, contents.rows, stamp)
    if resumed and resumed < stamp + settings.window:
        return None  # The old counts were still good when traffic began.
    steps = 0
    for rows in pieces.each(files, contents.rows, Span(first=stamp + TICK)):
        steps += rows.select(pl.col(STAMP).n_unique()).collect().item()
        if steps * settings.step >= settings.window:
            return None
    return stamp


def _end_of_old_log(workspace: Workspace, view: View) -> datetime | None:
    """The log's last time, live traffic aside, if that was more than a window before it arrived."""
    stored, batch = tables.partitions.c, tables.batches.c
    age = sa.type_coerce(stored.created, sa.BigInteger) - sa.type_coerce(stored.last_time, sa.BigInteger)
    arrived_old = age > sa.literal(counts.settings(view).window // TICK, sa.BigInteger)
    served = sa.exists().where(batch.id == stored.batch, batch.source == batches.SERVED)
    query = sa.select(stored.last_time, arrived_old).where(
        stored.kind == partitions.LOG, arrived_old | ~served
    )
    with workspace.ledger.read() as connection:
        newest = connection.execute(query.order_by(stored.last_time.desc()).limit(1)).first()
    return newest.last_time if newest and newest[1] else None
