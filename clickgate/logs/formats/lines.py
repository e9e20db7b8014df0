"""A text file as blocks of numbered lines."""

import io
from collections.abc import Iterator

import chardet
import polars as pl

from clickgate.errors import InputError
from clickgate.logs import limits
from clickgate.logs.deliveries import Delivery
from clickgate.logs.formats.chunks import LINE, REASON, TEXT

_HEAD_BYTES = 4 << 20
_BLOCK_CHARACTERS = 8 << 20
_BLOCK_LINES = 250_000
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_NOT_TEXT = "holds bytes that are not text in the file's encoding; if many rows do, set source.encoding"


def blocks(delivery: Delivery, encoding: str | None) -> Iterator[pl.DataFrame]:
    """Frames of LINE, TEXT and REASON. Blank lines are there too: they may lie inside a quoted cell."""
    encoding = encoding or _encoding(delivery)
    first = 1
    with delivery.open() as stream:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        while block := text.read(_BLOCK_CHARACTERS) + text.readline(limits.LINE_CHARACTERS + 1):
            lines = pl.Series(TEXT, [block.removesuffix("\n")]).str.split("\n").explode()
            _refuse_long_lines(lines, first)
            frame = lines.str.strip_prefix("\ufeff").to_frame().with_row_index(LINE)
            yield from frame.with_columns(
                pl.col(LINE).cast(pl.Int64) + first,
                pl.when(pl.col(TEXT).str.contains("[\ufffd\x00]")).then(pl.lit(_NOT_TEXT)).alias(REASON),
            ).iter_slices(_BLOCK_LINES)
            first += len(lines)


def _encoding(delivery: Delivery) -> str:
    with delivery.open() as stream:
        found = chardet.detect(stream.read(_HEAD_BYTES), max_bytes=_HEAD_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError("it is neither text nor Parquet, plain or packed with gzip or zstd")
    return found["encoding"]


def _refuse_long_lines(lines: pl.Series, first: int) -> None:
    too_long = (lines.str.len_chars() > limits.LINE_CHARACTERS).arg_true()
    if len(too_long):
        raise InputError(
            f"line {first + too_long[0]:,} is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
        )
