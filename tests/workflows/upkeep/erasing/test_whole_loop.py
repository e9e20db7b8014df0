"""After the whole loop has run on a bot's traffic, `erase` leaves it in no store, embedded or remote."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
import redis as redis_client
import sqlalchemy as sa
from polars.testing import assert_frame_equal

import clickgate
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.tables import contents, pieces
from clickgate.features.views import views
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.registry import versions
from clickgate.serving.bento import packaging
from clickgate.storage import partitions
from clickgate.workflows import maintaining
from clickgate.workflows.monitoring import monitor_file
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.stores.conftest import bucket, postgres, redis  # noqa: F401
from tests.workflows.upkeep.erasing import traces

pytestmark = pytest.mark.integration
BOT, AD = "crawler-7f3a9@example.org", "banned-ad-41c7"
ENTITIES = {
    "user": {"key": "user_id", "categorical": ["plan"], "counts": {}, "recent": {"of": "ad_id"}},
    "ad": {"key": "ad_id", "categorical": [], "counts": {}},
}
SETTINGS = {
    "model": "fm",
    "clock": "simulated",
    "entities": ENTITIES,
    "gate": {"slices": ["user_id", "ad_id"]},
}


def traffic(start, span, rows, every):
    """The bot sends one row in `every`, and the banned ad is in one row in 20."""
    raw, row = Simulator().impressions(start, span, rows).drop(TRUE_PROBABILITY), pl.int_range(pl.len())
    return raw.with_columns(
        user_id=pl.when(row % every == 0).then(pl.lit(BOT)).otherwise("user_id"),
        ad_id=pl.when(row % 20 == 1).then(pl.lit(AD)).otherwise("ad_id"),
    )


def deliver(workspace, log, users):
    (folder := workspace.root / "incoming" / "user").mkdir()
    users.write_csv(folder / "users.csv")
    log.write_parquet(folder.parent / "log.parquet")
    assert clickgate.ingest(workspace).rows == log.height + users.height


def tables(workspace):
    state, files = published(workspace.ledger), workspace.files
    found = (contents.load(files, state.tables[view.name]) for view in views(workspace.config.log_schema))
    return [pieces.scan(files, table.rows).collect().sort(pl.nth(0, 1)) for table in found]


def serve(workspace, rows):
    with rig.serving(workspace) as client:
        client.post("/predict", json={"rows": rig.as_json(rows.drop("click"))}).raise_for_status()
        ids = rows["impression_id"]
        client.post("/feedback", json={"shown": [*ids], "clicked": [*ids.filter(rows["click"] == 1)]})
        client.server.log.flush()


@pytest.fixture(params=["embedded", pytest.param("remote", marks=pytest.mark.slow)])
def stores(request):
    """The settings, and a function that lists where values are found outside the workspace's folder."""
    if request.param == "embedded":
        return {}, lambda workspace, *values: []
    server, address = request.getfixturevalue("redis"), request.getfixturevalue("postgres")["clickgate"]
    files = f"{request.getfixturevalue('bucket')}/store"

    def elsewhere(workspace, *values):
        with sa.create_engine(address, poolclass=sa.NullPool).connect() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            folder = Path(connection.scalar(sa.text("SHOW data_directory"))) / "base"
        client = redis_client.Redis.from_url(server.address)
        cells = b" ".join(b" ".join([key, *client.hvals(key)]) for key in client.scan_iter(_type="hash"))
        found = {
            "S3": traces.in_store(workspace.files, *values),
            "PostgreSQL": traces.in_folder(folder, *values),
            "Redis": traces.holds(cells, *values),
            "Redis's snapshot": traces.in_folder(server.snapshot.parent, *values),
        }
        return [name for name, places in found.items() if places]

    redis_client.Redis.from_url(server.address).config_set("rdbcompression", "no")
    return {"files": files, "ledger": address, "feast_registry": address, "online": server.address}, elsewhere


def test_nothing_of_an_erased_user_or_ad_is_left_and_the_loop_goes_on(make_workspace, stores, tmp_path):
    settings, elsewhere = stores
    workspace, launch = make_workspace("demo", stores=settings, **SETTINGS), START + timedelta(days=3)
    log, live = traffic(START, launch - START, 14_000, 25), traffic(launch, timedelta(hours=1), 1_000, 2)
    users = log.select(pl.col("user_id").unique().sort()).with_columns(plan=pl.col("user_id").str.tail(1))
    workspace.storage.set_clock(launch)
    deliver(workspace, log, users)
    assert clickgate.train(workspace).verdict == "pass"
    rig.deploy(workspace, champion="v1")
    packaging.build(workspace.storage, workspace.config, "v1", pinned=True)
    serve(workspace, live)
    workspace.storage.set_clock(launch + timedelta(hours=3))
    assert any(BOT in alert.text for alert in clickgate.monitor(workspace).alerts)
    live.write_csv(tmp_path / "live.csv")
    monitor_file(workspace, tmp_path / "live.csv")
    places = {"/".join(path.split("/")[:2]) for path in traces.in_folder(workspace.root, BOT)}
    assert {"incoming/user", "state/bentoml", "state/evidently"} <= places
    if settings:
        redis_client.Redis.from_url(settings["online"]).save()
        assert elsewhere(workspace, BOT) == ["S3", "PostgreSQL", "Redis", "Redis's snapshot"]
        other_machine = Workspace.create(tmp_path / "other", (workspace.root / "clickgate.yaml").read_text())
        rig.stored(other_machine, partitions.LOG)
        assert traces.in_folder(other_machine.root, BOT)
    else:
        assert {"state/feast", "state/ledger", "store/features", "store/receipts", "store/versions"} <= places

    erased = clickgate.erase(workspace, "user_id", BOT, reason="a crawler")
    assert (erased.rows, erased.versions, erased.champion, len(erased.bentos)) == (
        560 + 500,
        ("v1",),
        "v1",
        1,
    )
    clickgate.erase(workspace, "ad_id", AD, reason="a court order")
    assert traces.in_folder(workspace.root, BOT, AD) == elsewhere(workspace, BOT, AD) == []
    if settings:
        clickgate.status(other_machine)
        assert traces.in_folder(other_machine.root, BOT, AD) == []

    innocent = make_workspace("demo", **SETTINGS)
    innocent.storage.set_clock(workspace.now())
    never = pl.concat([log, live]).filter(pl.col("user_id") != BOT, pl.col("ad_id") != AD)
    deliver(innocent, never, users.filter(pl.col("user_id") != BOT))
    for ours, theirs in zip(tables(workspace), tables(innocent), strict=True):
        assert_frame_equal(ours, theirs)
    for view in views(workspace.config.log_schema):
        keys = [BOT, AD, *never[view.keys[0]].unique().sort().head(300)]
        assert repr(FeastStore(workspace.storage, workspace.config).latest(view, keys)) == repr(
            FeastStore(innocent.storage, innocent.config).latest(view, keys)
        )

    serve(workspace, traffic(workspace.now(), timedelta(hours=1), 1_000, 2))
    workspace.storage.set_clock(workspace.now() + timedelta(hours=2))
    assert clickgate.monitor(workspace).stored_rows == 450
    assert traces.in_folder(workspace.root, BOT, AD) == elsewhere(workspace, BOT, AD) == []
    assert maintaining.doctor(workspace.root).healthy
    retrained = clickgate.train(workspace)
    assert versions.get(workspace.ledger, retrained.version).manifest.lineage.started_from is None
