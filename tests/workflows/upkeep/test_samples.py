"""The rows that a version carries do not outlive the log, and the version can still be watched."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import ID, SCORE, TIME
from clickgate.evaluation.verdict import Verdict
from clickgate.health.measuring.reference import Reference
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.ingestion.storing import store_rows
from clickgate.registry import verdicts
from clickgate.storage import partitions
from clickgate.workflows.batches import remove
from clickgate.workflows.upkeep import inventory
from clickgate.workflows.upkeep.cleaning import clean
from tests.health.world import World
from tests.workflows.upkeep.erasing import traces

pytestmark = pytest.mark.integration


@pytest.fixture
def world(make_workspace):
    """Its champion's 45,000 rows are stored, the oldest 3,000 as a batch of their own."""
    world = World(make_workspace, retention={"logs": "1h"})
    rows = world.history.drop(TRUE_PROBABILITY)
    store_rows(world.workspace.storage, world.workspace.config, rows[:3_000], "oldest")
    store_rows(world.workspace.storage, world.workspace.config, rows[3_000:], "rest")
    sample = Reference.load(world.workspace.storage, world.workspace.config, "v1").sample
    verdict = Verdict(outcome="pass", reason="", margin=0.001, champion=None)
    verdicts.record(world.workspace.storage, "v1", verdict, "", sample.gather_every(400))
    return world


def carried(workspace):
    paths = (*workspace.files.find("versions"), *workspace.files.find(verdicts.FOLDER))
    return [pl.read_parquet(workspace.files.read(path)) for path in paths if path.endswith(".parquet")]


def test_a_removed_batch_leaves_the_samples_and_their_other_rows_stay(world):
    before = Reference.load(world.workspace.storage, world.workspace.config, "v1").sample
    remove(world.workspace, "oldest", reason="bots")
    reference, probe = carried(world.workspace)
    gone = world.history[ID][:3_000].implode()
    assert reference.equals(before.filter(~pl.col(ID).is_in(gone)))
    assert inventory.take(world.workspace).problems == []
    assert probe.height > 50
    assert not probe[ID].is_in(gone).any()


def test_once_retention_has_cleared_its_log_a_champion_is_watched_as_before_without_any_id(world):
    workspace, before = world.workspace, Reference.load(world.workspace.storage, world.workspace.config, "v1")
    world.time += timedelta(hours=2)
    later = world.history.head(1).with_columns(pl.lit("later").alias(ID), pl.lit(world.time).alias(TIME))
    workspace.storage.set_clock(world.time)
    store_rows(workspace.storage, workspace.config, later.with_columns(user_id=pl.lit("somebody")), "later")
    assert clean(workspace).log_rows == 45_000

    users = world.history["user_id"].value_counts(sort=True)["user_id"]
    assert (
        traces.in_store(
            workspace.files, *(f'"{name}"' for name in (*users[::100], *world.history[ID][::500]))
        )
        == []
    )
    after = Reference.load(workspace.storage, workspace.config, "v1")
    assert (after.sample.height, after.reliance) == (before.sample.height, before.reliance)
    assert after.unknown_counts == pytest.approx(before.unknown_counts)
    _, probe = carried(workspace)
    np.testing.assert_allclose(after.model.score(probe), probe[SCORE], atol=1e-6)
    assert len(partitions.stored(workspace.ledger, partitions.LOG)) == 1

    world.hour()
    assert world.monitor().drifted == []
    world.hour(lambda rows: rows.with_columns(pl.col("price") * 3, user_id="new-" + pl.col("user_id")))
    assert sorted(world.monitor().drifted) == ["price", "user_id"]
