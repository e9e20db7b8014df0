"""Decides whether the clock of a table of counts stands still.

The counts of last year's log have all expired by today's clock. So a row without a time is joined as of the
end of such a log, until a recent log is delivered or served traffic has filled a window with new counts.
"""

from datetime import datetime

import polars as pl

from clickgate.config.schema import Schema
from clickgate.config.values import MICROSECOND
from clickgate.features import counts, live_clicks
from clickgate.features.tables import pieces
from clickgate.features.tables.contents import TableContents
from clickgate.features.tables.pieces import Span
from clickgate.features.views import STAMP, View
from clickgate.storage import extents
from clickgate.storage.partitions import LIVE_CLICKS
from clickgate.storage.stores import Storage


def paused_at(storage: Storage, schema: Schema, view: View, contents: TableContents) -> datetime | None:
    """Return the stamp at which the table's clock stands, or None if it follows the workspace's clock."""
    files, settings = storage.files, counts.settings(view)
    if schema.columns.time is None:
        return contents.rows[-1].last if contents.rows else None
    if live_clicks.are_read_by(view) and extents.has_any(storage.ledger, [LIVE_CLICKS]):
        return None  # A click must count at once.
    end = extents.end_of_log_that_came_late(storage.ledger, settings.window)
    stamp = pieces.last_stamp(files, contents.rows, counts.stamp_of(view, end)) if end else None
    if stamp is None:
        return None
    resumed = pieces.first_stamp(files, contents.rows, stamp)
    if resumed and resumed < stamp + settings.window:
        return None  # The old counts were still good when traffic began.
    steps = 0
    for rows in pieces.each(files, contents.rows, Span(first=stamp + MICROSECOND)):
        steps += rows.select(pl.col(STAMP).n_unique()).collect().item()
        if steps * settings.step >= settings.window:
            return None
    return stamp
