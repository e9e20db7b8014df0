"""Finds the times of labelled rows that came without one, so that no row is judged on its own click.

Such a row is joined as of the present. If it is a row of the stored log, the present's counts hold its label.
"""

import polars as pl

from clickgate.config.schema import LABEL, TIME, Schema
from clickgate.features import counts
from clickgate.features.published import published
from clickgate.features.views import views
from clickgate.logs import partitions
from clickgate.logs.cells import TIME_TYPE, column
from clickgate.storage.workspace import Workspace

_CELLS = "_cells"


def are_needed(frame: pl.DataFrame, schema: Schema) -> bool:
    if LABEL not in frame.columns or not any(view.rolling for view in views(schema)):
        return False
    return bool(frame.select(_lacks_time(frame).any()).item())


def filled_in(workspace: Workspace, frame: pl.DataFrame, schema: Schema) -> pl.Series:
    """The rows' times. A labelled row without one gets that of the first stored row with the same cells.

    Labels are not compared, since the time found would then give the label away.
    """
    own = frame[TIME] if TIME in frame.columns else pl.Series(TIME, dtype=TIME_TYPE).clear(frame.height)
    fields = [field for field in schema.log_fields if frame[field.name].count()]
    # Counts hold for a window and look back over another, so older rows are not in them.
    state, now = published(workspace), workspace.now()
    since = min(state.present(v, now) - 2 * v.ttl - counts.delay(v) for v in views(schema) if v.ttl)
    recent = partitions.stored(workspace, partitions.LOG, since=since)
    if not fields or not recent:
        return own
    cells = pl.struct(column(field.name) for field in fields).hash()
    asked = frame.select(pl.when(_lacks_time(frame)).then(cells).alias(_CELLS))
    found = pl.concat(
        partitions.scan_as(workspace, [partition], schema, fields)
        .select(cells.alias(_CELLS), TIME)
        .filter(pl.col(TIME) >= since)
        .join(asked.lazy(), on=_CELLS, how="semi")
        .collect()
        for partition in recent
    )
    first = asked.join(found.group_by(_CELLS).min(), on=_CELLS, how="left", maintain_order="left")
    return own.fill_null(first[TIME])


def _lacks_time(frame: pl.DataFrame) -> pl.Expr:
    labelled = pl.col(LABEL).is_not_null()
    return labelled & pl.col(TIME).is_null() if TIME in frame.columns else labelled
