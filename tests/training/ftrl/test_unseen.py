"""A value that the model has never seen scores like a typical new one."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.ftrl import Ftrl
from clickgate.config.schema import LABEL, TIME, WEIGHT, Columns, Schema
from clickgate.ingestion.sources.simulator import START
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.scoring.model import load

SCHEMA = Schema(columns=Columns(label="y", categorical=("ad", "campaign", "site")))
RATE = 0.03


def log(seed, rows, new_share, new_rate=RATE):
    """Twenty lasting ads, and ads that are shown once."""
    random = np.random.default_rng(seed)
    ads, is_new = random.integers(20, size=rows), random.random(rows) < new_share
    rates = np.where(is_new, new_rate, RATE * np.linspace(0.5, 1.5, 20)[ads])
    names = np.where(is_new, [f"new {seed} {row}" for row in range(rows)], ads.astype(str))
    campaigns = np.where(is_new, names, (ads // 2).astype(str))
    return pl.DataFrame(
        {"ad": names, "campaign": campaigns, "site": random.integers(8, size=rows).astype(str)}
    ).with_columns(pl.Series(LABEL, random.random(rows) < rates, pl.Float32), pl.lit(1.0).alias(WEIGHT))


def mean_score(machine, learned, rows, folder):
    machine.learn(learned)
    machine.export(folder / "model", learned.with_columns(pl.lit(START).alias(TIME)))
    return load(folder / "model").score(rows).mean()


def test_a_row_of_unseen_values_scores_the_base_rate_when_no_value_was_ever_new(tmp_path):
    unseen = log(1, 100, new_share=1).with_columns(site=pl.lit("new"))
    score = mean_score(FactorizationMachine(SCHEMA, Ftrl()), log(0, 30_000, new_share=0), unseen, tmp_path)
    assert score == pytest.approx(RATE, rel=0.2)


@pytest.mark.parametrize("new_rate", [0.012, RATE, 0.08])
def test_unseen_ids_score_the_rate_of_earlier_new_ids(tmp_path, new_rate):
    learned, unseen = log(0, 100_000, 0.25, new_rate), log(1, 1_000, new_share=1)
    score = mean_score(FactorizationMachine(SCHEMA, Ftrl()), learned, unseen, tmp_path)
    assert score == pytest.approx(new_rate, rel=0.2)


def test_a_state_whose_known_values_hold_the_base_rate_is_mended_by_more_rows(tmp_path):
    """As the first release left it: the bias started at 0, and there are no "unknown" weights."""
    old = FactorizationMachine(SCHEMA, Ftrl())
    old.restore(old.state() | {"bias": np.array([0, 1e-9, 0])})
    old.learn(log(0, 30_000, new_share=0))
    state = {name: tensor for name, tensor in old.state().items() if name != "unknown"}
    machine, unseen = FactorizationMachine(SCHEMA, Ftrl()), log(1, 1_000, new_share=1)
    machine.restore(state)
    assert mean_score(machine, log(2, 100, new_share=0), unseen, tmp_path) > 1.5 * RATE
    assert mean_score(machine, log(3, 50_000, 0.25), unseen, tmp_path) == pytest.approx(RATE, rel=0.2)
