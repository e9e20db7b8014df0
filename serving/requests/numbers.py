"""Numbers in text that only the log's own parser can read: decimal commas and groups of thousands."""

import polars as pl

from clickgate.errors import InputError
from clickgate.logs import numbers
from clickgate.logs.formats.chunks import LINE, MARKS
from clickgate.serving.requests.cells import CellError, Column


def respelled(given: Column, mark: str | None) -> Column:
    """`given`, with each text that spells a number replaced by it. Without a `mark` the texts show theirs."""
    texts = pl.Series("cell", [cell if isinstance(cell, str) else None for cell in given], pl.String)
    try:
        mark = mark or numbers.decimal_mark(_as_chunk(texts), [texts.name]) or "."
    except InputError:
        problem = "its comma may be a decimal mark or group thousands; send a number or set source.decimal"
        raise CellError(problem, texts.str.contains(",").arg_true()[0]) from None
    values, wrong = numbers.parse(texts, mark)
    if wrong.any():
        row = wrong.arg_true()[0]
        raise CellError(f"{texts[row][:40]!r} is not a number", row)
    return [value if isinstance(cell, str) else cell for cell, value in zip(given, values, strict=True)]


def _as_chunk(texts: pl.Series) -> pl.DataFrame:
    blanks = (pl.lit(None, pl.String).alias(mark) for mark in MARKS if mark != LINE)
    return texts.to_frame().with_row_index(LINE, 1).with_columns(blanks)
