"""A column can be sent with requests now, and be trained on later."""

import polars as pl
import pytest

from clickgate.config.schema import ID, Field
from clickgate.logs import partitions
from tests.monitoring.test_feedback import close
from tests.pipeline.small import reconfigured
from tests.serving import rig

NEW = [Field("weather", "categorical"), Field("bid", "numeric"), Field("moods", "multi")]


def stored_as(world, fields):
    stored = partitions.stored(world.workspace, partitions.LOG)
    return partitions.scan_as(world.workspace, stored, world.schema, fields).collect().sort(ID)


@pytest.mark.parametrize("listed", [False, True], ids=["listed later", "listed before the window closes"])
def test_columns_that_the_champion_does_not_read_reach_the_stored_rows(world, listed):
    rows = world.impressions(60).with_columns(
        weather=pl.Series(["rain", None, "sun"] * 20), bid=pl.int_range(60) / 4, moods=pl.lit(["a,b", "c"])
    )
    with world.service() as send:
        send(rows.with_columns(click=1, essay=pl.lit("x" * 5_000)))
    if listed:
        columns = {"numeric": ["bid"], "categorical": ["weather"], "multi": ["moods"]}
        world.workspace = reconfigured(world.workspace, columns=columns)
    close(world)
    names = [name for name, _ in NEW]
    assert stored_as(world, NEW)[names].equals(rows.sort(ID)[names])
    assert not {"click", "essay", "_unread"} & set(world.log().columns)


def test_a_ranking_keeps_the_cells_of_the_candidates_that_it_returns_and_only_so_many_columns(world):
    world.workspace = reconfigured(world.workspace, serving={"unread_columns": 2})
    candidates = [{"ad_id": f"ad-{number}", "bid": number, "zone": "z"} for number in range(5)]
    with rig.serving(world.workspace) as client:
        request = {"context": {"app": "news", "\0": 1}, "candidates": candidates, "top_k": 2}
        ranking = client.post("/rank", json=request).json()["candidates"]
        client.server.log.flush()
    assert rig.stored(world.workspace)["_unread"].to_list() == [
        [{"name": "app", "text": "news"}, {"name": "bid", "text": str(one["index"])}] for one in ranking
    ]
