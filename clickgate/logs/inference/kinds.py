"""Whether a column holds quantities, categories or lists, or should be left out, and why."""

from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.config.schema import RESERVED, Kind
from clickgate.errors import InputError
from clickgate.logs import cells, numbers
from clickgate.logs.inference import leaks, names
from clickgate.logs.inference.roles import Target, as_categories

_NEARLY_ALL = 0.98
_FEW_VALUES = 20
_MIN_ROWS = 50
_SMOOTH = 0.5
_SEPARATORS = ",|;\x02^ "


class Judgement(NamedTuple):
    kind: Kind | None
    """None leaves the column out."""
    reason: str = ""
    """Why it is left out or, if it is kept, a warning."""
    auc: float = 0.5
    distinct: int = 0
    separator: str | None = None


def judge(column: pl.Series, target: Target, decimal: str) -> Judgement:
    name = column.name
    if name in RESERVED:
        return Judgement(None, "its name is reserved")
    found = _list_kind(column, decimal) or _single_kind(as_categories(column), target, decimal)
    if found.kind and (
        names.suggests_outcome(name)
        or (target.impressions and found.kind == "numeric" and names.has(name, names.SPEND))
    ):
        return Judgement(None, "its name marks it as an outcome of the impression")
    if found.kind and names.has(name, names.PREDICTION):
        return Judgement(None, "its name marks it as a model's output")
    return found


def decimal_mark(rows: pl.DataFrame, marks: pl.DataFrame) -> str:
    texts = (column.head(1_000) for column in rows if column.dtype == pl.String)
    amounts = [
        t
        for t in texts
        if t.str.contains(r"^[+-]?[\d.,]+$").sum() > t.count() / 2 and not _list_kind(rows[t.name], ",")
    ]
    mark = numbers.decimal_mark(rows.hstack(marks), [column.name for column in amounts]) or "."
    pairs = [
        t.name for t in amounts if not names.has(t.name, names.QUANTITY) and _list_kind(rows[t.name], ".")
    ]
    if pairs and any(
        t.str.contains(r"^\d+\.\d\d?$").any() and not names.has(t.name, "version") for t in amounts
    ):
        raise InputError(
            f"{pairs[0]} may hold lists, or numbers with a decimal comma while others have a point. "
            'Set source.decimal to "." or ","'
        )
    return mark


def _list_kind(column: pl.Series, decimal: str) -> Judgement | None:
    separator = None
    if column.dtype == pl.String:
        tried = sorted(
            _SEPARATORS, key=lambda one: (one == " ", -column.str.contains(one, literal=True).sum())
        )
        separator = next((one for one in tried if _is_list(column, one, decimal)), None)
        column = (
            column.to_frame().select(cells.split(pl.first(), separator)).to_series() if separator else column
        )
    if not isinstance(column.dtype, pl.List) or not (column.list.len() > 1).any():
        return None
    values = column.head(10_000).explode().drop_nulls()
    if separator in (None, " ") and values.str.contains(r".:[+-]?[\d.]+([eE][+-]?\d+)?$").all():
        return Judgement("sparse")
    if _are_measures(values):
        lengths = column.list.len()
        if values.str.contains(":").any() or lengths.filter(lengths > 0).n_unique() > 1:
            return Judgement(None, "it holds lists of numbers that are not vectors of one length")
        return Judgement("vector")
    return Judgement("multi", separator=separator)


def _are_measures(values: pl.Series) -> bool:
    return values.str.contains(r"^\s*(\S+:)?[+-]?\d*\.\d*[1-9]\d*([eE][+-]?\d+)?$").sum() > len(values) / 2


def _is_list(column: pl.Series, separator: str, decimal: str) -> bool:
    """A list's values recur in other combinations. The halves of `[100,1k)` or `Paris, France` do not."""
    if column.str.contains(f"\\x{ord(separator):02x}|{cells.BRACKETED}").sum() < 0.02 * len(column):
        return False
    distinct = column.drop_nulls().unique(maintain_order=True)
    parts = distinct.to_frame().select(cells.split(pl.first(), separator)).to_series()
    values, lengths = parts.explode().str.strip_chars(), parts.list.len()
    if (
        distinct.str.contains(r"""^[\[{]['"].*[\]}]$""").sum() > len(distinct) / 2
        and not distinct.str.contains('":').any()
    ):
        return True
    is_range = distinct.str.contains(r"^[\[(].*[\])]$").sum() > len(distinct) / 2 and (lengths <= 2).all()
    is_number = not numbers.parse(distinct, decimal)[1].any() and not names.has(column.name, names.LIST)
    # Names and titles have spaces too. They stay whole categories for as long as they repeat.
    is_prose = (
        separator == " "
        and values.str.contains(r"\d").sum() < 0.9 * len(values)
        and not (column.name.endswith("_seq") or len(distinct) >= _NEARLY_ALL * column.count())
    )
    is_recurring = len(values) >= 3 * values.n_unique() or (_are_measures(values) and lengths.max() > 2)  # type: ignore[operator]
    is_range &= distinct.str.contains(r"\d").all()
    return bool(is_recurring and not (is_range or is_number or is_prose))


def _single_kind(values: pl.Series, target: Target, decimal: str) -> Judgement:
    present = values.drop_nulls()
    distinct = present.n_unique()
    if values.n_unique() <= 1:
        return Judgement(None, "it has one value only" if distinct else "it is empty")
    parsed, wrong = numbers.parse(values, decimal)
    parsed = parsed.set(~parsed.is_finite().fill_null(True), None)
    as_category, as_number = leaks.of_categories(values, target), leaks.Strength()
    is_quantity = is_ordered = False
    if wrong.sum() <= (1 - _NEARLY_ALL) * len(present) and parsed.count():
        as_number = leaks.of_numbers(parsed, target)
        is_ordered = as_category.auc - as_number.auc <= leaks.ID_GAIN
        is_quantity = _is_quantity(present, parsed.drop_nulls(), is_ordered=is_ordered)
    if not is_quantity and len(present) >= _MIN_ROWS and distinct >= _NEARLY_ALL * len(present):
        return Judgement(None, "it is unique per row")
    suspicion = as_category.suspicion or as_number.suspicion
    if suspicion and (is_quantity or leaks.is_outcome(values, target, as_category, is_ordered=is_ordered)):
        return Judgement(None, f"it predicts the label suspiciously well ({suspicion})")
    warning = (
        f"{values.name} is very strong ({suspicion}); --exclude it unless it is known before the impression"
    )
    return Judgement(
        "numeric" if is_quantity else "categorical", warning if suspicion else "", as_category.auc, distinct
    )


def _is_quantity(texts: pl.Series, values: pl.Series, *, is_ordered: bool) -> bool:
    name, (low, high) = texts.name, np.quantile(values.to_numpy(), [0, 1])
    has_fractions = (values != values.floor()).any()
    if (
        names.suggests_code(name)
        and not (has_fractions and high < 1e15 and names.has(name, "(user|item|ad|site|app)$"))
    ) or texts.str.contains(r"^0\d+$|^\d{16,}$").any():
        return False
    if has_fractions:
        return True
    counts = values.alias("value").value_counts().sort("value")["count"].log().to_numpy()
    is_gapless = len(counts) >= 0.97 * (high - low + 1)
    if (len(values) >= _MIN_ROWS and values.is_sorted() and values.is_unique().all()) or (
        is_gapless and low > 1_000 * len(counts)
    ):
        return False  # It counts the rows, or is a few codes out of a numbering that all the fields share.
    if names.has(name, names.QUANTITY):
        return True
    if len(counts) <= _FEW_VALUES or not is_ordered:
        return False
    if len(counts) > len(values) / 2:
        # Too few repeats to compare frequencies. Amounts crowd at one end of their range; ids spread over it.
        low, middle, high = np.quantile(values.to_numpy(), [0.01, 0.5, 0.99])
        return bool(middle - low < 0.3 * (high - low))
    # Neighbouring amounts are about equally common. Codes are given without gaps, to common and rare alike.
    if is_gapless and np.median(np.abs(np.diff(counts))) > _SMOOTH:
        return False
    return bool(
        counts[1:].std() and counts[:-1].std() and np.corrcoef(counts[1:], counts[:-1])[0, 1] > _SMOOTH
    )
