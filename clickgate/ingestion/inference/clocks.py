"""Finds the column that says when the impression happened, as opposed to when the user signed up."""

from datetime import timedelta
from typing import NamedTuple

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.inference.sample import MOST, Sample, as_categories
from clickgate.ingestion.values import names, times
from clickgate.ingestion.values.chunks import LINE
from clickgate.ingestion.values.names import among, has

_TRIED_ROWS = 2_000
_WORD_PATTERNS = (
    "%d/%b/%Y:%H:%M:%S %z",
    "%d %b %Y %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d %b %Y",
    "%b %d, %Y",
    "%a, %b %d, %Y",
    "%Y年%m月%d日",
)
_DIGIT_PATTERNS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",)}
_DIGIT_PATTERNS |= {14: ("%Y%m%d%H%M%S",), 17: ("%Y%m%d%H%M%S%3f",), 20: ("%Y%m%d%H%M%S%6f",)}
_DAY_NUMBER = r"^4\d{4}([.,]\d+)?$"
"""Matches a spreadsheet's days since 1900, from 2009 to 2036."""
_HAS_A_YEAR = r"(19|20)\d\d\D|\D(19|20)\d\d|\d{12}"


class Clock(NamedTuple):
    """A column that holds times."""

    column: str
    pattern: str | None
    times: pl.Series
    question: str | None = None
    """What the user must settle before they can be read."""


def of_column(column: pl.Series, found: Sample, *, is_given: bool) -> Clock | None:
    """The column as times, or None unless most values are times. `is_given` says that the user named it."""
    texts, tried = as_categories(column), column.drop_nulls().head(_TRIED_ROWS)
    patterns = [*filter(None, [found.source.time_format]), *_patterns(column, texts.drop_nulls(), is_given)]
    for pattern in () if column.dtype.is_nested() else patterns:
        source = found.source.model_copy(update={"time_format": pattern})
        try:
            source = times.settled(column, found.rows[LINE], source)
        except InputError as ambiguity:
            return Clock(column.name, None, texts, str(ambiguity))
        if times.parse(tried, source).count() >= MOST * as_categories(tried).count() > 0:
            return Clock(column.name, source.time_format, times.parse(column, source))
    is_named = among([column.name], f"{names.TIMES} {names.DATES}")
    if is_named and texts.count() and texts.str.contains(_DAY_NUMBER).all():
        way = "Format the column as dates and save the file again, or --exclude it"
        return Clock(column.name, None, texts, f"{column.name} holds a spreadsheet's day numbers. {way}")
    is_dated = is_named and texts.count() and texts.str.contains(_HAS_A_YEAR).all()
    question = f"{column.name} holds {texts.drop_nulls().first()!r}. Set source.time_format, or --exclude it"
    return Clock(column.name, None, texts, question) if is_given or is_dated else None


def _patterns(column: pl.Series, texts: pl.Series, is_given: bool) -> tuple[str | None, ...]:
    """The patterns to try, where None is ISO 8601 or epoch. It is last, as 2024013009 is a valid epoch."""
    if column.dtype.is_temporal() or texts.str.contains(r"^\d+([.,]\d+)?$").sum() <= len(texts) / 2:
        return (None, *_WORD_PATTERNS)
    # Digits are a time only if the name says so or they never go back: ten-digit ids are common.
    is_rising = texts.is_sorted() and texts[-1] < "4" and not has(column.name, names.CODE)
    if not (is_given or is_rising or has(column.name, names.TIME)):
        return ()
    patterns = _DIGIT_PATTERNS.get(texts.str.len_bytes().mode().min(), ())  # type: ignore[arg-type]
    return (*(reversed(patterns) if has(column.name, "hour") else patterns), None)


class _Rank(NamedTuple):
    has_usual_name: bool
    is_of_the_row: bool
    """False if it is a fact about a user or an item, or the time at which the row was loaded."""
    is_sorted: bool
    distinct: int


def choose(clocks: list[Clock], found: Sample, fewest_times: int) -> Clock | None:
    filled = [clock for clock in clocks if clock.times.count() >= MOST * len(clock.times)]
    ranks = {clock.column: _rank(clock, found) for clock in filled}
    usable = [clock for clock in filled if ranks[clock.column].distinct >= fewest_times]
    best = max(usable, key=lambda clock: ranks[clock.column], default=None)
    if best is None or best.question or (rank := ranks[best.column]).has_usual_name:
        return best
    own = [clock for clock in filled if ranks[clock.column].is_of_the_row]
    alike = [c for c in own if not c.question and ((c.times - best.times).abs() < timedelta(days=2)).all()]
    # Being sorted does not settle it against a rival: a table is as often in the order of its loading.
    if not rank.is_of_the_row or (len(own) > len(alike) and not among([best.column], names.DATES)):
        raise InputError(f"its time is not evident. Give --time, or --exclude, for: {', '.join(ranks)}")
    # A day's folder gives way to the row's own time.
    return next((clock for clock in alike if ranks[clock.column].distinct > 10 * rank.distinct), best)


def _rank(clock: Clock, found: Sample) -> _Rank:
    name, rows, is_sorted = clock.column, found.rows, clock.times.drop_nulls().is_sorted()
    keys = [] if is_sorted else among(rows.columns, f"{names.USERS} {names.ITEMS} campaign(_id|_name)?")
    is_fixed = any(rows[[key, name]].n_unique() == rows[key].n_unique() < rows.height / 2 for key in keys)
    # The first rows of a busy log span only a few hours.
    distinct = max(clock.times.n_unique(), found.thinned[name].n_unique())
    is_of_the_row = not (is_fixed or has(name, names.OTHER_TIME))
    return _Rank(bool(among([name], names.TIMES)), is_of_the_row, is_sorted, distinct)
