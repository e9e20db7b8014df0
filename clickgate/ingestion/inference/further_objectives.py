"""Decides how a column would be predicted, as a further objective."""

from typing import Any

import polars as pl

from clickgate.ingestion.inference import labels
from clickgate.ingestion.inference.sample import MOST, Sample
from clickgate.ingestion.rows import binary_labels
from clickgate.ingestion.values import cells

_FEWEST_EVENTS = 30
"""With fewer events, that each of them has a click may be chance."""


def as_objective(column: pl.Series, target: labels.Target, found: Sample) -> dict[str, Any] | None:
    """The column's entry under `objectives`, or None if it holds neither flags nor numbers."""
    filled = cells.single(column).to_frame().select(cells.text(pl.first()).is_not_null()).to_series()
    values, settings = binary_labels(column, found.source.labels), dict[str, Any]()
    if values.count() < max(filled.sum(), 1):
        values, settings = labels.amounts(column, found), {"task": "regression"}
    if values.count() < max(MOST * int(filled.sum()), 1):
        return None
    had_click = target.clicks.filter((values > 0).fill_null(False))
    if target.task == "binary" and len(had_click) >= _FEWEST_EVENTS and (had_click == 1).all():
        settings["after"] = target.label
    return settings
