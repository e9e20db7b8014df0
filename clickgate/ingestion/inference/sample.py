"""Samples the first rows of files that no configuration describes yet."""

import random
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from clickgate.config.source import Format, Source
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.aggregated import totals
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.formats import delimited, sparse
from clickgate.ingestion.values import cells, names
from clickgate.ingestion.values.chunks import LINE, REASON, TEXT, Request

COUNTED_ROWS = 2_000_000
"""No decision changes beyond this size, so reading stops there."""
MOST = 0.95
_SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLED_PARTITIONS, _HEADER_EVIDENCE_ROWS = 200_000, 8_000_000, 20, 1_000
_CELL_SHAPES = (
    r"^[+-]?[\d.,]+([eE][+-]?\d+)?$",
    r"(?i)^(true|false|yes|no)$",
    r"(?i)^[tfyn]$",
    r"^\d{4}-\d\d-\d\d",
)


@dataclass
class Sample:
    source: Source
    """The user's settings, and those that the file has shown."""
    files: list[Delivery]
    format: Format = "csv"
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The sampled rows, with the LINE and TEXT of each."""
    thinned: pl.DataFrame = field(default_factory=pl.DataFrame)
    """One row in a thousand of all that were counted."""
    decimal: str = "."
    size: int = 0
    """The rows of all the files, up to COUNTED_ROWS."""
    warnings: list[str] = field(default_factory=list)


def take(files: list[Delivery], source: Source, *, has_header: bool = False) -> Sample:
    found = Sample(source, files)
    found.format, blocks = formats.open_blocks(files[0], Request(source, warn=found.warnings.append))
    may_lack_header = found.format == "csv" and not has_header
    if found.format in sparse.READERS:
        found.source = source.model_copy(update={"format": found.format})
    elif header := may_lack_header and (source.header or _made_up_header(next(blocks, None), source)):
        found.source = source.model_copy(update={"header": header})
    bad, first = _read(files, found)
    found.warnings += [f"{bad:,} of {found.size + bad:,} rows cannot be read, first {first}"] * bool(bad)
    if bad > source.max_bad_share * (found.size + bad) or not found.size:
        raise InputError(found.warnings[-1] if bad else "it has no rows")
    if found.format == "csv" and found.rows.drop(LINE, TEXT).width == 1:
        raise InputError("each of its lines is one cell; say what parts the columns with source.separator")
    return found


def without_totals(found: Sample, clicks: str, impressions: str) -> Sample:
    """The sample of a report again, as ingest will store it."""
    again = replace(found, rows=pl.DataFrame(), thinned=pl.DataFrame(), size=0)
    _read(found.files, again, clicks, impressions)
    return again if again.size else found


def _read(
    files: list[Delivery], found: Sample, clicks: str | None = None, impressions: str | None = None
) -> tuple[int, str]:
    """Fills `found`, and gives the number of rows that could not be read and the first of them."""
    # The first of a table's partitions may all have one device, or one label, so several get a share.
    shares = min(len(files), _SAMPLED_PARTITIONS) if files[0].folder_values else 1
    files = random.Random(0).sample(files, len(files)) if shares == _SAMPLED_PARTITIONS else files
    request, bad, first = Request(found.source, warn=found.warnings.append), 0, ""
    for number, file in enumerate(files, 1):
        chunks = totals.set_apart(partial(formats.read, file, request), clicks, impressions, found.decimal)
        for chunk in chunks if found.size < COUNTED_ROWS or number <= shares else ():
            rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(found.rows.width, chunk.rows.width))
            room = max(rows * min(number, shares) // shares - found.rows.height, 0)
            found.rows = _stacked(found.rows, chunk.rows.head(room))
            found.thinned = _stacked(found.thinned, chunk.rows.gather_every(1_000))
            for line, reason in chunk.broken.select(LINE, REASON).head(1).rows():
                first = first or f"line {line:,} of {file.address}: {reason}"
            found.size, bad = found.size + chunk.rows.height, bad + chunk.broken.height
            if found.size >= COUNTED_ROWS:
                break
    return bad, first


def _stacked(*frames: pl.DataFrame) -> pl.DataFrame:
    """Concatenate chunks, although a JSON key may be a list in one and a lone value in the next."""
    lists = {name for frame in frames for name, found in frame.schema.items() if isinstance(found, pl.List)}
    lone = [[cells.column(c.name) for c in f if c.name in lists and not c.dtype.is_nested()] for f in frames]
    listed = [[pl.when(cell.is_not_null()).then(pl.concat_list(cell)) for cell in some] for some in lone]
    alike = [frame.with_columns(changes) for frame, changes in zip(frames, listed, strict=True)]
    return pl.concat([frame for frame in alike if frame.height] or alike[:1], how="diagonal_relaxed")


def _made_up_header(block: pl.DataFrame | None, source: Source) -> tuple[str, ...] | None:
    """Names for the columns, or None if there is a header: a known name, 0,1,2, or words over numbers."""
    if block is None:
        return None
    layout = delimited.find_layout(head := block.head(_HEADER_EVIDENCE_ROWS), Request(source))
    header = tuple(f"column_{place}" for place in range(1, len(layout.names) + 1))
    request = Request(source.model_copy(update={"header": header, "separator": layout.separator}))
    table = iter([head.filter(pl.col(LINE) >= layout.header_line)])
    rows = next(delimited.read(table, request)).rows.select(cells.text(pl.col(header)))
    if rows.height < 2 or names.among(layout.names, "timestamp user_id event_(name|type|time)"):
        return None
    if layout.names == [str(place) for place in range(rows.width)]:  # pandas numbers columns without a name.
        if all(column[0] in column[1:] for column in rows):
            raise InputError(
                f"its first line ({head[TEXT][0][:40]}) may be a row or may number the columns. If it is a "
                "row, name the columns with source.header; if not, write names in its place"
            )
        return None
    fits = (column.str.contains(shape) for column in rows for shape in _CELL_SHAPES)
    return None if any(fit[0] is False and fit[1:].sum() > 0.9 * fit[1:].count() for fit in fits) else header


def as_categories(column: pl.Series) -> pl.Series:
    cell = cells.column(column.name)
    flat = cell.list.join(",") if isinstance(column.dtype, pl.List) else cell
    return column.to_frame().select(cells.category(flat).alias(column.name)).to_series()
