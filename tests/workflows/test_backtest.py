"""`backtest` replays the stored log, and leaves the workspace as it was."""

import json
from datetime import timedelta

import polars as pl
import pytest

import clickgate
from clickgate.errors import InputError
from clickgate.features.published import published
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.registry import versions

pytestmark = pytest.mark.integration
DAY = timedelta(days=1)


def filled(make_workspace, rows, **changes):
    workspace = make_workspace(model="lr", **changes)
    Simulator().ads().write_parquet(ads := workspace.root / "ads.parquet")
    rows.drop(TRUE_PROBABILITY).write_parquet(log := workspace.root / "log.parquet")
    clickgate.ingest(workspace, ads, entity="ad")
    clickgate.ingest(workspace, log)
    return workspace


@pytest.fixture(scope="module")
def workspace(make_workspace):
    """The world shifts on the fifth day."""
    days = (Simulator().impressions(START + day * DAY, DAY, 6_000, drift=day >= 4) for day in range(7))
    return filled(make_workspace, pl.concat(days))


def test_each_day_is_scored_by_a_champion_that_has_not_seen_it(workspace, cli):
    result = json.loads(cli("-C", workspace.root, "backtest", "--days", 3, "--json").stdout)
    calm, shifted, last = result["days"]
    assert [day["day"] for day in result["days"]] == ["2026-01-04", "2026-01-05", "2026-01-06"]
    assert (calm["retrain"], calm["verdict"], shifted["retrain"]) == ("full", "pass", "routine")
    assert calm["rows"] == shifted["rows"] == 6_000 > last["rows"]
    assert shifted["auc"] < 0.6 < 0.65 < calm["auc"]
    assert (workspace.root / "backtest.png").read_bytes().startswith(b"\x89PNG")
    assert not versions.every(workspace.ledger)
    assert not any(workspace.storage.state("compare").iterdir())


def test_a_file_of_changes_is_replayed_and_leaves_no_feature_behind(workspace, cli, tmp_path):
    before, changes = published(workspace.ledger).tables.keys(), tmp_path / "changes.yaml"
    changes.write_text("gate: {max_megabytes: 0.001}\nentities: {site: {key: site, counts: {window: 1d}}}")
    text = cli("-C", workspace.root, "backtest", changes, "--days", 1, "--plot", tmp_path / "plot.svg").stdout
    assert text.splitlines()[1].split()[:4] == ["2026-01-06", "full", "fail", "-"]
    assert "Size" in text
    assert published(workspace.ledger).tables.keys() == before


def test_what_cannot_be_replayed_is_refused(workspace, make_workspace):
    with pytest.raises(InputError, match=r"changes clicks\.wait"):
        clickgate.backtest(workspace, {"clicks": {"wait": "1m"}})
    with pytest.raises(InputError, match="at least one day"):
        clickgate.backtest(workspace, days=0)
    with pytest.raises(InputError, match="two days"):
        clickgate.backtest(filled(make_workspace, Simulator().impressions(START, DAY, 2_000)))
