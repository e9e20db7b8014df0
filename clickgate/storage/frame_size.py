"""Estimates how much memory a frame takes."""

import polars as pl

_VIEW_BYTES = 16


def bytes_in_memory(frame: pl.DataFrame) -> int:
    """Polars's own estimate counts a text's characters only, and is 17 times too low for lists of letters."""
    texts = 0
    for column in frame:
        if column.dtype == pl.String:
            texts += len(column)
        elif isinstance(column.dtype, pl.List) and column.dtype.inner in (pl.String, pl.Struct):
            texts += int(column.list.len().cast(pl.Int64).sum())
    return int(frame.estimated_size()) + _VIEW_BYTES * texts
