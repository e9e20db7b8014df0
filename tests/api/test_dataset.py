import json
from datetime import timedelta

import polars as pl
import pytest

import clickgate
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.workflows.planning import plan_rows

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def logged(make_workspace):
    workspace, simulator = make_workspace(), Simulator(0)
    log = simulator.impressions(START, timedelta(days=2), 6_000)
    log.write_csv(workspace.root / "log.csv")
    simulator.ads().write_csv(workspace.root / "ads.csv")
    clickgate.ingest(workspace, workspace.root / "ads.csv", entity="ad")
    clickgate.ingest(workspace, workspace.root / "log.csv")
    return workspace, log, simulator.ads()


def test_it_holds_every_row_before_the_holdout_with_its_label_and_features(logged, cli, tmp_path):
    workspace, log, ads = logged
    said = json.loads(cli("-C", workspace.root, "--json", "dataset", tmp_path / "rows.parquet").stdout)
    rows, boundaries = (
        pl.read_parquet(said["file"]),
        plan_rows(workspace.storage, workspace.config).boundaries,
    )
    expected = (
        log.filter(pl.col("time") < boundaries.holdout_from).join(ads, on="ad_id").sort("impression_id")
    )
    assert 0 < expected.height < log.height
    assert rows.sort("_id").select("_id", "click", "advertiser").rows() == (
        expected.select("impression_id", "click", "advertiser").rows()
    )
    assert dict(rows["_part"].value_counts().rows()) == {
        "train": said["train_rows"],
        "validation": said["validation_rows"],
    }
    assert rows.filter(_part="validation")["_time"].min() == boundaries.validation_from


def test_until_cuts_the_rows_and_never_opens_the_holdout(logged, tmp_path):
    workspace, log, _ = logged
    early = clickgate.dataset(workspace, tmp_path / "early.parquet", until=START + timedelta(hours=6))
    assert pl.read_parquet(early.file).height == (log["time"] < START + timedelta(hours=6)).sum()
    late, usual = (
        clickgate.dataset(workspace, tmp_path / "a.parquet", until=t) for t in ("2100-01-01", None)
    )
    assert late == usual


@pytest.mark.parametrize(
    ("file", "until", "cause"),
    [
        ("rows.csv", None, "must end in .parquet"),
        ("store/rows.parquet", None, "which clickgate reads"),
        ("{source}/rows.parquet", None, "which clickgate reads"),
        ("rows.parquet", "noon", "--until: 'noon' is not an ISO time"),
        ("rows.parquet", "1999-01-01", "no rows before"),
    ],
)
def test_a_wrong_file_or_time_is_refused_and_nothing_is_written(logged, file, until, cause):
    workspace = logged[0]
    target = workspace.root / file.format(source=workspace.config.source.folder)
    with pytest.raises(clickgate.InputError, match=cause):
        clickgate.dataset(workspace, target, until=until)
    assert not target.exists()
