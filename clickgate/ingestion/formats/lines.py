"""Reads a text file as blocks of numbered lines."""

import io
import re
from collections.abc import Iterator

import chardet
import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.values import limits
from clickgate.ingestion.values.chunks import LINE, NO_LINE_BREAKS, REASON, TEXT, Request

_BLOCK_CHARACTERS = 8 << 20
_BLOCK_LINES = 250_000
_SAMPLE_BYTES = 16 << 20
_ENCODINGS = ["ascii", "utf-8", "cp1252", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_HIVE_SEPARATORS = bytes.maketrans(b"\x01\x02\x03", b",,,")
_GLUED_OBJECTS = r'\s*\{\s*("[^"]*").*?\}\s*\{\s*\1'
_FOREIGN_WORD = rb"[\x80-\xff]{5}|(?:[\x81-\x9f][\x40-\xfc]){4}"
"""Older encodings of Cyrillic, Greek, Chinese and Japanese have such runs of bytes. Western ones do not."""
_NOT_TEXT = "holds bytes that are not text in the file's encoding; if it is not UTF-8, set source.encoding"


def blocks(delivery: Delivery, request: Request) -> Iterator[pl.DataFrame]:
    """Frames of LINE, TEXT and REASON. Blank lines are there too: they may lie inside a quoted cell."""
    first, encoding = 1, encoding_of(delivery, request)
    with delivery.open() as stream:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        while block := text.read(_BLOCK_CHARACTERS) + text.readline(limits.LINE_CHARACTERS + 1):
            lines = pl.Series(TEXT, [block]).str.split("\n").explode()
            lines = lines[:-1] if block.endswith("\n") else lines
            if first == len(lines) == 1 and re.match(_GLUED_OBJECTS, block):
                raise InputError(NO_LINE_BREAKS)
            for place in (lines.str.len_chars() > limits.LINE_CHARACTERS).arg_true():
                limit = f"the limit of {limits.LINE_CHARACTERS:,} characters"
                raise InputError(f"line {first + place:,} is longer than {limit}")
            # Searching the whole block is far cheaper than searching each of its lines.
            lines = lines.str.strip_prefix("\ufeff") if "\ufeff" in block else lines
            is_text = "\ufffd" not in block and "\x00" not in block
            garbled = pl.lit(False) if is_text else pl.col(TEXT).str.contains("[\ufffd\x00]")
            frame = lines.to_frame().with_row_index(LINE)
            yield from frame.with_columns(
                pl.col(LINE).cast(pl.Int64) + first, pl.when(garbled).then(pl.lit(_NOT_TEXT)).alias(REASON)
            ).iter_slices(_BLOCK_LINES)
            first += len(lines)


def encoding_of(delivery: Delivery, request: Request) -> str:
    """`source.encoding`, or else what chardet makes of the file's start."""
    if request.settings.encoding:
        return request.settings.encoding
    with delivery.open() as stream:
        sample = stream.read(_SAMPLE_BYTES) + stream.readline(1_000)
    found = chardet.detect(
        sample.translate(_HIVE_SEPARATORS), max_bytes=len(sample) + 1, include_encodings=_ENCODINGS
    )
    if found["encoding"] is None:
        raise InputError("it is neither text nor Parquet, plain or packed with gzip, zstd, bz2, xz or zip")
    if found["encoding"].lower() in ("ascii", "utf-8", "utf-8-sig"):
        return "utf-8"
    # A file to score is not refused, because its model may have learned from rows that were read this way.
    if (
        found["encoding"] == "Windows-1252"
        and not request.optional_label
        and re.search(_FOREIGN_WORD, sample)
    ):
        raise InputError(
            "it is neither UTF-8 nor Western text. Set source.encoding, such as to cp1251 or cp932"
        )
    request.warn(f"it is not UTF-8, and was read as {found['encoding']}; set source.encoding to be certain")
    return found["encoding"]
