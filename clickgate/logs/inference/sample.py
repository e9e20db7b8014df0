"""The first rows of a file that no configuration describes yet."""

import itertools
from dataclasses import dataclass

import polars as pl

from clickgate.config.source import Format, Source
from clickgate.errors import InputError
from clickgate.logs import cells, formats
from clickgate.logs.deliveries import Delivery
from clickgate.logs.formats import delimited
from clickgate.logs.formats.chunks import LINE, TEXT, Request

COUNTED_ROWS = 2_000_000
"""No decision changes beyond this size, so reading stops there."""
_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 8_000_000
_HEADER_EVIDENCE_ROWS = 1_000


@dataclass(frozen=True)
class Sample:
    format: Format
    header: tuple[str, ...] | None
    """Names made up for a table without a header line."""
    rows: pl.DataFrame
    marks: pl.DataFrame
    """The LINE and TEXT of each row."""
    size: int
    """The rows of all the files, up to COUNTED_ROWS."""


def take(files: list[Delivery]) -> Sample:
    found, blocks = formats.open_blocks(files[0], Source())
    header = _made_up_header(next(blocks, None)) if found == "csv" else None
    request = Request(Source(header=header))
    kept, size, width = [], 0, 1
    for chunk in itertools.chain.from_iterable(formats.read(file, request) for file in files):
        width = max(width, chunk.rows.width)
        room = min(_SAMPLE_ROWS, _SAMPLE_CELLS // width) - size
        if room > 0 and chunk.rows.height:
            kept.append(chunk.rows.head(room))
        size += chunk.rows.height
        if size >= COUNTED_ROWS:
            break
    if not kept:
        raise InputError("it has no rows that can be read")
    rows = pl.concat(_with_lists_alike(kept), how="diagonal_relaxed")
    return Sample(found, header, rows.drop(LINE, TEXT), rows.select(LINE, TEXT), size)


def _with_lists_alike(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """A JSON key may be a list in one chunk and null or a lone value in the next."""
    lists = {name for frame in frames for name, found in frame.schema.items() if isinstance(found, pl.List)}
    return [
        frame.with_columns(
            pl.when(cells.column(name).is_not_null()).then(pl.concat_list(cells.column(name)))
            for name in lists.intersection(frame.columns)
            if not isinstance(frame.schema[name], pl.List)
        )
        for frame in frames
    ]


def _made_up_header(block: pl.DataFrame | None) -> tuple[str, ...] | None:
    """None if the first row is a header: somewhere it has a word above numbers, or above yes and no."""
    if block is None:
        return None
    head = block.head(_HEADER_EVIDENCE_ROWS)
    layout = delimited.find_layout(head, Request(Source()))
    names = tuple(f"column_{place}" for place in range(1, len(layout.names) + 1))
    request = Request(Source(header=names, separator=layout.separator))
    table = iter([head.filter(pl.col(LINE) >= layout.header_line)])
    rows = next(delimited.read(table, request)).rows.select(cells.text(pl.col(names)))
    if rows.height < 2:
        return None
    for column in rows.iter_columns():
        for shape in (r"^[+-]?[\d.,]+$", r"(?i)^(true|false|yes|no)$", r"(?i)^[tfyn]$"):
            fits = column.str.contains(shape)
            if fits[0] is False and fits[1:].sum() > 0.9 * fits[1:].count():
                return None
    return names
