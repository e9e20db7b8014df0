"""Has a reader for each format. A file's content tells its format, whatever its name is."""

import itertools
import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from clickgate.config.source import Format, Source
from clickgate.errors import InputError
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.formats import delimited, json_lines, lines, parquet, sparse
from clickgate.ingestion.values.chunks import ONE_IMPRESSION, TEXT, Chunk, Reader, Request, column_names
from clickgate.runtime.threads import one_ahead

_HEAD_LINES = 20
_SLOTS = r"(?i)([^\s:,]+:\S+\s+)*(click|clk|label):[01]\s+[^\s:]+:"
_TEXT_READERS = {"csv": delimited.read, "jsonl": json_lines.read, **sparse.READERS}


def read(delivery: Delivery, request: Request) -> Iterator[Chunk]:
    """The file's rows, with a column for each `name=value` folder above it that the file does not have."""
    found, blocks = open_blocks(delivery, request)
    values = delivery.folder_values
    values = dict(zip(column_names(list(values), request.names), values.values(), strict=True))
    text_reader = _TEXT_READERS.get(found)
    for chunk in one_ahead(text_reader(blocks, request)) if text_reader else parquet.read(delivery, request):
        added = {name: pl.lit(value, pl.String) for name, value in values.items() if name not in chunk.rows}
        yield Chunk(chunk.rows.with_columns(**added), chunk.broken)


def reader(delivery: Delivery) -> Reader:
    return partial(read, delivery)


def open_blocks(delivery: Delivery, request: Request) -> tuple[Format, Iterator[pl.DataFrame]]:
    """The format and, for a text format, its lines from the first that is not blank."""
    if parquet.is_parquet(delivery):
        return "parquet", iter(())
    blocks, given = lines.blocks(delivery, request), request.settings
    for block in blocks:
        texts = block[TEXT].str.strip_chars()
        if head := texts.filter(texts != "").head(_HEAD_LINES).str.head(sparse.SHAPE_CHARACTERS).to_list():
            found = given.format if given.format in _TEXT_READERS else None
            return found or _text_format(head, given), itertools.chain([block], blocks)
    return "csv", iter(())


def _text_format(head: list[str], settings: Source) -> Format:
    if re.match(r"\[\s*(\{|$)", head[0]):
        raise InputError("it is one JSON array; write one object a line (JSON Lines), as `jq -c '.[]'` does")
    if head[0] == "{":
        raise InputError("its JSON objects span several lines; write one object a line, as `jq -c .` does")
    if not (settings.header or settings.separator) and all(re.match(_SLOTS, line) for line in head):
        raise InputError(f"its lines are name:value slots, with the label among them. {ONE_IMPRESSION}")
    if 2 * sum(line.startswith("{") for line in head) > len(head):
        return "jsonl"
    for name, shape in {} if settings.header or settings.separator else sparse.SHAPES.items():
        fits = [bool(re.match(shape, line)) for line in head if not line.startswith("#")]
        # A table's rows can have such a shape too, but its header does not.
        if 2 * sum(fits) > len(fits) and (fits[0] or not re.search(r"^\W*[^\W\d].*[\t,;| ]", head[0])):
            return name
    return "csv"
