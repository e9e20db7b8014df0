"""Reads times as logs spell them: in ISO 8601, as epoch numbers, or in a configured pattern."""

import re
from datetime import UTC, datetime
from functools import cache
from zoneinfo import available_timezones

import polars as pl

from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.values import cells

EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)

_ISO = (
    r"(?i)^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)"
    r"(?:[T ]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)? ?(?<half>[AP]M\b)?"
    r" ?(?:(?<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)(?:\[.+\])?|(?<place>[a-z]+/[\w/+-]+))?)?$"
)
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
_COMPACT_HOUR = r"^20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d$"
_TRIED_ROWS = 1_000
# Digits before the point of seconds, milli-, micro- and nanoseconds since 1970, from 2001 to 2096.
# From 1982 to 2001 there is one fewer, and the first is 4 or more.
_EPOCH_DIGITS = [10, 13, 16, 19]
_zones = cache(available_timezones)


def parse(values: pl.Series, settings: Source) -> pl.Series:
    """The values as UTC times, with null where a value is missing or is no time."""
    if values.dtype in (pl.Date, pl.Datetime):
        times = _in_utc(values, settings)
    elif not settings.time_format and (usual := _in_usual_form(values)) is not None:
        times = usual
    else:
        texts = values.to_frame("text").select(cells.category(pl.col("text"))).to_series()
        times = _patterned(texts, settings) if settings.time_format else _unpatterned(texts, settings)
    return times.set(~times.is_between(EARLIEST, LATEST).fill_null(True), None).alias(values.name)


def settled(values: pl.Series, lines: pl.Series, settings: Source) -> Source:
    """`settings`, with a pattern if the times end in the year and days past the 12th show their order."""
    if settings.time_format or not (values.dtype == pl.String or values.dtype.is_integer()):
        return settings
    values = values.cast(pl.String)
    if values.head(_TRIED_ROWS).count() and values.head(_TRIED_ROWS).str.contains(_COMPACT_HOUR).all():
        raise InputError(
            f"its times, such as {values.drop_nulls()[0]}, look like year, month, day and hour, but as epoch "
            "seconds they lie after 2032. Set source.time_format to '%Y%m%d%H' or '%s'"
        )
    year_last = values.str.strip_chars().str.contains(_YEAR_LAST)
    if 2 * year_last.sum() <= year_last.count():
        return settings
    place = year_last.arg_true()[0]
    example = values[place].strip()
    day_first, month_first = patterns = _year_last_patterns(example)
    readings = [settings.model_copy(update={"time_format": pattern}) for pattern in patterns]
    fits = [parse(values, reading).is_not_null() for reading in readings]
    only = [int((fit & ~other).sum()) for fit, other in zip(fits, reversed(fits), strict=True)]
    # One stray row must not decide for all the others, and in 14-10-21 even the year may come first.
    if min(only) == 0 and max(only) >= max(len(values) / 100, 1) and "%Y" in day_first:
        return readings[only.index(max(only))]
    raise InputError(
        f"line {lines[place]:,} has the time {example[:40]!r}, which may put the day or the month first. "
        f"Set source.time_format to {day_first!r} or {month_first!r}"
    )


def _year_last_patterns(value: str) -> tuple[str, str]:
    """The day-first and the month-first strftime pattern for a time such as 01/02/2024 13:00."""
    parts = pl.Series([value]).str.extract_groups(_YEAR_LAST + "(.*)")[0]
    mark, year = parts["2"], "%Y" if len(parts["4"]) == 4 else "%y"
    clock = pl.Series([parts["5"]]).str.replace_all("%", "%%", literal=True)
    hour = "%I" if clock.str.contains("(?i)[AP]M")[0] else "%H"
    for found, code in (
        (r"\d\d?:\d\d", f"{hour}:%M"),
        (r"%M:\d\d(\.\d+)?", "%M:%S%.f"),
        (r"(?i)\b[AP]M", "%p"),
        (r"[+-]\d\d:?\d\d$", "%z"),
    ):
        clock = clock.str.replace(found, code)
    return f"%d{mark}%m{mark}{year}{clock[0]}", f"%m{mark}%d{mark}{year}{clock[0]}"


def _in_utc(times: pl.Series, settings: Source) -> pl.Series:
    if getattr(times.dtype, "time_zone", None) is None:
        # The hour that a clock change repeats or skips has no one meaning, so its rows are bad rows.
        times = times.cast(pl.Datetime("us")).dt.replace_time_zone(
            settings.time_zone, ambiguous="null", non_existent="null"
        )
    return times.dt.convert_time_zone("UTC").dt.cast_time_unit("us")


def _patterned(texts: pl.Series, settings: Source) -> pl.Series:
    spelled, pattern = texts, settings.time_format or ""
    if "%H" in pattern and "%M" not in pattern:
        spelled, pattern = texts + ":00", pattern + ":%M"
    try:
        times = spelled.str.to_datetime(pattern.replace(".%f", "%.f"), time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"source.time_format {settings.time_format!r} is no usable pattern: {error}"
        ) from None
    times = _in_utc(times, settings)
    if times.null_count() > texts.null_count() and not re.match(r"%Y.%d", pattern):
        # Side tables and clicks often come from other systems, and ISO 8601 has one meaning only.
        times = times.fill_null(_iso(texts, settings))
    return times


def _unpatterned(texts: pl.Series, settings: Source) -> pl.Series:
    is_number = texts.str.contains(r"^\d+(?:[.,]\d+)?$")
    if is_number.all():
        return _epoch(texts)
    iso = _iso(texts, settings)
    return iso.zip_with(~is_number.fill_null(False), _epoch(texts)) if is_number.any() else iso


def _epoch(texts: pl.Series) -> pl.Series:
    parts = texts.str.extract_groups(r"^(?<whole>[1-9]\d*)(?:[.,](?<fraction>\d+))?$").struct.unnest()
    whole = pl.when(pl.col("whole") >= "4").then("0" + pl.col("whole")).otherwise("whole")
    # Moving the point as text is exact, where a float would round nanoseconds.
    digits = pl.concat_str(whole, pl.col("fraction").fill_null("")).str.pad_end(16, "0").str.head(16)
    micros = pl.when(whole.str.len_bytes().is_in(_EPOCH_DIGITS)).then(digits)
    return parts.select(micros.cast(pl.Int64, strict=False).cast(cells.TIME_TYPE)).to_series()


def _in_usual_form(texts: pl.Series) -> pl.Series | None:
    """Read the commonest form of ISO 8601 at a fraction of the cost. Gives None if any has another form."""
    if texts.dtype != pl.String or not texts.head(1).str.contains("T", literal=True).all():
        return None
    usual = texts.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
    return usual.cast(cells.TIME_TYPE) if usual.null_count() == texts.null_count() else None


def _iso(texts: pl.Series, settings: Source) -> pl.Series:
    if (usual := _in_usual_form(texts)) is not None:
        return usual
    parts = texts.str.extract_groups(_ISO).struct.unnest()
    hour = pl.col("hour").fill_null("0").cast(pl.Int32, strict=False)
    half = pl.col("half").str.to_uppercase()
    clock = pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        "year",
        "month",
        "day",
        pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "PM")),
        *(pl.col(name).fill_null("00") for name in ("minute", "second", "fraction")),
    )
    offset = pl.col("zone").str.extract(r"([+-].*)").fill_null("+00")
    local, zoned = parts.select(
        local=clock.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
        zoned=(clock + offset).str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", strict=False),
    )
    times = _in_utc(local, settings).zip_with(parts["zone"].is_null(), zoned.cast(cells.TIME_TYPE))
    times = times.set(parts["place"].is_not_null(), None)
    for place in _zones().intersection(parts["place"].unique()) if parts["place"].count() else ():
        there = _in_utc(local, settings.model_copy(update={"time_zone": place}))
        times = there.zip_with(parts["place"].eq_missing(place), times)
    return times
