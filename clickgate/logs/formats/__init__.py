"""One reader a format. A file's content tells its format, whatever its name is."""

import itertools
import re
from collections.abc import Iterator

import polars as pl

from clickgate.config.source import Format, Source
from clickgate.errors import InputError
from clickgate.logs.deliveries import Delivery
from clickgate.logs.formats import delimited, json_lines, lines, parquet, sparse
from clickgate.logs.formats.chunks import TEXT, Chunk, Request
from clickgate.runtime.threads import one_ahead

_HEAD_LINES = 20
_NUMBER = r"[+-]?[\d.]+(?:[eE][+-]?\d+)?"
_SHAPES: dict[Format, str] = {
    "jsonl": r"\{",
    "libffm": rf"(?:{_NUMBER}\s+)?\d+:\d+:{_NUMBER}\s+\d+:\d+:|{_NUMBER}\s+\d+:\d+:{_NUMBER}$",
    "libsvm": rf"(?:{_NUMBER}\s+)?(?:qid:\S+\s+)?\d+:{_NUMBER}(?:\s|$)",
    "vw": rf"(?:{_NUMBER}\s+){{1,3}}[^\s|,;]*\s*\||(?:'\S*\s*)?\|\S* ",
}
_TEXT_READERS = {
    "csv": delimited.read,
    "jsonl": json_lines.read,
    "libsvm": sparse.read_libsvm,
    "libffm": sparse.read_libffm,
    "vw": sparse.read_vw,
}


def read(delivery: Delivery, request: Request) -> Iterator[Chunk]:
    found, blocks = open_blocks(delivery, request.settings)
    if found == "parquet":
        return parquet.read(delivery, request)
    return one_ahead(_TEXT_READERS[found](blocks, request))


def open_blocks(delivery: Delivery, settings: Source) -> tuple[Format, Iterator[pl.DataFrame]]:
    """The format and, for a text format, its lines from the first that is not blank."""
    if parquet.is_parquet(delivery):
        return "parquet", iter(())
    blocks = lines.blocks(delivery, settings.encoding)
    for block in blocks:
        texts = block[TEXT].str.strip_chars()
        if head := texts.filter(texts != "").head(_HEAD_LINES).to_list():
            return settings.format or _text_format(head, settings), itertools.chain([block], blocks)
    return "csv", iter(())


def _text_format(head: list[str], settings: Source) -> Format:
    if re.match(r"\[\s*(\{|$)", head[0]):
        raise InputError("it is one JSON array; write one object a line (JSON Lines), as `jq -c '.[]'` does")
    for name, shape in _SHAPES.items():
        is_declared_table = name != "jsonl" and (settings.header or settings.separator)
        if not is_declared_table and 2 * sum(bool(re.match(shape, line[:200])) for line in head) > len(head):
            # A table with `|` between padded cells has the same shape, but under a header.
            return "csv" if name == "vw" and "|" in head[0] and not re.match(shape, head[0]) else name
    return "csv"
