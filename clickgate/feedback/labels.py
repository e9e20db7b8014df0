"""Gives served impressions their labels, and notices when the labels cannot be trusted."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, SCORE, TIME
from clickgate.feedback.traffic import ROUTE, SERVED

CLICKED = "clicked"
Fault = Literal["no feedback", "no clicks", "only clicks"]

_MIN_EXPECTED = 15
"""If this many clicks, or non-clicks, are expected and none comes, the feedback is broken."""
_SILENT_GAPS = 25
"""A stretch without clicks is an outage once it is this many times the usual gap between two."""
_LOWEST_BELIEVABLE_RATE = 0.25
"""The observed click rate is taken to be at least this share of the predicted one."""


@dataclass(frozen=True)
class Labels:
    shown: pl.DataFrame
    """The keys of the shown impressions whose `_label` can be trusted."""
    late_clicks: int = 0
    withheld: int = 0
    """Shown impressions left out because of `fault`."""
    fault: Fault | None = None


def label(impressions: pl.DataFrame, events: pl.DataFrame, config: Config, *, heard_before: bool) -> Labels:
    """An impression that nobody reported as shown gets no label. A click proves that it was shown."""
    reports = events.group_by(ID).agg(first_click=pl.when(CLICKED).then(TIME).min(), reported=pl.lit(True))
    was_shown = pl.col("reported").is_not_null()
    if config.clicks.shown == "predicted":
        was_shown |= pl.col(ROUTE) == "predict"
    in_time = pl.col("first_click") <= pl.col(SERVED) + config.clicks.wait
    shown = impressions.join(reports, on=ID, how="left", maintain_order="left").filter(was_shown)
    late = shown.filter(~in_time).height
    shown = shown.with_columns(in_time.fill_null(False).cast(pl.Float32).alias(LABEL)).drop(
        "first_click", "reported"
    )

    clicks, expected = shown[LABEL].sum(), float(shown[SCORE].sum())
    if shown.is_empty():
        stopped = heard_before and impressions.height >= config.monitoring.min_rows
        return Labels(shown, fault="no feedback" if stopped else None)
    if clicks == 0 and expected >= _MIN_EXPECTED:
        return Labels(shown.clear(), late, shown.height, "no clicks")
    if clicks == shown.height and shown.height - expected >= _MIN_EXPECTED:
        return Labels(shown.clear(), late, shown.height, "only clicks")
    trusted = _outside_outages(shown, config)
    withheld = shown.height - trusted.height
    return Labels(trusted, late, withheld, "no clicks" if withheld else None)


def _outside_outages(shown: pl.DataFrame, config: Config) -> pl.DataFrame:
    """A click stream that stops or resumes within a window would turn real clicks into negatives."""
    observed = float(shown[LABEL].sum()) / max(float(shown[SCORE].sum()), 1e-9)
    rate = min(max(observed, _LOWEST_BELIEVABLE_RATE), 1)
    ordered = shown.sort(SERVED, pl.col(ID).hash()).with_columns(gap=pl.col(LABEL).cast(pl.Int64).cum_sum())
    outages = (
        ordered.filter(pl.col(LABEL) == 0)
        .group_by("gap")
        .agg(expected=pl.sum(SCORE) * rate, span=pl.max(SERVED) - pl.min(SERVED))
        .filter(pl.col("expected") >= _SILENT_GAPS, pl.col("span") >= config.monitoring.window / 20)
    )
    return ordered.filter((pl.col(LABEL) == 1) | ~pl.col("gap").is_in(outages["gap"].implode())).drop("gap")
