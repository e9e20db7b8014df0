"""Numbers with a decimal point or a decimal comma, and with or without groups of thousands."""

from collections.abc import Sequence

import polars as pl

from clickgate.errors import InputError
from clickgate.logs import cells
from clickgate.logs.formats.chunks import LINE, TEXT, own_columns

_OTHER = {".": ",", ",": "."}


def _grouped(mark: str) -> str:
    """1,234,567.5 for the decimal mark `.`"""
    return rf"^[+-]?[1-9]\d{{0,2}}(?:[{_OTHER[mark]} '\u00a0\u202f]\d{{3}})+(?:[{mark}]\d*)?$"


def _either_way(mark: str) -> str:
    """1,234 or 1.234, where `mark` may be a decimal mark or may group thousands."""
    return rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def decimal_mark(chunk: pl.DataFrame, names: Sequence[str]) -> str | None:
    """The mark that the columns `names` show the file to use, or None if they hold only whole numbers."""
    joined = cells.all_letters([own for own in chunk if own.name in names])
    marked = [
        chunk.select(LINE, text=cells.column(name)).filter(pl.col("text").str.contains("[.,]"))
        for name, letters in joined.items()
        if "." in letters or "," in letters
    ]
    if not marked:
        return None
    values = pl.concat(marked).with_columns(pl.col("text").str.strip_chars())
    texts = values["text"]
    unclear = {mark: texts.str.contains(_either_way(mark)) for mark in _OTHER}
    votes = {
        mark: (
            texts.str.contains(rf"^[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?$|{_grouped(mark)}")
            & ~(unclear["."] | unclear[","])
        ).sum()
        for mark in _OTHER
    }
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Where semicolons part the cells, decimal commas are the rule, and 1.234 may well be a thousand and more.
    has_semicolons = (chunk[TEXT].head(1).str.count_matches(";") >= max(len(own_columns(chunk)) - 1, 1)).any()
    for mark in ",." if has_semicolons else ",":
        if unclear[mark].any():
            line, text = values.filter(unclear[mark]).row(0)
            raise InputError(
                f"line {line:,} has the number {text!r}, in which {mark!r} may be the decimal mark or may "
                'group thousands. Set source.decimal to "," or "."'
            )
    return "." if unclear["."].any() else None


def parse(values: pl.Series, mark: str) -> tuple[pl.Series, pl.Series]:
    """The numbers, and which of the values are neither a number nor missing."""
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64), _none_of(len(values))
    texts = values.cast(pl.String)
    # Nearly every value is plain, and a cast is many times faster than the patterns that the rest need.
    numbers = texts.cast(pl.Float64, strict=False)
    if mark == ",":
        numbers = numbers.set(texts.str.contains(".", literal=True).fill_null(False), None)
    wrong = _none_of(len(values))
    if numbers.null_count() > texts.null_count():
        rest = (numbers.is_null() & (texts.str.len_bytes() > 0)).arg_true()
        spelled = texts.gather(rest).to_frame("text").select(cells.text(pl.col("text")))
        found = spelled.select(_respelled(pl.col("text"), mark).cast(pl.Float64, strict=False)).to_series()
        numbers = numbers.scatter(rest, found)
        wrong = wrong.scatter(rest, found.is_null() & spelled["text"].is_not_null())
    return numbers, wrong


def with_point(category: pl.Expr) -> pl.Expr:
    """Under a decimal comma, the category 1,5 is the 1.5 of other files."""
    return category.str.replace(r"^(-?\d+),(\d+)$", "${1}.${2}")


def _none_of(rows: int) -> pl.Series:
    return pl.Series([False]).new_from_index(0, rows)


def _respelled(text: pl.Expr, mark: str) -> pl.Expr:
    text = text.str.replace("\u2212", "-", literal=True)
    ungrouped = text.str.replace_all(rf"[^\d{mark}+-]", "")
    plain = pl.when(~text.str.contains(_OTHER[mark], literal=True)).then(text)
    return pl.when(text.str.contains(_grouped(mark))).then(ungrouped).otherwise(plain).str.replace(",", ".")
