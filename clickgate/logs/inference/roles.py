"""Finds the label, the id and the weight."""

import itertools
from typing import NamedTuple

import polars as pl

from clickgate.config.schema import TaskName
from clickgate.errors import InputError
from clickgate.logs import aggregates, cells, numbers
from clickgate.logs.inference import names
from clickgate.logs.inference.sample import Sample
from clickgate.logs.rows import EMPTY_LABEL, ROUNDED_ID, binary_labels

MOST = 0.95
_MANY_TARGETS = 20


class Target(NamedTuple):
    """What every column is judged against."""

    task: TaskName
    label: str
    impressions: str | None
    clicks: pl.Series
    """0 or 1 a row: the click, or whether the target or the click rate is above its median."""
    rarer_share: float
    """How many impressions of the rarer class there are to a row."""


def as_categories(column: pl.Series) -> pl.Series:
    cell = cells.column(column.name)
    flat = cell.list.join(",") if isinstance(column.dtype, pl.List) else cell
    return column.to_frame().select(cells.category(flat).alias(column.name)).to_series()


def _amounts(column: pl.Series, decimal: str) -> pl.Series:
    return numbers.parse(as_categories(column), decimal)[0].fill_nan(None)


def target(
    rows: pl.DataFrame, found: Sample, task: TaskName | None, decimal: str, named: dict[str, str]
) -> Target:
    """`named` has the label and the impressions, where the user has given them."""
    label, impressions = named.get("label"), named.get("impressions")
    read = {} if label else {c.name: binary_labels(c, found.source.labels).clip(0, 1) for c in rows}
    binary = [
        name for name, c in read.items() if c.count() >= MOST * len(c) and c.drop_nulls().n_unique() == 2
    ]
    # Beside a row's own label, counts of clicks and of impressions are history.
    flags = {name for name in binary if names.suggests_label(name) or names.spelled(name) in names.LABELS}
    counts = (
        [label] if label and impressions else names.having([label] if label else rows.columns, names.CLICKS)
    )
    totals = [impressions] if impressions else names.having(rows.columns, names.IMPRESSIONS)
    for clicks, shown in itertools.product(counts, totals) if task != "regression" else ():
        if counted := (impressions or flags <= {clicks}) and _counted(
            found, clicks, shown, decimal, impressions
        ):
            return counted
    if impressions:
        raise InputError(f"no count of clicks stays within {impressions!r}. Give the right one as --label")
    return _single(found, label or _label(rows, binary, found, task), task, decimal)


def _counted(found: Sample, label: str, total: str, decimal: str, given: str | None) -> Target | None:
    """None unless the rows are aggregated: so many clicks out of so many impressions."""
    clicks, shown = _amounts(found.rows[label], decimal), _amounts(found.rows[total], decimal)
    clicks = clicks.fill_null(0) if "" in found.source.labels else clicks
    if (aggregates.is_count(clicks) & aggregates.is_count(shown) & (clicks <= shown)).sum() < MOST * len(
        shown
    ):
        return None
    several = (clicks > 1).sum() if names.has(total, "imp") else (clicks > 1).sum() > len(clicks) / 100
    if not (given or several or (names.spelled(label) not in names.LABELS and (shown > 1).any())):
        found.warnings.append(f"if {label} counts the clicks out of {total}, give --impressions {total}")
        return None
    rates = (clicks / shown).fill_nan(None)
    rarer = min(clicks.sum(), (shown - clicks).sum()) / len(clicks)
    return Target("binary", label, total, (rates > rates.median()).cast(pl.Int8), float(rarer))


def _label(rows: pl.DataFrame, binary: list[str], found: Sample, task: TaskName | None) -> str:
    named = [n for n in names.among(rows.columns, names.LABELS) if task != "regression" or n not in binary]
    binary = [] if task == "regression" else binary
    if named or (found.source.header and binary[:1] == rows.columns[:1]):
        return (named or binary)[0]
    rivals = [name for name in rows.columns if name not in binary and names.may_hold_clicks(name)]
    if len(binary) == 1 and names.suggests_label(binary[0]):
        return binary[0]
    if len(binary) == 1 and not rivals and not names.has(binary[0], names.ATTRIBUTE):
        found.warnings.append(f"{binary[0]} is the label only because no other column holds just 0 and 1")
        return binary[0]
    candidates = [*rivals, *binary] if rivals or binary[1:] else rows.columns
    raise InputError(f"its label is not evident. Give --label, one of: {', '.join(candidates[:30])}")


def _single(found: Sample, label: str, task: TaskName | None, decimal: str) -> Target:
    column = found.rows[label]
    labels, targets = binary_labels(column, found.source.labels).clip(0, 1), _amounts(column, decimal)
    is_numeric = targets.count() >= MOST * len(column)
    if task != "regression" and labels.count() >= MOST * len(column):
        if labels.min() == 1 and found.size == len(labels):
            raise InputError(
                f"by {label!r} every row is a click; give a log that has the other impressions too"
            )
        rate = labels.sum() / labels.count()
        return Target("binary", label, None, labels, float(min(rate, 1 - rate)))
    if is_numeric and (task == "regression" or (task is None and targets.n_unique() >= _MANY_TARGETS)):
        above = (targets > targets.median()).cast(pl.Int8)
        return Target("regression", label, None, above, float(above.sum() / above.count()))
    usable = targets if task == "regression" else labels
    examples = as_categories(column).filter(usable.is_null()).unique(maintain_order=True).head(5).to_list()
    if examples == [None] and task != "regression":
        raise InputError(f"the label {label!r} is empty in {usable.null_count():,} rows; {EMPTY_LABEL}")
    fix = "name another with --label, or say what each value means, as in source.labels={click: 1, view: 0}"
    fix = (
        "give --task regression if it is a quantity, or --impressions if it counts clicks"
        if is_numeric
        else fix
    )
    expected = "numbers" if task == "regression" else "0/1, -1/1, true/false or yes/no"
    raise InputError(f"the label {label!r} holds {examples}, not {expected}; {fix}")


def row_id(rows: pl.DataFrame) -> str | None:
    """A column named like an id of rows, whose value is exact and only ever repeats in a repeated row."""
    for name in names.among(rows.columns, names.ROW_IDS):
        ids = as_categories(rows[name])
        repeated = rows.filter(ids.is_duplicated() & ids.is_not_null())
        is_exact = ids.count() >= MOST * len(ids) and not ids.str.contains(ROUNDED_ID).any()
        if is_exact and repeated.n_unique() == repeated[name].n_unique():
            return name
    return None


def weight(rows: pl.DataFrame, decimal: str) -> str | None:
    named = names.among(rows.columns, names.WEIGHTS)
    return next(
        (name for name in named if (_amounts(rows[name], decimal) >= 0).sum() >= MOST * rows.height), None
    )
