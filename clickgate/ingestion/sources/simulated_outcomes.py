"""Adds likes and purchases to simulated impressions. Their true probabilities are known too."""

import zlib
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, logit

from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY

TRUE_LIKE, TRUE_PURCHASE, BOUGHT_TIME = "true_like_probability", "true_purchase_probability", "bought_time"
LONGEST_DELAY = timedelta(days=30)
_DELAYS = {0.0: 60, 0.35: 3_600, 0.5: 86_400, 0.75: 7 * 86_400, 1.0: LONGEST_DELAY.total_seconds()}
"""The share of the purchases that come within so many seconds: half take over a day, and a quarter a week."""


def with_outcomes(impressions: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """Add `like`, which needs no click, and the time of the purchase that may follow a click.

    `TRUE_PURCHASE` is the probability given a click. It differs much between ads, so a new one must be
    learned. Dear things take longer to buy.
    """
    random = np.random.default_rng(
        [seed, zlib.crc32(impressions["impression_id"][0].encode()), impressions.height]
    )

    def effect(objective: str, column: str, spread: float) -> NDArray[np.float64]:
        """A normal draw for each value of a column, which is the same whenever the value occurs."""
        values = impressions[column]
        names = values.unique()
        draws = [
            np.random.default_rng([seed, zlib.crc32(f"{objective} {name}".encode())]).normal()
            for name in names
        ]
        return spread * values.replace_strict(names, draws).to_numpy()

    appeal, dearness = (
        logit(impressions[TRUE_PROBABILITY].to_numpy()) + 2,
        np.log(impressions["price"].to_numpy()) - 3,
    )
    like = expit(-3.6 + 0.5 * appeal + effect("like", "ad_id", 0.6) + effect("like", "country", 0.5))
    purchase = expit(
        -1.8
        + effect("buy", "ad_id", 0.7)
        + effect("buy", "device", 0.4)
        + effect("buy", "site", 0.3)
        - 0.5 * dearness
    )
    is_liked, would_buy = (random.random(impressions.height) < chance for chance in (like, purchase))
    slowness = expit(logit(random.random(impressions.height)) + 0.5 * dearness)
    delay = np.exp(np.interp(slowness, list(_DELAYS), np.log(list(_DELAYS.values()))))
    when = pl.col("time") + pl.duration(seconds=pl.lit(delay.astype(np.int64)))
    return impressions.with_columns(
        pl.Series("like", is_liked.astype(np.int8)),
        pl.Series(TRUE_LIKE, like),
        pl.Series(TRUE_PURCHASE, purchase),
        pl.when(pl.Series(would_buy) & (pl.col("click") == 1)).then(when).alias(BOUGHT_TIME),
    )


def purchases_by(impressions: pl.DataFrame, time: datetime) -> pl.DataFrame:
    """The purchases that have happened before `time`, as a file of events holds them."""
    return (
        impressions.filter(pl.col(BOUGHT_TIME) < time).select("impression_id", BOUGHT_TIME).sort(BOUGHT_TIME)
    )
