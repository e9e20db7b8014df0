"""A column can be sent with requests now, and be trained on later. One that nobody named is not stored."""

import polars as pl
import pytest

from clickgate.config.loading import override, parse_config, preset_text
from clickgate.config.schema import ID, Field
from clickgate.ingestion.stored.fields import scan_as
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.components.small import reconfigured
from tests.labels.world import close
from tests.serving import rig

pytestmark = pytest.mark.integration

NEW = [Field("weather", "categorical"), Field("bid", "numeric"), Field("moods", "multi")]
LISTED = {"numeric": ["bid"], "categorical": ["weather"], "multi": ["moods"]}


def stored_as(world, fields):
    stored = partitions.stored(world.workspace.ledger, partitions.LOG)
    return (
        scan_as(world.workspace.storage, world.workspace.config, stored, world.schema, fields)
        .collect()
        .sort(ID)
    )


def all_stored_text(workspace):
    return "".join(
        partitions.scan(workspace.storage, p).collect().write_json()
        for p in partitions.every(workspace.ledger)
    )


def last_unread(client, row):
    client.server.follower.poll()
    client.post("/predict", json={"rows": [row]}).raise_for_status()
    client.server.log.flush()
    answered = rig.stored(Workspace(client.server.config, client.server.storage)).filter(
        pl.col("_role") != "shadow"
    )
    return {pair["name"]: pair["text"] for pair in answered["_unread"].to_list()[-1] or ()}


def test_by_default_a_column_that_nothing_names_is_stored_nowhere(world):
    with world.service() as send:
        send(world.impressions(60).with_columns(email=pl.lit("ann@example.com"), ip=pl.lit("203.0.113.9")))
    close(world)
    assert world.log().height == rig.stored(world.workspace).height == 60
    text = all_stored_text(world.workspace)
    assert "site-" in text and not any(word in text for word in ("example.com", "203.0.113", "email"))


@pytest.mark.parametrize(
    "settings",
    [{"serving": {"log_columns": ["weather", "Bid", "moods", "click"]}}, {"columns": LISTED}],
    ids=["log_columns", "listed as fields"],
)
def test_named_columns_that_the_champion_does_not_read_reach_the_stored_rows(world, settings):
    rows = world.impressions(60).with_columns(
        weather=pl.Series(["rain", None, "sun" * 2_000] * 20),
        Bid=pl.int_range(60) / 4,
        moods=pl.lit(["a,b", "c"]),
    )
    world.workspace = reconfigured(world.workspace, **settings)
    with world.service() as send:
        send(rows.with_columns(click=1, essay=pl.lit("x")))
    close(world)
    bid = "Bid" if "serving" in settings else "bid"
    fields = [NEW[0], Field(bid, "numeric"), NEW[2]]
    assert (
        stored_as(world, fields)["weather", bid, "moods"].rows()
        == rows.sort(ID)["weather", "Bid", "moods"].rows()
    )
    assert not {"click", "essay", "_unread"} & set(world.log().columns)
    assert '"click"' not in rig.stored(world.workspace).write_json()


def test_a_running_service_follows_the_settings_and_keeps_what_a_shadow_reads(world):
    row, file = {"ad_id": "ad-1", "page": "home", "weather": "rain"}, world.workspace.root / "clickgate.yaml"
    original = file.read_text()
    wider = override(world.workspace.config, {"columns": {"categorical": ["ad_id", "weather"]}}).log_schema
    shadow, _ = rig.add_version(
        world.workspace, world.history.with_columns(weather=pl.lit("sun")), schema=wider
    )
    with rig.serving(world.workspace) as client:
        assert last_unread(client, row) == {}
        file.write_text(f"{original}serving: {{log_columns: [page]}}\n")
        assert last_unread(client, row) == {"page": "home"}
        file.write_text("half an edit: [")
        assert last_unread(client, row) == {"page": "home"}
        file.write_text(original)
        rig.deploy(world.workspace, shadow=shadow)
        assert last_unread(client, row) == {"weather": "rain"}
        rig.deploy(world.workspace, shadow=None)
        assert last_unread(client, row) == {}


def test_a_ranking_keeps_the_cells_of_the_candidates_that_it_returns(world):
    world.workspace = reconfigured(world.workspace, serving={"log_columns": ["app", "bid"]})
    candidates = [{"ad_id": f"ad-{number}", "bid": number, "zone": "z"} for number in range(5)]
    with rig.serving(world.workspace) as client:
        request = {"context": {"app": "news", "\0": 1}, "candidates": candidates, "top_k": 2}
        ranking = client.post("/rank", json=request).json()["candidates"]
        client.server.log.flush()
    assert rig.stored(world.workspace)["_unread"].to_list() == [
        [{"name": "app", "text": "news"}, {"name": "bid", "text": str(one["index"])}] for one in ranking
    ]


def test_stored_settings_with_a_limit_of_unread_columns_still_open():
    config = parse_config(f"{preset_text('demo')}serving: {{unread_columns: 8, port: 3001}}\n")
    assert (config.serving.port, config.serving.log_columns) == (3001, ())
