"""Tells the columns that say what a report's line is about from those that measure what became of it."""

import polars as pl

from clickgate.config.schema import RESERVED, Schema
from clickgate.ingestion.aggregated import aggregates
from clickgate.ingestion.values import cells, names, numbers
from clickgate.ingestion.values.chunks import own_columns

_JUDGED_ROWS = 2_000
_FIGURE = r"^[<>~]?\s*[+-]?[\d.,:'\s]+([eE][+-]?\d+|[kKMs])?$"
"""A number, also one such as `< 10`, `1.2K` or the duration `0:01:23`."""
_COMPACT_DATE = r"^\d\d?\.\d\d?\.\d{4}|^\d{4}\.\d\d?\.\d\d?$|^20\d\d[01]\d[0-3]\d$"


def of_report(rows: pl.DataFrame, schema: Schema) -> list[str]:
    """The dimensions among the columns of `rows`: the listed categories, and others that `is_dimension`.

    A bid or a budget is none, though it may be a field: a report gives it as it stands at the export.
    """
    kinds, columns = dict(schema.log_fields), schema.columns
    others = {*RESERVED, aggregates.SHOWN, columns.label, columns.impressions, columns.weight}
    return [
        name
        for name in own_columns(rows)
        if name not in others
        and (kinds.get(name) in ("categorical", "multi") or is_dimension(rows[name]))
        and kinds.get(name) not in ("vector", "sparse")
        and not names.has(name, names.AT_EXPORT)
    ]


def is_dimension(column: pl.Series) -> bool:
    """Whether a column holds names or dates, or is named like an id, a part of the calendar or a place."""
    if names.among([column.name], names.POSITIONS):  # One with fractions is an average over the impressions.
        return not (
            numbers.parse(cells.single(column).cast(pl.String).str.replace(",", "."), ".")[0] % 1 > 0
        ).any()
    return names.suggests_dimension(column.name) or (bool(column.count()) and not _holds_figures(column))


def _holds_figures(column: pl.Series) -> bool:
    """Whether most of a column's cells are numbers, or it has only the marks that stand for none."""
    if column.dtype.is_nested() or column.dtype.is_temporal():
        return False
    head = column.drop_nulls().head(_JUDGED_ROWS).to_frame()
    texts = numbers.bare(head.select(cells.text(pl.first(), cells.NO_NUMBER)).to_series().drop_nulls())
    is_figure = texts.str.contains(_FIGURE) & ~texts.str.contains(_COMPACT_DATE)
    return bool(2 * is_figure.sum() >= len(texts))
