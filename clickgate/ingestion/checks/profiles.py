"""Remembers what the latest batches looked like, so that the checks can compare the next one with them."""

import math

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.config.values import Frozen
from clickgate.ingestion.aggregated.aggregates import SHOWN
from clickgate.ingestion.checks.tally import Tally
from clickgate.objectives import objectives_of
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

MIN_PROFILE_ROWS = 1_000
"""Fewer rows say too little about a distribution to be compared, or compared with."""
CLICK_RATE_FACTOR = 2.0
CLICKS = "\x1fclicks"
_ASSUMED_CLICK_RATE = 0.001
"""The click rate that is assumed until a click has been stored."""
_RECENT_CLICKS = 200


class Profile(Frozen):
    """Describes the batch that the next one of its kind is compared with."""

    format: int = 1
    present: dict[str, float] = {}
    ranges: dict[str, tuple[float, float]] = {}
    click_rate: float | None = None
    recent_rows: float = 0
    recent_clicks: float = 0
    """The rows and clicks of the latest batches, however small those were."""

    def chance_of_no_click(self, rows: int) -> float:
        """The probability that so many rows have no click, even if the rate has halved.

        It is gamma-Poisson, which allows for how few clicks the rate was measured on.
        """
        rows_at_full_rate = rows / CLICK_RATE_FACTOR
        if not self.recent_clicks:
            return math.exp(-rows_at_full_rate * (self.click_rate or _ASSUMED_CLICK_RATE))
        return float((1 + rows_at_full_rate / self.recent_rows) ** -self.recent_clicks)


def current(ledger: Ledger, kind: str) -> Profile:
    return ledger.record(f"profile/{kind}", Profile) or Profile()


def keep(connection: Transaction, kind: str, profile: Profile) -> None:
    records.put(connection, f"profile/{kind}", profile)


def after(tally: Tally, config: Config, before: Profile) -> Profile:
    sample, recent = with_clicks(tally.sample), {}
    if has_clicks(tally, config):
        kept = _RECENT_CLICKS / max(before.recent_clicks, _RECENT_CLICKS)
        recent = {
            "recent_rows": kept * before.recent_rows + tally.rows,
            "recent_clicks": kept * before.recent_clicks + tally.clicks,
        }
    if sample.height < MIN_PROFILE_ROWS:
        return before.model_copy(update=recent)
    fields = tally.roles.fields
    bounds = {name: (sample[name].min(), sample[name].max()) for name, kind in fields if kind == "numeric"}
    return Profile.model_validate(
        {
            "present": {name: sample[name].count() / sample.height for name, _ in fields},
            "ranges": {name: pair for name, pair in bounds.items() if pair[0] is not None},
            "click_rate": sample[CLICKS].mean() if has_clicks(tally, config) else None,
            **recent,
        }
    )


def has_clicks(tally: Tally, config: Config) -> bool:
    """Whether it is a log of impressions with binary labels."""
    is_log = bool(tally.roles.label and tally.roles.fields)
    return is_log and objectives_of(config.log_schema).main.task.predicts_clicks


def with_clicks(sample: pl.DataFrame) -> pl.DataFrame:
    """Adds a column whose mean is the weighted click rate."""
    if LABEL not in sample.columns or sample.is_empty():
        return sample
    weight = pl.col(WEIGHT).cast(pl.Float64)
    impressions = weight * pl.col(SHOWN) if SHOWN in sample.columns else weight
    return sample.with_columns((pl.col(LABEL) * weight / impressions.mean()).fill_nan(0).alias(CLICKS))
