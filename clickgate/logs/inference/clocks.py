"""Finds the column that says when the impression happened, as opposed to when the user signed up."""

from datetime import timedelta
from typing import NamedTuple

import polars as pl

from clickgate.errors import InputError
from clickgate.logs import times
from clickgate.logs.formats.chunks import LINE
from clickgate.logs.inference import names
from clickgate.logs.inference.roles import MOST, as_categories
from clickgate.logs.inference.sample import COUNTED_ROWS, Sample

_TRIED_ROWS = 2_000
_MIN_TIMES = 10
"""Splits never divide a timestamp, so fewer distinct times cannot be split well."""
_WORD_PATTERNS = ("%d/%b/%Y:%H:%M:%S %z", "%d %b %Y %H:%M:%S", "%a, %d %b %Y %H:%M:%S GMT")
_DIGIT_PATTERNS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",)}
_DIGIT_PATTERNS |= {14: ("%Y%m%d%H%M%S",), 17: ("%Y%m%d%H%M%S%3f",), 20: ("%Y%m%d%H%M%S%6f",)}


class Clock(NamedTuple):
    """A column that holds times."""

    column: str
    pattern: str | None
    times: pl.Series
    question: str | None = None
    """What the user must settle before they can be read."""


def choose(
    rows: pl.DataFrame, found: Sample, named: str | None, *, is_aggregated: bool
) -> tuple[Clock | None, dict[str, str]]:
    """The impression's time, and why each other column that is like a time is left out."""
    clocks = [clock for column in rows if (clock := _clock(column, found, is_named=column.name == named))]
    fewest = 3 if is_aggregated or found.size >= COUNTED_ROWS else _MIN_TIMES
    chosen = _clock(found.rows[named], found, is_named=True) if named else _event_clock(clocks, found, fewest)
    if chosen and chosen.question:
        raise InputError(chosen.question)
    unread = [] if chosen else names.among(rows.columns, names.TIMES[:-1])
    others = dict.fromkeys(unread, "it is named like a time, but is none that is known; see --time")
    for clock in clocks:
        others[clock.column] = "it holds times, and a later row's time is never one seen before"
    return chosen, {name: reason for name, reason in others.items() if not chosen or name != chosen.column}


def _clock(column: pl.Series, found: Sample, *, is_named: bool) -> Clock | None:
    """None unless most of the column's values are times. `is_named`: the user says that they are."""
    texts, tried = as_categories(column), column.drop_nulls().head(_TRIED_ROWS)
    given = (found.source.time_format,) if found.source.time_format else ()
    for pattern in (
        () if column.dtype.is_nested() else (*given, *_patterns(column, texts.drop_nulls(), is_named))
    ):
        try:
            settings = times.settled(
                column, found.marks[LINE], found.source.model_copy(update={"time_format": pattern})
            )
        except InputError as ambiguity:
            return Clock(column.name, None, texts, str(ambiguity))
        if len(tried) and times.parse(tried, settings).count() >= MOST * as_categories(tried).count() > 0:
            return Clock(column.name, settings.time_format, times.parse(column, settings))
    is_like_one = (
        names.spelled(column.name) in names.TIMES
        and texts.str.contains(r"(19|20)\d\d\D|\D(19|20)\d\d|\d{12}").all()
    )
    example = texts.drop_nulls().head(1).to_list()
    question = (
        f"{column.name} holds {example}, no known form of time. Set source.time_format, or --exclude it"
    )
    return Clock(column.name, None, texts, question) if is_named or (example and is_like_one) else None


def _patterns(column: pl.Series, texts: pl.Series, is_named: bool) -> tuple[str | None, ...]:
    """None stands for ISO 8601 and epoch numbers. For digits it is last: 2024013009 is an epoch time too."""
    if column.dtype.is_temporal() or texts.str.contains(r"^\d+([.,]\d+)?$").sum() <= len(texts) / 2:
        return (None, *_WORD_PATTERNS)
    # Digits are a time only if the name says so or they never go back: ten-digit ids are common.
    is_rising = texts.is_sorted() and texts[-1] < "4" and not names.suggests_code(column.name)
    if not (is_named or is_rising or names.has(column.name, names.TIME)):
        return ()
    patterns = _DIGIT_PATTERNS.get(texts.str.len_bytes().mode().min(), ())  # type: ignore[arg-type]
    return (*(reversed(patterns) if "hour" in names.spelled(column.name) else patterns), None)


def _event_clock(clocks: list[Clock], found: Sample, fewest: int) -> Clock | None:
    def distinct(clock: Clock) -> int:
        """A busy log's first rows may span only a few hours."""
        later = {
            value for rows in found.later if clock.column in rows for value in rows[clock.column].cast(str)
        }
        return max(clock.times.n_unique(), len(later))

    def rank(clock: Clock) -> tuple[bool, bool, bool, int]:
        is_usual, is_sorted = (
            names.spelled(clock.column) in names.TIMES[:-1],
            clock.times.drop_nulls().is_sorted(),
        )
        keys = [] if is_sorted else names.among(found.rows.columns, names.USERS + names.ITEMS)
        is_fixed = any(
            found.rows[[key, clock.column]].n_unique() == found.rows[key].n_unique() < len(clock.times) / 2
            for key in keys
        )
        return (
            is_usual,
            not (is_fixed or names.has(clock.column, names.OTHER_EVENT)),
            is_sorted,
            distinct(clock),
        )

    filled = [clock for clock in clocks if clock.times.count() >= MOST * len(clock.times)]
    best = max((clock for clock in filled if distinct(clock) >= fewest), key=rank, default=None)
    if best is None or best.question:
        return best
    alike = [c for c in filled if not c.question and ((c.times - best.times).abs() < timedelta(days=2)).all()]
    is_usual, is_of_row, is_sorted, _ = rank(best)
    if not (is_usual or (is_of_row and (is_sorted or sum(rank(clock)[1] for clock in filled) <= len(alike)))):
        candidates = ", ".join(clock.column for clock in filled)
        raise InputError(f"its time is not evident. Give --time, one of: {candidates}; or --exclude them")
    finest = max(alike, key=distinct)
    return finest if not is_usual and distinct(finest) > 10 * distinct(best) else best
