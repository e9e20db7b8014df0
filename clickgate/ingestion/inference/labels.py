"""Finds what is to be predicted: a click, a quantity, or clicks out of impressions."""

from typing import NamedTuple

import polars as pl

from clickgate.config.schema import TaskName
from clickgate.errors import InputError
from clickgate.ingestion.aggregated import aggregates
from clickgate.ingestion.inference import reports
from clickgate.ingestion.inference.sample import MOST, Sample, as_categories
from clickgate.ingestion.rows import binary_labels
from clickgate.ingestion.values import names, numbers
from clickgate.ingestion.values.chunks import ONE_IMPRESSION
from clickgate.ingestion.values.labels import EMPTY_LABEL
from clickgate.ingestion.values.names import among, has

_MANY_TARGETS = 20
_SLATE = r"^\[?([^\s,|]+[-:_])?[01]([\s,|]+([^\s,|]+[-:_])?[01])+\]?$"
"""Matches the labels of several impressions in one cell, such as `N54-1 N31-0` or `[1, 0]`."""


class Target(NamedTuple):
    """What every column is judged against."""

    task: TaskName
    label: str
    clicks: pl.Series
    """For each row 0 or 1: the click, or whether the target or the click rate is above its median."""
    impressions: str | None = None


def amounts(column: pl.Series, found: Sample) -> pl.Series:
    return numbers.parse(as_categories(column), found.decimal)[0].fill_nan(None)


def choose(rows: pl.DataFrame, found: Sample, task: TaskName | None, given: dict[str, str]) -> Target:
    """Find the label. `given` has the label and the impressions, where the user has named them."""
    label, total = given.get("label"), given.get("impressions")
    binary = [column.name for column in rows if not label and _is_binary(column, found)]
    if task != "regression" and (pair := reports.count_columns(rows, found, label, total, binary)):
        return of_report(found, *pair)
    if total:
        raise InputError(f"no count of clicks stays within {total!r}. Give the right one as --label")
    return _single(found, label or _label(rows.columns, binary, found, task), task)


def of_report(found: Sample, label: str, total: str) -> Target:
    clicks, shown = (aggregates.counts(found.rows[name], found.decimal) for name in (label, total))
    return Target("binary", label, _above_median((clicks / shown).fill_nan(None)), total)


def _is_binary(column: pl.Series, found: Sample) -> bool:
    labels = binary_labels(column, found.source.labels).drop_nulls()
    return len(labels) >= MOST * len(column) and labels.clip(0, 1).n_unique() == 2


def _above_median(values: pl.Series) -> pl.Series:
    return (values > values.median()).cast(pl.Int8)


def _label(columns: list[str], binary: list[str], found: Sample, task: TaskName | None) -> str:
    named = [name for name in among(columns, names.LABELS) if task != "regression" or name not in binary]
    binary = [] if task == "regression" else binary
    if named or (found.source.header and binary[:1] == columns[:1]):
        return (named or binary)[0]
    counts = among(columns, " ".join(names.CLICKS[:2]))
    rivals = [name for name in columns if name not in binary and (name in counts or has(name, names.EVENT))]
    if len(binary) == 1 and names.suggests_label(binary[0]):
        return binary[0]
    if len(binary) == 1 and not rivals and not has(binary[0], names.ATTRIBUTE):
        found.warnings.append(f"{binary[0]} is the label only because no other column holds just 0 and 1")
        return binary[0]
    for name in () if binary else columns:
        _refuse_slates(found.rows[name])
    candidates = [*rivals, *binary] if rivals or binary[1:] else columns
    raise InputError(f"its label is not evident. Give --label, one of: {', '.join(candidates[:30])}")


def _refuse_slates(column: pl.Series) -> None:
    texts = as_categories(column).drop_nulls()
    if 2 * texts.str.contains(_SLATE).sum() > len(texts):
        raise InputError(
            f"{column.name} labels several impressions at once, as in {texts[0][:40]!r}. {ONE_IMPRESSION}"
        )


def _single(found: Sample, label: str, task: TaskName | None) -> Target:
    column = found.rows[label]
    labels, targets = binary_labels(column, found.source.labels).clip(0, 1), amounts(column, found)
    is_numeric = targets.count() >= MOST * len(column)
    if task != "regression" and labels.count() >= MOST * len(column):
        if labels.min() == 1 and found.size == len(labels):
            raise InputError(f"by {label!r} every row is a click; the log must have the other rows too")
        return Target("binary", label, labels)
    if is_numeric and (task == "regression" or (task is None and targets.n_unique() >= _MANY_TARGETS)):
        return Target("regression", label, _above_median(targets))
    _refuse_slates(column)
    usable = targets if task == "regression" else labels
    examples = as_categories(column).filter(usable.is_null()).unique(maintain_order=True).head(5).to_list()
    if examples == [None] and task != "regression":
        raise InputError(f"the label {label!r} is empty in {usable.null_count():,} rows; {EMPTY_LABEL}")
    fix = "name another with --label, or say what each value means, as in source.labels={click: 1, view: 0}"
    if is_numeric:
        fix = "give --task regression if it is a quantity, or --impressions if it counts clicks"
    expected = "numbers" if task == "regression" else "0/1, -1/1, true/false or yes/no"
    raise InputError(f"the label {label!r} holds {examples}, not {expected}; {fix}")
