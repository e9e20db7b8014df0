"""A column that goes missing is a fault to repair, and no reason to retrain."""

import polars as pl
import pytest

from clickgate.training.data.onset import recorded_onset

pytestmark = pytest.mark.integration


def lacking(name, every=1):
    return lambda rows: rows.with_columns(pl.when(pl.int_range(pl.len()) % every > 0).then(name))


def test_hours_without_a_column_or_part_of_it_alert_and_start_no_retraining(make_world):
    world = make_world()
    for change in (lacking("price"), lacking("site"), lacking("site", every=3)):
        world.hour(change, rows=9_000)
    run = world.monitor()
    assert [window.readings[0].drifted for window in run.windows] == [["price"], ["site"], ["site"]]
    assert (run.retrain, recorded_onset(world.workspace.ledger)) == (False, None)
    assert run.waiting.startswith("site went missing")

    world.hour(drift=True)
    assert "1 of 3 windows" in world.monitor().waiting, "the hours without the column do not count"
