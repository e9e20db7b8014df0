"""Takes erased values out of a feature table's own files.

Computing the table again from the log is not enough: it may outlive logs that retention has cleared.
"""

import polars as pl

from clickgate.features.published import PublishedTable
from clickgate.features.tables import contents, pieces
from clickgate.features.tables.pieces import Pieces, Span
from clickgate.features.views import KEY_SEPARATOR, STAMP, View
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.storage.files import Files


def without_erased(files: Files, view: View, table: PublishedTable, erased: Erased) -> PublishedTable:
    """Write the table's files again without the values. The result counts once the ledger names it."""
    if not erased.reads((*view.keys, *(field.name for field in view.fields))):
        return table
    before = contents.load(files, table)
    rows = _cleaned(files, contents.rows_folder(view), view, before.rows, erased)
    steps = _cleaned(files, contents.steps_folder(view), view, before.steps, erased)
    if (after := before.model_copy(update={"rows": rows, "steps": steps})) == before:
        return table
    facts = {"path": contents.save(files, view, after), "last_stamp": rows[-1].last if rows else None}
    return table.model_copy(update=facts)


def _cleaned(files: Files, folder: str, view: View, before: Pieces, erased: Erased) -> Pieces:
    after = before
    for piece in before:
        rows = pieces.scan(files, [piece]).collect()
        if not (kept := _without(view, rows, erased)).equals(rows):
            after = pieces.splice(files, folder, after, Span(piece.first, piece.last), kept)
    return after


def _without(view: View, rows: pl.DataFrame, erased: Erased) -> pl.DataFrame:
    """Remove erased values from a table's rows or steps. Both have the key first and any history last."""
    parts = rows[:, 0].str.split(KEY_SEPARATOR)
    named = [parts.list.get(place, null_on_oob=True).alias(key) for place, key in enumerate(view.keys)]
    if view.rolling is None:
        named += [
            rows[stored].alias(f.name) for f, stored in zip(view.fields, view.stored_names, strict=True)
        ]
    by_name = pl.DataFrame(named)
    if view.rolling is None:
        clean_fields = erased.with_clean_histories(by_name)[:, len(view.keys) :]
        rows = rows.with_columns(
            own.alias(name) for own, name in zip(clean_fields, view.stored_names, strict=True)
        )
    rows = rows.filter(~erased.holds(by_name))
    if view.recent:
        lists = rows.drop(STAMP)[:, -1]
        clean = erased.with_clean_histories(lists.to_frame(view.fields[0].name)).to_series()
        rows = rows.with_columns(clean.alias(lists.name)).drop_nulls(lists.name)
    return rows
