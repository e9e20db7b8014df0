from datetime import timedelta

import polars as pl
import pytest

from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator

DAY = timedelta(days=1)


def test_the_same_seed_gives_the_same_log():
    first, again, other = (Simulator(seed).impressions(START, DAY, 500) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first["ad_id"].equals(other["ad_id"])


def test_clicks_follow_the_true_probabilities():
    rows = Simulator().impressions(START, DAY, 100_000)
    quartiles = rows.group_by(pl.col(TRUE_PROBABILITY).rank("ordinal") // 25_001).agg(
        observed=pl.col("click").mean(), expected=pl.col(TRUE_PROBABILITY).mean()
    )
    assert quartiles["observed"].to_list() == pytest.approx(quartiles["expected"].to_list(), abs=0.01)


def test_the_world_has_a_long_tail_a_daily_rhythm_new_ads_and_a_drift_switch():
    world = Simulator()
    today, later = (world.impressions(START + days * DAY, DAY, 30_000) for days in (0, 10))
    per_ad = today["ad_id"].value_counts()["count"]
    assert per_ad.max() > 50 * per_ad.median()
    hours = today["time"].dt.hour()
    assert (hours == 15).sum() > 3 * (hours == 3).sum()
    assert len(set(later["ad_id"]) - set(today["ad_id"])) >= 10
    assert world.impressions(START, DAY, 30_000, drift=True)["price"].mean() > 1.5 * today["price"].mean()
