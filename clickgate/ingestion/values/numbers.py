"""Reads columns of numbers, and finds the decimal mark that a file uses for them."""

from collections.abc import Collection, Sequence

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.values import cells, numerals
from clickgate.ingestion.values.chunks import LINE, TEXT, own_columns
from clickgate.ingestion.values.numerals import OTHER_MARK


def _either_way(mark: str) -> str:
    """The pattern of 1,234 or 1.234, in which `mark` may be a decimal mark or may group thousands."""
    return rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def decimal_mark(
    chunk: pl.DataFrame, names: Sequence[str], counts: Collection[str] = (), unused: Collection[str] = ()
) -> str | None:
    """The mark that the columns `names` show the file to use, or None if they hold only whole numbers.

    Where they only have numbers like 1,072, the `counts` among them settle it, because a count is whole.
    After those, the file's `unused` columns do.
    """
    joined = cells.all_letters([own for own in chunk if own.name in names])
    marked = [
        chunk.select(LINE, text=cells.column(name)).filter(pl.col("text").str.contains("[.,]"))
        for name, letters in joined.items()
        if "." in letters or "," in letters
    ]
    if not marked:
        return None
    values = pl.concat(marked)
    texts = bare(values["text"])
    unclear = {mark: texts.str.contains(_either_way(mark)) for mark in OTHER_MARK}
    votes = {
        mark: (
            texts.str.contains(rf"^[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?$|{numerals.grouped(mark)}")
            & texts.str.contains("[.,]")
            & ~(unclear["."] | unclear[","])
        ).sum()
        for mark in OTHER_MARK
    }
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    for column in (bare(chunk[name]) for name in counts if name in joined):
        for mark, other in OTHER_MARK.items():
            # A column that is all like 7.000 may have been written with three decimals.
            if column.str.contains(_either_way(mark)).any() and not column.str.ends_with(f"{mark}000").all():
                return other
    # Where semicolons part the cells, decimal commas are the rule, and 1.234 may well be a thousand and more.
    has_semicolons = (chunk[TEXT].head(1).str.count_matches(";") >= max(len(own_columns(chunk)) - 1, 1)).any()
    for mark in ",." if has_semicolons else ",":
        if unclear[mark].any():
            if len(shown := _marks_of_money(chunk, unused)) == 1:
                return shown.pop()
            line, text = values.filter(unclear[mark]).row(0)
            raise InputError(
                f"line {line:,} has the number {text.strip()!r}, in which {mark!r} may be the decimal mark "
                'or may group thousands. Set source.decimal to "," or "."'
            )
    return "." if unclear["."].any() else None


def _marks_of_money(chunk: pl.DataFrame, names: Collection[str]) -> set[str]:
    """The marks of those columns that hold only numbers, most of them with two decimals."""
    return {
        mark
        for column in (chunk[name] for name in names if chunk.schema[name] == pl.String)
        for mark in OTHER_MARK
        if 2 * bare(column).str.contains(rf"[{mark}]\d\d$").sum() > column.count()
        and not parse(column, mark)[1].any()
    }


def bare(texts: pl.Series) -> pl.Series:
    """The texts without padding, and without a currency or percent sign."""
    stripped = texts.str.strip_chars()
    if not stripped.str.contains(r"[^0-9.,eE+-]").any():
        return stripped
    return stripped.to_frame().select(numerals.without_unit(pl.first())).to_series()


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
        spelled = texts.gather(rest).to_frame("text").select(cells.text(pl.col("text"), cells.NO_NUMBER))
        found = spelled.lazy().select(numerals.value(pl.col("text"), mark)).collect().to_series()
        numbers = numbers.scatter(rest, found)
        wrong = wrong.scatter(rest, found.is_null() & spelled["text"].is_not_null())
    return numbers, wrong


def with_point(category: pl.Expr) -> pl.Expr:
    """Under a decimal comma, the category 1,5 is the 1.5 of other files."""
    return category.str.replace(r"^(-?\d+),(\d+)$", "${1}.${2}")


def _none_of(rows: int) -> pl.Series:
    return pl.Series([False]).new_from_index(0, rows)
