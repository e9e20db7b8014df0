"""Simulates a seeded world of users and ads whose true click probabilities are known."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit

from clickgate.ingestion.values.cells import TIME_TYPE

TRUE_PROBABILITY = "true_probability"
START = datetime(2026, 1, 1, tzinfo=UTC)

_SIZES = {"site": 60, "device": 4, "country": 12, "placement": 5, "ad_category": 10, "interests": 15}
_PAIRS = (("ad_category", "country"), ("ad_category", "device"), ("site", "placement"))
_ADVERTISERS = 80
_BASE_LOGIT = -2.0
_NEW_AD_SHARE = 0.25
"""This share of the ads is launched after `start`, evenly over `_LAUNCH_DAYS`."""
_LAUNCH_DAYS = 30


class Simulator:
    """Draws impressions with long-tailed ids, effects of field pairs, a daily rhythm and new ads over time.

    With `drift`, prices rise, traffic moves between devices, and the tastes behind most effects change.
    """

    def __init__(
        self, seed: int = 0, *, start: datetime = START, users: int = 20_000, ads: int = 800
    ) -> None:
        self._seed, self._start = seed, start
        random = np.random.default_rng([seed, 0])
        self._user_effect = random.normal(0, 0.4, users)
        self._user_country = _long_tailed(random, _SIZES["country"], users)
        self._user_interests = random.integers(_SIZES["interests"], size=(users, 3))
        self._ad_effect = random.normal(0, 0.4, ads)
        self._ad_category = random.integers(_SIZES["ad_category"], size=ads)
        self._advertiser = _long_tailed(random, _ADVERTISERS, ads)
        self._established = round(ads * (1 - _NEW_AD_SHARE))
        # Index 0 holds the tastes before the drift, index 1 those after it.
        self._effects = {name: random.normal(0, 0.35, (2, size)) for name, size in _SIZES.items()}
        self._pair_effects = {(a, b): random.normal(0, 0.45, (2, _SIZES[a], _SIZES[b])) for a, b in _PAIRS}

    def ads(self) -> pl.DataFrame:
        """The side table of the `ad` entity."""
        return pl.DataFrame(
            {
                "ad_id": _named("ad", np.arange(len(self._ad_effect))),
                "advertiser": _named("advertiser", self._advertiser),
                "ad_category": _named("category", self._ad_category),
            }
        )

    def impressions(
        self, since: datetime, span: timedelta, rows: int, *, drift: bool = False
    ) -> pl.DataFrame:
        """`rows` impressions in [since, since + span), in time order, each with its true probability."""
        stamp = int(since.timestamp())
        random = np.random.default_rng([self._seed, stamp, rows])
        seconds = _daily_rhythm(random, since, span, rows)
        user = _long_tailed(random, len(self._user_effect), rows, exponent=0.8)
        ad = self._choose_ads(random, seconds)
        device_shares = [0.15, 0.2, 0.25, 0.4] if drift else [0.55, 0.3, 0.1, 0.05]
        values = {
            "site": _long_tailed(random, _SIZES["site"], rows),
            "device": random.choice(_SIZES["device"], rows, p=device_shares),
            "country": self._user_country[user],
            "placement": random.integers(_SIZES["placement"], size=rows),
            "ad_category": self._ad_category[ad],
        }
        price = random.lognormal(3.6 if drift else 3.0, 0.5, rows).round(2)
        scroll_depth = random.beta(2, 3, rows).round(3)
        interests = self._user_interests[user]

        era = int(drift)
        logit = _BASE_LOGIT + self._user_effect[user] + self._ad_effect[ad]
        logit += sum(self._effects[name][era, value] for name, value in values.items())
        logit += sum(effect[era, values[a], values[b]] for (a, b), effect in self._pair_effects.items())
        logit += self._effects["interests"][era, interests].mean(axis=1)
        logit += 1.2 * (scroll_depth - 0.4) - 0.3 * (np.log(price) - 3) + 0.1 * _daylight(seconds)
        probability = expit(logit)

        return pl.DataFrame(
            {
                "impression_id": _named(f"{self._seed}-{stamp}", np.arange(rows)),
                "time": pl.Series((seconds * 1e3).astype(np.int64) * 1_000).cast(TIME_TYPE),
                "click": (random.random(rows) < probability).astype(np.int8),
                "user_id": _named("user", user),
                "ad_id": _named("ad", ad),
                **{name: _named(name, values[name]) for name in ("site", "device", "country", "placement")},
                "interests": pl.DataFrame({str(i): _named("topic", interests[:, i]) for i in range(3)})
                .select(pl.concat_str(pl.all(), separator=","))
                .to_series(),
                "price": price,
                "scroll_depth": pl.Series(
                    np.where(random.random(rows) < 0.05, np.nan, scroll_depth)
                ).fill_nan(None),
                TRUE_PROBABILITY: probability,
            }
        )

    def _choose_ads(self, random: np.random.Generator, seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        days = (seconds - self._start.timestamp()) / 86_400
        newcomers = len(self._ad_effect) - self._established
        launched = (np.clip(days / _LAUNCH_DAYS, 0, 1) * newcomers).astype(np.int64)
        # A twentieth of the traffic goes to the ten latest launches.
        recent = self._established + launched - 1 - random.integers(10, size=len(seconds))
        established = _long_tailed(random, self._established, len(seconds))
        return np.where(random.random(len(seconds)) < 0.05, np.maximum(recent, 0), established)


def _named(prefix: str, numbers: NDArray[np.int64]) -> pl.Series:
    return f"{prefix}-" + pl.Series(numbers).cast(pl.String)


def _long_tailed(random: np.random.Generator, size: int, rows: int, exponent: float = 1) -> NDArray[np.int64]:
    weights = np.arange(1, size + 1, dtype=np.float64) ** -exponent
    return random.choice(size, rows, p=weights / weights.sum())


def _daylight(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """A daily wave that is -1 at 03:00 UTC and 1 at 15:00."""
    return np.sin(2 * np.pi * (seconds / 86_400 - 9 / 24))


def _daily_rhythm(
    random: np.random.Generator, since: datetime, span: timedelta, rows: int
) -> NDArray[np.float64]:
    grid = since.timestamp() + np.linspace(0, span.total_seconds() - 1e-3, 4_096)
    traffic = np.cumsum(1 + 0.6 * _daylight(grid))
    return np.interp(np.sort(random.uniform(traffic[0], traffic[-1], rows)), traffic, grid)
