"""Measures how well one column alone predicts the label, on rows that it has not seen."""

from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.ingestion.inference.labels import Target
from clickgate.ingestion.values import names
from clickgate.objectives.metrics import auc

_BUCKETS, _FOLDS, _MIN_ROWS = 32, 5, 30
_SUSPICIOUS_AUC, _SUSPICIOUS_AUC_OF_AMOUNTS, _PERFECT_AUC = 0.9, 0.98, 0.995
# An outcome that only a click can lead to need not be common, but where it occurs the click is certain.
_CERTAIN, _CERTAIN_SHARE = 0.98, 0.02
_FLAG_VALUES = 4


class Strength(NamedTuple):
    auc: float = 0.5
    is_certain: bool = False
    suspicion: str | None = None


def of_categories(values: pl.Series, target: Target) -> Strength:
    clicks, total = target.clicks, int(target.clicks.sum())
    if min(total, len(clicks) - total) < _MIN_ROWS:
        return Strength()
    base, is_amount = total / len(clicks), target.task == "regression" or target.impressions
    # Simulated logs often draw a column with the seed 0, and each of its values would then lie in one fold.
    folds = np.random.default_rng(2**61 - 1).integers(_FOLDS, size=len(clicks))
    rows = pl.DataFrame({"group": values, "click": clicks.cast(pl.Float64), "fold": folds})
    click = pl.col("click")
    other_clicks = click.sum().over("group") - click.sum().over("group", "fold")
    other_rows = pl.len().over("group") - pl.len().over("group", "fold")
    scores = rows.select((other_clicks + base) / (other_rows + 1)).to_series()
    found = auc(rows["click"].to_numpy(), scores.to_numpy()) or 0.5
    groups = rows.group_by("group").agg(pl.len(), click.sum())
    sure = groups.filter(pl.col("len") >= _MIN_ROWS, click >= _CERTAIN * pl.col("len"))
    share = float(sure["click"].sum()) / total
    is_certain = share >= _CERTAIN_SHARE and groups.height <= 2 * _BUCKETS and base < 0.8 and not is_amount
    if found >= (_SUSPICIOUS_AUC_OF_AMOUNTS if is_amount else _SUSPICIOUS_AUC):
        return Strength(found, is_certain, f"AUC {found:.2f} on its own")
    certain = f"values that nearly always mean a click hold {share:.0%} of the clicks"
    return Strength(found, is_certain, certain if is_certain else None)


def of_numbers(values: pl.Series, target: Target) -> Strength:
    # Ranking the distinct values as well parts the few rows above zero from the many at zero.
    by_row = (values.rank("min").cast(pl.Int64) - 1) * _BUCKETS // len(values)
    return of_categories(2 * by_row + (values.rank("dense") > 1).cast(pl.Int64), target)


def is_outcome(values: pl.Series, target: Target, strength: Strength, *, is_ordered: bool) -> bool:
    """Tells a category that the click brought about from a strong id, which was known before it."""
    if target.impressions:
        return False  # Rows are aggregated by it, and with many impressions each it may well order them.
    is_filled = (values.is_not_null(), values.ne_missing(values.mode().sort()[0]))
    if any(
        not mask.all() and target.clicks.filter(mask).sum() >= _CERTAIN * int(mask.sum())
        for mask in is_filled
    ):
        return True  # Only a click gives it a value.
    is_telling = is_ordered or strength.is_certain or strength.auc >= _PERFECT_AUC
    return not names.suggests_id(values.name) and (is_telling or values.n_unique() <= _FLAG_VALUES)
