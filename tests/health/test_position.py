"""Through the real service, on an audience that clicks far less at lower positions."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import LABEL, SCORE, TIME
from clickgate.registry import deployments
from tests.health.world import HOUR, LAUNCH, World, add_version, deploy
from tests.serving import rig

pytestmark = pytest.mark.integration
KNOWN_OR_NOT = pytest.mark.parametrize("without", [(), ("placement",)], ids=["position given", "not given"])


def with_position_bias(raw):
    """Positions 1 to 5, of which the nth is looked at once in n squared times."""
    random = np.random.default_rng(int(raw["time"][0].timestamp()))
    position = random.integers(1, 6, raw.height)
    seen = pl.Series(random.random(raw.height) < 1 / position**2)
    return raw.with_columns(placement=pl.Series(position).cast(pl.String), click=pl.col("click") * seen)


@pytest.fixture(scope="module")
def launched(make_workspace):
    eager = {"retraining": {"windows": 1, "min_train_rows": 1}}
    return World(
        make_workspace, shape=with_position_bias, columns={"position": "placement"}, monitoring=eager
    )


def after_an_hour(world, change=lambda rows: rows, rows=8_000, **how):
    with world.service() as send:
        send(change(world.impressions(rows)), **how)
    return world.monitor()


@KNOWN_OR_NOT
def test_an_identical_canary_is_kept_and_nothing_alerts(world, without):
    canary = add_version(world.workspace, world.history)
    deploy(world.workspace, canary=canary, canary_share=0.5)
    run = after_an_hour(world, requests=20, without=without)

    tally = run.windows[0].tally
    assert rig.stored(world.workspace)[SCORE].sum() > 2 * tally.clicks, "the held position flatters every row"
    assert (run.alerts, run.retrain, run.stored_rows) == ((), False, 8_000)
    assert deployments.current(world.workspace.ledger).state.canary == canary
    assert [reading.role for reading in run.windows[0].readings] == ["champion", "canary"]
    for reading in run.windows[0].readings:
        assert reading.quality.calibration == pytest.approx(1, abs=0.25), "three standard errors"


@KNOWN_OR_NOT
def test_a_worse_canary_is_still_withdrawn(world, without):
    deploy(world.workspace, canary=add_version(world.workspace, world.history, noise=0.8), canary_share=0.5)
    run = after_an_hour(world, requests=20, without=without)
    assert [alert.kind for alert in run.alerts] == ["canary"]
    assert deployments.current(world.workspace.ledger).state.canary is None


@KNOWN_OR_NOT
def test_a_halved_click_rate_is_still_miscalibration(world, without):
    def halved(rows):
        return rows.with_columns(pl.col(LABEL) * (pl.int_range(pl.len()) % 2).cast(pl.Float32))

    run = after_an_hour(world, halved, without=without)
    assert "calibration" in [alert.kind for alert in run.alerts]
    assert run.reading.quality.calibration == pytest.approx(2, abs=0.4)


def test_a_small_window_without_a_click_is_no_outage_where_few_are_expected(world):
    run = after_an_hour(world, lambda rows: rows.with_columns(pl.col(LABEL) * 0), rows=120)
    assert rig.stored(world.workspace)[SCORE].sum() > 15
    assert (run.alerts, run.stored_rows) == ((), 120)


def test_a_click_stream_that_stops_is_still_an_outage(world):
    run = after_an_hour(
        world, lambda rows: rows.with_columns(pl.col(LABEL) * (pl.col(TIME) < LAUNCH + HOUR / 2))
    )
    assert [alert.kind for alert in run.alerts] == ["clicks"]
