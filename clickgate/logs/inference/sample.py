"""The first rows of files that no configuration describes yet."""

import random
from dataclasses import dataclass

import polars as pl

from clickgate.config.source import Format, Source
from clickgate.errors import InputError
from clickgate.logs import cells, formats
from clickgate.logs.deliveries import Delivery
from clickgate.logs.formats import delimited, sparse
from clickgate.logs.formats.chunks import LINE, REASON, TEXT, Request
from clickgate.logs.inference.names import TIMES, USERS, spelled

COUNTED_ROWS = 2_000_000
"""No decision changes beyond this size, so reading stops there."""
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 8_000_000
_SAMPLED_PARTITIONS = 20
_HEADER_EVIDENCE_ROWS = 1_000
_CELL_SHAPES = (r"^[+-]?[\d.,]+([eE][+-]?\d+)?$", r"(?i)^(true|false|yes|no)$", r"(?i)^[tfyn]$")


@dataclass(frozen=True)
class Sample:
    format: Format
    source: Source
    """The user's settings, and those that the file has shown."""
    rows: pl.DataFrame
    marks: pl.DataFrame
    """The LINE and TEXT of each row."""
    later: list[pl.DataFrame]
    """One row in a thousand of all that were counted."""
    size: int
    """The rows of all the files, up to COUNTED_ROWS."""
    warnings: list[str]


def take(files: list[Delivery], source: Source) -> Sample:
    warnings: list[str] = []
    found, blocks = formats.open_blocks(files[0], Request(source, warn=warnings.append))
    header = found == "csv" and not source.header and _made_up_header(next(blocks, None), source)
    shown = {"format": found} if found in sparse.READERS else {"header": header} if header else {}
    request = Request(source := source.model_copy(update=shown), warn=warnings.append)
    # The first of a table's partitions may all have one device, or one label.
    shares = min(len(files), _SAMPLED_PARTITIONS) if files[0].folder_values else 1
    files = random.Random(0).sample(files, len(files)) if shares == _SAMPLED_PARTITIONS else files
    kept: list[pl.DataFrame] = []
    later, problems, size, bad, width = [], [], 0, 0, 1
    for number, file in enumerate(files, 1):
        for chunk in formats.read(file, request) if size < COUNTED_ROWS or number <= shares else ():
            width = max(width, chunk.rows.width)
            room = min(_SAMPLE_ROWS, _SAMPLE_CELLS // width) * min(number, shares) // shares - sum(
                map(len, kept)
            )
            kept += [chunk.rows.head(room)] if room > 0 and chunk.rows.height else []
            later.append(chunk.rows.gather_every(1_000).drop(TEXT))
            problems += [(file.address, *row) for row in chunk.broken.select(LINE, REASON).head(1).rows()]
            size, bad = size + chunk.rows.height, bad + chunk.broken.height
            if size >= COUNTED_ROWS:
                break
    for address, line, reason in problems[:1]:
        where = f"line {line:,}" + f" of {address}" * (len(files) > 1)
        warnings.append(f"{bad:,} of {size + bad:,} rows cannot be read, first {where}: {reason}")
        if bad > source.max_bad_share * (size + bad) or not kept:
            raise InputError(f"{warnings[-1]}. That is more than source.max_bad_share allows")
    if not kept:
        raise InputError("it has no rows")
    rows = pl.concat(_with_lists_alike(kept), how="diagonal_relaxed")
    if found == "csv" and rows.width == 3:
        raise InputError("each of its lines is one cell; say what parts the columns with source.separator")
    return Sample(
        found, source, rows.drop(LINE, TEXT), rows[[LINE, TEXT]], later, size, [*dict.fromkeys(warnings)]
    )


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


def _made_up_header(block: pl.DataFrame | None, source: Source) -> tuple[str, ...] | None:
    """None if the first row is a header: somewhere it has a word above numbers, or above yes and no."""
    if block is None:
        return None
    layout = delimited.find_layout(head := block.head(_HEADER_EVIDENCE_ROWS), Request(source))
    names = tuple(f"column_{place}" for place in range(1, len(layout.names) + 1))
    request = Request(source.model_copy(update={"header": names, "separator": layout.separator}))
    table = iter([head.filter(pl.col(LINE) >= layout.header_line)])
    rows = next(delimited.read(table, request)).rows.select(cells.text(pl.col(names)))
    fits = (column.str.contains(shape) for column in rows for shape in _CELL_SHAPES)
    is_header = rows.height < 2 or any(
        fit[0] is False and fit[1:].sum() > 0.9 * fit[1:].count() for fit in fits
    )
    # Where every column holds words, a name that we know and that does not come again is the sign.
    known = ("click", "label", "event", "event_name", "event_type", "action", *TIMES, *USERS)
    is_named = any(
        rows[1:, place].ne_missing(name).all()
        for place, name in enumerate(layout.names)
        if spelled(name) in known
    )
    return None if is_header or is_named else names
