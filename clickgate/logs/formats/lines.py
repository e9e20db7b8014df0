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
_LONGEST_LINE_BYTES = 4 * limits.LINE_CHARACTERS
_ASCII = bytes(range(128))
_ENCODINGS_WITH_ASCII = ["utf-8", "cp1252"]
_ENCODINGS = [*_ENCODINGS_WITH_ASCII, "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_NOT_TEXT = "holds bytes that are not text in the file's encoding; if many rows do, set source.encoding"


def blocks(delivery: Delivery, encoding: str | None) -> Iterator[pl.DataFrame]:
    """Frames of LINE, TEXT and REASON. Blank lines are there too: they may lie inside a quoted cell."""
    first = 1
    for block in _texts(delivery, encoding) if encoding else _detected_texts(delivery):
        lines = pl.Series(TEXT, [block.removesuffix("\n")]).str.split("\n").explode()
        _refuse_long_lines(lines, first)
        # Searching the whole block is far cheaper than searching each of its lines.
        lines = lines.str.strip_prefix("\ufeff") if "\ufeff" in block else lines
        is_text = "\ufffd" not in block and "\x00" not in block
        garbled = pl.lit(False) if is_text else pl.col(TEXT).str.contains("[\ufffd\x00]")
        frame = lines.to_frame().with_row_index(LINE)
        yield from frame.with_columns(
            pl.col(LINE).cast(pl.Int64) + first, pl.when(garbled).then(pl.lit(_NOT_TEXT)).alias(REASON)
        ).iter_slices(_BLOCK_LINES)
        first += len(lines)


def _texts(delivery: Delivery, encoding: str) -> Iterator[str]:
    """Runs of whole lines."""
    with delivery.open() as stream:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        while block := text.read(_BLOCK_CHARACTERS) + text.readline(_LONGEST_LINE_BYTES + 1):
            yield block


def _detected_texts(delivery: Delivery) -> Iterator[str]:
    """A file that begins in ASCII shows its encoding only at its first other byte, however late."""
    with delivery.open() as stream:
        head = stream.read(_HEAD_BYTES)
    encoding: str | None = _detect(head)
    if encoding is None:
        raise InputError("it is neither text nor Parquet, plain or packed with gzip or zstd")
    if not head.isascii() or encoding.lower().startswith("utf-16"):
        yield from _texts(delivery, encoding)
        return
    encoding = None
    for block in _texts(delivery, "latin-1"):  # one character a byte
        if block.isascii():
            yield block
            continue
        raw = block.encode("latin-1")
        encoding = encoding or _detect(raw.lstrip(_ASCII), _ENCODINGS_WITH_ASCII) or "utf-8"
        yield raw.decode(encoding, "replace")


def _detect(raw: bytes, among: list[str] = _ENCODINGS) -> str | None:
    return chardet.detect(raw, max_bytes=_HEAD_BYTES, include_encodings=among)["encoding"]


def _refuse_long_lines(lines: pl.Series, first: int) -> None:
    if not (lines.str.len_bytes() > limits.LINE_CHARACTERS).any():
        return
    too_long = (lines.str.len_chars() > limits.LINE_CHARACTERS).arg_true()
    if len(too_long):
        raise InputError(
            f"line {first + too_long[0]:,} is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
        )
