"""How well one column alone predicts the label, measured on rows that it has not seen."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clickgate.measures.metrics import auc

_BUCKETS = 32
_FOLDS = 5
_MIN_ROWS = 30
_SUSPICIOUS_AUC = {"binary": 0.9, "regression": 0.98}
# An outcome that only a click can lead to need not be common, but where it occurs the click is certain.
_CERTAIN = 0.98
_CERTAIN_SHARE = 0.02
_FEW_GROUPS = 2 * _BUCKETS


@dataclass(frozen=True)
class Strength:
    auc: float = 0.5
    certain_share: float = 0
    """The share of the clicks that fall on values which nearly always mean a click."""

    def suspicion(self, task: str) -> str | None:
        if self.auc >= _SUSPICIOUS_AUC[task]:
            return f"it predicts the label suspiciously well (AUC {self.auc:.2f} on its own)"
        if task == "binary" and self.certain_share >= _CERTAIN_SHARE:
            return (
                "it predicts the label suspiciously well (values that nearly always mean a click hold "
                f"{self.certain_share:.0%} of the clicks)"
            )
        return None


def of_categories(values: pl.Series, clicks: pl.Series) -> Strength:
    """`clicks` is 0 or 1 for each row."""
    total = int(clicks.sum())
    if min(total, len(clicks) - total) < _MIN_ROWS:
        return Strength()
    base = total / len(clicks)
    folds = np.random.default_rng(0).integers(_FOLDS, size=len(clicks))
    rows = pl.DataFrame({"group": values, "click": clicks.cast(pl.Float64), "fold": folds})
    click = pl.col("click")
    other_clicks = click.sum().over("group") - click.sum().over("group", "fold")
    other_rows = pl.len().over("group") - pl.len().over("group", "fold")
    scores = rows.select((other_clicks + base) / (other_rows + 1)).to_series()
    groups = rows.group_by("group").agg(pl.len(), click.sum())
    certain = groups.filter(pl.col("len") >= _MIN_ROWS, click >= _CERTAIN * pl.col("len"))
    is_telling = groups.height <= _FEW_GROUPS and base < 0.8
    return Strength(
        auc(rows["click"].to_numpy(), scores.to_numpy()) or 0.5,
        float(certain["click"].sum()) / total if is_telling else 0,
    )


def of_numbers(values: pl.Series, clicks: pl.Series) -> Strength:
    # Ranking the distinct values as well parts the few rows above zero from the many at zero.
    by_row = (values.rank("min").cast(pl.Int64) - 1) * _BUCKETS // len(values)
    return of_categories(2 * by_row + (values.rank("dense") > 1).cast(pl.Int64), clicks)
