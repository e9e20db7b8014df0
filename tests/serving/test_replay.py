"""KuaiRand, replayed through the service on an injected clock."""

from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clickgate.feature_repo import offline
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.storing import ingest, store_rows
from clickgate.storage import partitions
from tests.serving import rig

pytestmark = pytest.mark.integration

SERVED_PER_STEP = 150


@pytest.mark.parametrize(("steps", "window"), [(5, "6h"), pytest.param(40, "30d", marks=pytest.mark.slow)])
def test_features_served_live_equal_those_that_training_joins_afterwards(
    make_workspace, shared_data, monkeypatch, steps, window
):
    counts = {"counts": {"window": window}}
    workspace = make_workspace(
        "kuairand",
        clock="simulated",
        entities={"user": counts, "video": counts},
        serving={"store_timeout_ms": 60_000},
    )
    schema, source = workspace.config.log_schema, shared_data / "kuairand"
    raw = pl.read_csv(source / "log.csv.gz", infer_schema=False)
    typed = pl.concat(read_for_scoring(source / "log.csv.gz", workspace.config, schema))
    log = typed.with_columns(_id=pl.int_range(pl.len()).cast(pl.String)).sort("_time", maintain_order=True)
    # Each step starts at an odd minute: live rows then meet both fresh counts and ones that are pending.
    first, span = log["_time"][0], min(log["_time"][-1] - log["_time"][0], timedelta(hours=7 * steps))
    moments = [first + span * step / steps for step in range(1, steps + 1)]

    workspace.storage.set_clock(moments[0])
    for entity, name, key in (("user", "users", "user_id"), ("video", "videos", "video_id")):
        side = pl.read_csv(source / f"{name}.csv.gz", infer_schema=False)
        replayed = pl.concat(
            log.filter(pl.col("_time") >= moment).head(SERVED_PER_STEP) for moment in moments
        )
        side.filter(pl.col(key).is_in(replayed[key].implode())).write_csv(workspace.root / f"{name}.csv")
        ingest(workspace.storage, workspace.config, [str(workspace.root / f"{name}.csv")], entity=entity)
    rig.deploy(
        workspace,
        champion=rig.add_version(
            workspace, FeastStore(workspace.storage, workspace.config).join(log.head(500), schema)
        )[0],
    )

    sent, ingested = [], 0
    monkeypatch.setattr(offline, "join", lambda *_: pytest.fail("a live row must come from the online store"))
    with rig.serving(workspace) as client:
        for moment in moments:
            live = log.filter(pl.col("_time") >= moment).head(SERVED_PER_STEP)
            for row in live.iter_slices(1):
                now = row["_time"][0]
                workspace.storage.set_clock(now)
                if not sent or hour_of_counts(now) != hour_of_counts(sent[-1]["_time"][0]):
                    past = log["_time"].search_sorted(now, side="left")
                    store_rows(workspace.storage, workspace.config, log[ingested:past], f"through-{past}")
                    ingested = past
                    FeastStore(workspace.storage, workspace.config).publish()
                cells = raw.row(int(row["_id"][0]), named=True)
                if len(sent) % 2:
                    del cells["time_ms"]  # the clock gives the same time
                assert not client.post("/predict", json={"rows": [cells]}).json()["degraded"]
                sent.append(row)

    store_rows(workspace.storage, workspace.config, log[ingested:], "the rest")
    workspace.storage.set_clock(log["_time"][-1] + timedelta(days=1))
    FeastStore(workspace.storage, workspace.config).publish()
    monkeypatch.undo()
    trained_on = FeastStore(workspace.storage, workspace.config).join(pl.concat(sent), schema)
    names = ["_time", *(field.name for field in schema.fields)]
    assert_frame_equal(rig.stored(workspace).select(names), trained_on.select(names), check_exact=True)
    assert sum(p.rows for p in partitions.stored(workspace.ledger, partitions.LOG)) == log.height
    for name in ("user_impressions", "video_click_rate"):
        assert 0 < trained_on[name].null_count() < trained_on.height


def hour_of_counts(time):
    """Counts are stamped at half past the hour: the step's end plus the click wait."""
    return (time - timedelta(minutes=30)).replace(minute=0, second=0, microsecond=0)
