"""Finds the label, the time, the id and the weight."""

from dataclasses import dataclass

import polars as pl

from clickgate.config.schema import TaskName
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.logs import numbers, times
from clickgate.logs.inference import names
from clickgate.logs.inference.kinds import as_categories
from clickgate.logs.rows import binary_labels

_MOST = 0.95
_TRIED_ROWS = 2_000
_MANY_TARGETS = 20
_MIN_TIMES = 10
"""Splits never divide a timestamp, so fewer distinct times cannot be split well."""
_WORD_PATTERNS = ("%d/%b/%Y:%H:%M:%S %z", "%d %b %Y %H:%M:%S", "%a, %d %b %Y %H:%M:%S GMT")
_DIGIT_PATTERNS = {
    8: ("%Y%m%d", "%y%m%d%H"),
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}


@dataclass(frozen=True)
class Clock:
    """A column that holds times."""

    column: str
    pattern: str | None
    times: pl.Series
    question: str | None = None
    """What only the user can settle."""


def is_binary(column: pl.Series) -> bool:
    labels = binary_labels(column)
    return labels.count() >= _MOST * len(column) and labels.drop_nulls().clip(0, 1).n_unique() == 2


def label(rows: pl.DataFrame, task: TaskName | None, *, has_header: bool) -> str:
    named = names.among(rows.columns, names.LABELS)
    if task == "regression":
        named = [name for name in named if not is_binary(rows[name])]
    if named:
        return named[0]
    binary = [column.name for column in rows.iter_columns() if task != "regression" and is_binary(column)]
    if len(binary) == 1 or (binary[:1] == rows.columns[:1] and not has_header):
        return binary[0]
    raise InputError(
        f"its label is not evident. Give --label, one of: {', '.join((binary or rows.columns)[:30])}"
    )


def task_and_clicks(column: pl.Series, task: TaskName | None, decimal: str) -> tuple[TaskName, pl.Series]:
    """The task, and 0 or 1 for each labelled row: the click, or whether the target is above its median."""
    labels = binary_labels(column)
    if task != "regression" and labels.count() >= _MOST * len(column):
        return "binary", labels.clip(0, 1)
    targets = numbers.parse(as_categories(column), decimal)[0].fill_nan(None)
    is_numeric = targets.count() >= _MOST * len(column)
    if is_numeric and (task == "regression" or (task is None and targets.n_unique() >= _MANY_TARGETS)):
        return "regression", (targets > targets.median()).cast(pl.Int8)
    usable = targets if task == "regression" else labels
    examples = as_categories(column).filter(usable.is_null()).unique(maintain_order=True).head(5).to_list()
    fix = "give --task regression if it is a quantity" if is_numeric else "name another with --label"
    expected = "numbers" if task == "regression" else "0/1, -1/1, true/false or yes/no"
    raise InputError(f"the label {column.name!r} holds {examples}, not {expected}; {fix}")


def clock(column: pl.Series, lines: pl.Series, *, is_named: bool = False) -> Clock | None:
    """None unless most of the column's values are times. `is_named`: the user says that they are."""
    if column.dtype.is_nested():
        return None
    for pattern in _patterns(column, is_named):
        try:
            settings = times.settled(column, lines, Source(time_format=pattern))
        except InputError as ambiguity:
            return Clock(column.name, None, as_categories(column), question=str(ambiguity))
        tried = column.drop_nulls().head(_TRIED_ROWS)
        if len(tried) and times.parse(tried, settings).count() >= _MOST * as_categories(tried).count() > 0:
            return Clock(column.name, settings.time_format, times.parse(column, settings))
    return None


def _patterns(column: pl.Series, is_named: bool) -> tuple[str | None, ...]:
    """None stands for ISO 8601 and epoch numbers. For digits it is last: 2024013009 is an epoch time too."""
    texts = as_categories(column).drop_nulls()
    if column.dtype.is_temporal() or texts.str.contains(r"^\d+([.,]\d+)?$").sum() <= len(texts) / 2:
        return (None, *_WORD_PATTERNS)
    # Digits are a time only if the name says so or they never go back: ten-digit ids are common.
    if not (
        is_named
        or names.suggests_time(column.name)
        or (texts.is_sorted() and not names.suggests_code(column.name))
    ):
        return ()
    patterns = _DIGIT_PATTERNS.get(texts.str.len_bytes().mode().min(), ())  # type: ignore[arg-type]
    return (*(reversed(patterns) if "hour" in names.spelled(column.name) else patterns), None)


def event_clock(clocks: list[Clock]) -> Clock | None:
    """The one that says when the impression happened, as opposed to when the user signed up or clicked."""

    def merit(candidate: Clock) -> tuple[bool, bool, int]:
        is_usual = names.spelled(candidate.column) in names.TIMES[:-1]
        return is_usual, candidate.times.drop_nulls().is_sorted(), candidate.times.n_unique()

    usable = [
        c for c in clocks if c.times.count() >= _MOST * len(c.times) and c.times.n_unique() >= _MIN_TIMES
    ]
    return max(usable, key=merit, default=None)


def row_id(rows: pl.DataFrame) -> str | None:
    """A column named like an id of rows, whose value only ever repeats in a repeated row."""
    for name in names.among(rows.columns, names.ROW_IDS):
        ids = as_categories(rows[name])
        repeated = rows.filter(ids.is_duplicated() & ids.is_not_null())
        if ids.count() >= _MOST * len(ids) and repeated.n_unique() == repeated[name].n_unique():
            return name
    return None


def weight(rows: pl.DataFrame, decimal: str) -> str | None:
    for name in names.among(rows.columns, names.WEIGHTS):
        if (numbers.parse(as_categories(rows[name]), decimal)[0] >= 0).sum() >= _MOST * rows.height:
            return name
    return None
