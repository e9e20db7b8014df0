"""Decides whether a column holds quantities, categories or lists, or should be left out, and why."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
import polars as pl

from clickgate.config.schema import RESERVED, Kind
from clickgate.ingestion.inference import leaks, lists
from clickgate.ingestion.inference.histories import listed_column
from clickgate.ingestion.inference.labels import Target
from clickgate.ingestion.inference.sample import as_categories
from clickgate.ingestion.values import names, numbers, numerals
from clickgate.ingestion.values.names import has

_NEARLY_ALL, _FEW_VALUES, _MIN_ROWS, _SMOOTH, _ID_GAIN = 0.98, 20, 50, 0.5, 0.01


class Judgement(NamedTuple):
    kind: Kind | None
    """The kind of field that it makes. None leaves the column out."""
    reason: str | None = None
    """Why it is left out or, if it is kept, why it might have been."""
    auc: float = 0.5
    distinct: int = 0
    separator: str | None = None
    is_outcome: bool = False
    """It is left out as something that follows the impression, so it could be an objective."""
    listed: str | None = None
    """For a history, the column whose values it lists."""


def judge(column: pl.Series, target: Target, decimal: str) -> Judgement:
    name = column.name
    if name in RESERVED:
        return Judgement(None, "its name is reserved")
    found = _list_kind(column, decimal) or _single_kind(as_categories(column), target, decimal)
    # A share of something is a proportion, while a flag of that name says that the user shared the item.
    is_proportion = (
        has(name, "(^|_)share$") and not names.suggests_outcome(name[:-5]) and found.kind == "numeric"
    )
    if (
        found.kind
        and names.suggests_outcome(name)
        and not (is_proportion and _has_fractions(column, decimal))
    ):
        return Judgement(None, "its name marks it as an outcome of the impression", is_outcome=True)
    if found.kind and has(name, names.PREDICTION):
        return Judgement(None, "its name marks it as a model's output")
    return found


def with_histories(
    judged: dict[str, Judgement], rows: pl.DataFrame, categories: Sequence[pl.Series], decimal: str
) -> dict[str, Judgement]:
    """`judged`, with the lists of the values of one of `categories` marked, whatever their names suggest."""
    found = dict(judged)
    for name in (
        name for name, one in judged.items() if one.kind in ("multi", None) and name not in RESERVED
    ):
        own = judged[name] if judged[name].kind else _list_kind(rows[name], decimal) or _rare_ids(rows[name])
        if own and own.kind == "multi" and (listed := listed_column(rows[name], own.separator, categories)):
            found[name] = own._replace(listed=listed)
    return found


def _rare_ids(column: pl.Series) -> Judgement | None:
    """Ids that seldom recur show that they are a list only by being another column's."""
    marks = (
        mark
        for mark in ",|;"
        if column.dtype == pl.String and lists.mostly(column, f"[{mark}].+[{mark}]", 0.1)
    )
    return next((Judgement("multi", separator=mark) for mark in marks), None)


def sections(fields: dict[str, Judgement]) -> dict[str, Any]:
    """The settings that list these fields by their kind."""
    found: dict[str, Any] = {
        kind + "s" * (kind == "vector"): [
            n for n, one in fields.items() if one.kind == kind and not one.listed
        ]
        for kind in get_args(Kind)
    }
    found["histories"] = {name: one.listed for name, one in fields.items() if one.listed}
    return {section: own for section, own in found.items() if own}


def _has_fractions(column: pl.Series, decimal: str) -> bool:
    return bool((numbers.parse(column, decimal)[0] % 1 > 0).any())


def _list_kind(column: pl.Series, decimal: str) -> Judgement | None:
    if separator := lists.separator_of(column, decimal):
        column = lists.split(column, separator)
    if not isinstance(column.dtype, pl.List) or not (column.list.len() > 1).any():
        return None
    values = column.head(10_000).explode().drop_nulls()
    if separator in (None, " ") and values.str.contains(r".:[+-]?[\d.]+([eE][+-]?\d+)?$").all():
        return Judgement("sparse")
    if not lists.mostly(values, lists.MEASURE):
        return Judgement("multi", separator=separator)
    if lists.mostly(values, ":") or column.list.len().replace(0, None).drop_nulls().n_unique() > 1:
        return Judgement(None, "it holds lists of numbers that are not vectors of one length")
    return Judgement("vector")


def _single_kind(values: pl.Series, target: Target, decimal: str) -> Judgement:
    present = values.drop_nulls()
    distinct = present.n_unique()
    if values.n_unique() <= 1:
        return Judgement(None, "it has one value only" if distinct else "it is empty")
    parsed, wrong = numbers.parse(values, decimal)
    parsed = parsed.set(~parsed.is_finite().fill_null(True), None)
    is_numeric = bool(wrong.sum() <= (1 - _NEARLY_ALL) * len(present) and parsed.count())
    units = (
        present.str.extract(f"({numerals.UNIT})").drop_nulls().unique().sort() if is_numeric else present[:0]
    )
    if len(units) > 1:
        return Judgement(None, f"it holds amounts in several units ({', '.join(units[:5])})")
    as_category = leaks.of_categories(values, target)
    as_number = leaks.of_numbers(parsed, target) if is_numeric else leaks.Strength()
    is_ordered = is_numeric and as_category.auc - as_number.auc <= _ID_GAIN
    is_quantity = is_numeric and (
        len(units) == 1 or _is_quantity(present, parsed.drop_nulls(), is_ordered=is_ordered)
    )
    if not is_quantity and len(present) >= _MIN_ROWS and distinct >= _NEARLY_ALL * len(present):
        return Judgement(None, "it is unique per row")
    suspicion = as_category.suspicion or as_number.suspicion
    if suspicion and (is_quantity or leaks.is_outcome(values, target, as_category, is_ordered=is_ordered)):
        return Judgement(None, f"it predicts the label suspiciously well ({suspicion})", is_outcome=True)
    return Judgement("numeric" if is_quantity else "categorical", suspicion, as_category.auc, distinct)


def _is_quantity(texts: pl.Series, values: pl.Series, *, is_ordered: bool) -> bool:
    if has(texts.name, names.CODE) or texts.str.contains(r"^0\d+$|^\d{16,}$").any():
        return False
    if (values != values.floor()).any():
        return True
    least, low, middle, high, most = np.quantile(values.to_numpy(), [0, 0.01, 0.5, 0.99, 1])
    counts = values.alias("value").value_counts().sort("value")["count"].log().to_numpy()
    is_gapless = len(counts) >= 0.9 * (most - least + 1)
    counts_rows = len(values) >= _MIN_ROWS and values.is_sorted() and values.is_unique().all()
    # Benchmarks number the values of all fields in one series, so that a flag may be 5058 or 5059.
    if counts_rows or names.suggests_id(texts.name) or (is_gapless and least > 1_000 * len(counts)):
        return False
    if has(texts.name, names.QUANTITY) or len(counts) <= _FEW_VALUES or not is_ordered:
        return has(texts.name, names.QUANTITY)
    if len(counts) > len(values) / 2:
        # Too few repeats to compare frequencies. Amounts crowd at one end of their range; ids spread over it.
        return bool(middle - low < 0.3 * (high - low))
    # Neighbouring amounts are about equally common. Codes are given without gaps, to common and rare alike.
    chance = np.exp(-counts[1:] / 2)  # The standard error of a count's logarithm.
    is_jagged = is_gapless and np.median(np.abs(np.diff(counts)) - chance) > _SMOOTH
    varies = counts[1:].std() and counts[:-1].std()
    return bool(not is_jagged and varies and np.corrcoef(counts[1:], counts[:-1])[0, 1] > _SMOOTH)
