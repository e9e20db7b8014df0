"""Whether a column holds quantities, categories or lists, or should be left out, and why."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clickgate.config.schema import RESERVED, Kind, TaskName
from clickgate.logs import cells, numbers
from clickgate.logs.inference import leaks, names

_NEARLY_ALL = 0.98
_FEW_VALUES = 20
_MIN_ROWS = 50
_SMOOTH = 0.5
_ID_GAIN = 0.01
_SEPARATORS = ",|;"


@dataclass(frozen=True)
class Evidence:
    """What every column is judged against."""

    clicks: pl.Series
    """0 or 1 a row; for regression, whether the target is above its median."""
    task: TaskName
    decimal: str
    separator: str


@dataclass(frozen=True)
class Judgement:
    kind: Kind | None
    """None leaves the column out."""
    reason: str = ""
    auc: float = 0.5
    distinct: int = 0


def judge(column: pl.Series, evidence: Evidence) -> Judgement:
    name = column.name
    if name in RESERVED:
        return Judgement(None, "its name is reserved")
    if is_list(column, evidence.separator):
        found = _list_kind(column)
    else:
        found = _single_kind(as_categories(column), evidence)
    if found.kind is None:
        return found
    if names.suggests_outcome(name):
        return Judgement(None, "its name marks it as an outcome of the impression")
    if names.suggests_prediction(name):
        return Judgement(None, "its name marks it as a model's output")
    return found


def as_categories(column: pl.Series) -> pl.Series:
    cell = cells.column(column.name)
    flat = cell.list.join(",") if isinstance(column.dtype, pl.List) else cell
    return column.to_frame().select(cells.category(flat).alias(column.name)).to_series()


def is_list(column: pl.Series, separator: str) -> bool:
    """A list's values recur in other combinations. The halves of `[100,1k)` or `Paris, France` do not."""
    if isinstance(column.dtype, pl.List):
        return bool((column.list.len() > 1).any())
    if column.dtype != pl.String or column.str.contains(separator, literal=True).sum() < 0.02 * len(column):
        return False
    distinct = column.drop_nulls().unique()
    parts = distinct.str.split(separator)
    is_decimal = separator == "," and distinct.str.contains(r"^[+-]?[\d.]*(,\d+)?$").all()
    if is_decimal and not names.spelled(column.name).endswith(("tag", "tags", "ids")):
        return False
    if distinct.str.contains(r"^[\[(].*[\])]$").sum() > len(distinct) / 2 and (parts.list.len() <= 2).all():
        return False
    values = parts.explode().str.strip_chars()
    return len(values) >= 3 * values.n_unique() and bool((parts.list.len() > 1).any())


def list_separator(rows: pl.DataFrame) -> str:
    texts = [column for column in rows.iter_columns() if column.dtype == pl.String]
    return max(_SEPARATORS, key=lambda separator: sum(is_list(column, separator) for column in texts))


def _list_kind(column: pl.Series) -> Judgement:
    if isinstance(column.dtype, pl.List):
        values = column.head(10_000).explode().drop_nulls()
        if values.str.contains(r".:[+-]?[\d.]+([eE][+-]?\d+)?$").all():
            return Judgement("sparse")
    return Judgement("multi")


def _single_kind(values: pl.Series, evidence: Evidence) -> Judgement:
    present = values.drop_nulls()
    distinct = present.n_unique()
    if values.n_unique() <= 1:
        return Judgement(None, "it has one value only" if distinct else "it is empty")
    parsed, wrong = numbers.parse(values, evidence.decimal)
    parsed = parsed.set(~parsed.is_finite().fill_null(True), None)
    strengths = [leaks.of_categories(values, evidence.clicks)]
    is_quantity = False
    if wrong.sum() <= (1 - _NEARLY_ALL) * len(present) and parsed.count():
        strengths.append(leaks.of_numbers(parsed, evidence.clicks))
        is_quantity = _is_quantity(present, parsed.drop_nulls(), strengths[0].auc - strengths[1].auc)
    if not is_quantity and len(present) >= _MIN_ROWS and distinct >= _NEARLY_ALL * len(present):
        return Judgement(None, "it is unique per row")
    for strength in strengths:
        if suspicion := strength.suspicion(evidence.task):
            return Judgement(None, suspicion)
    return Judgement("numeric" if is_quantity else "categorical", auc=strengths[0].auc, distinct=distinct)


def _is_quantity(texts: pl.Series, values: pl.Series, gain_as_category: float) -> bool:
    name = texts.name
    if names.suggests_code(name) or texts.str.contains(r"^0\d+$|^\d{16,}$").any():
        return False
    if (values != values.floor()).any():
        return True
    if len(values) >= _MIN_ROWS and values.is_sorted() and values.is_unique().all():
        return False  # It counts the rows.
    if names.suggests_quantity(name):
        return True
    counts = values.alias("value").value_counts().sort("value")["count"].log().to_numpy()
    if len(counts) <= _FEW_VALUES or gain_as_category > _ID_GAIN:
        return False
    if len(counts) > len(values) / 2:
        # Too few repeats to compare frequencies. Amounts crowd at one end of their range; ids spread over it.
        low, middle, high = np.quantile(values.to_numpy(), [0.01, 0.5, 0.99])
        return bool(middle - low < 0.3 * (high - low))
    # Neighbouring amounts are about equally common; neighbouring ids have nothing to do with each other.
    return bool(
        counts[1:].std() and counts[:-1].std() and np.corrcoef(counts[1:], counts[:-1])[0, 1] > _SMOOTH
    )
