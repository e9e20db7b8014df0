"""The champion goes on learning behind the gate, at the default gate but for the demo's margin."""

import gc
import shutil
import statistics
import time
import weakref
from collections import defaultdict
from contextlib import closing

import polars as pl
import psutil
import pytest

import clickgate
from benchmarks.servers import kafka
from clickgate.config.schema import ID
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY, Simulator
from clickgate.registry import versions
from clickgate.storage import partitions
from clickgate.training import updating
from clickgate.workflows import promoting
from clickgate.workflows.erasing import erase
from clickgate.workflows.following.jobs import Jobs
from clickgate.workflows.scoring import load
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.workflows.following.world import MINUTE, World, losing_clicks, shuffled

pytestmark = pytest.mark.integration
both_families = pytest.mark.parametrize("model", ["fm-ftrl", "deepfwfm"])


@pytest.fixture(scope="module")
def trained(make_workspace):
    made = {}
    return lambda model: (
        made.get(model) or made.setdefault(model, World.with_a_champion(make_workspace, model))
    )


@pytest.fixture
def model():
    return "fm-ftrl"


@pytest.fixture
def world(trained, model, tmp_path):
    shutil.copytree(trained(model).workspace.root, tmp_path / "copy")
    return World(Workspace.open(tmp_path / "copy"), trained(model).now)


@pytest.fixture
def learned(monkeypatch):
    """The ids of all the rows that a line learns."""
    ids = []
    for kind in (updating.FtrlLearner, updating.NetworkLearner):
        monkeypatch.setattr(
            kind, "learn", lambda self, rows, learn=kind.learn: ids.extend(rows[ID]) or learn(self, rows)
        )
    return ids


@both_families
def test_what_is_served_is_minutes_old_and_better_and_no_new_version(world, learned):
    world.go_on(12)
    assert world.now - world.update.seen_through <= 3 * MINUTE
    assert len(learned) == len(set(learned)) == world.update.rows
    assert world.auc() > world.auc("v1") + 0.005
    assert [version.name for version in versions.every(world.workspace.ledger)] == ["v1"]
    sizes = [load(world.workspace, name).model.weight_bytes for name in (None, "v1")]
    assert world.workspace.config.model == "fm-ftrl" or sizes[0] < 3 * sizes[1]


@both_families
@pytest.mark.parametrize(
    "fault", [shuffled, losing_clicks(1), losing_clicks(0.5)], ids=["shuffled", "none", "half"]
)
def test_ten_minutes_of_wrong_labels_are_never_learned_and_learning_goes_on(world, learned, fault):
    wrong = set()

    def spoiled(rows):
        wrong.update(rows[ID])
        return fault(rows)

    world.go_on(3)
    world.go_on(10, spoiled)
    assert "It leaves out the rows since" in world.jobs.note
    world.go_on(6)
    assert not wrong & set(learned)
    assert world.now - world.update.seen_through <= 3 * MINUTE


def test_a_change_that_lasts_is_learned_after_half_an_hour(world):
    world.go_on(3)
    began = world.now
    world.go_on(28, drift=True, rows=2_000)
    assert world.update is None or world.update.seen_through < began
    world.go_on(20, drift=True, rows=2_000)
    assert world.auc(drift=True) > world.auc("v1", drift=True) + 0.05


def test_a_learner_that_gets_worse_is_stopped_within_the_margin(world, monkeypatch):
    learn = updating.FtrlLearner.learn
    monkeypatch.setattr(updating.FtrlLearner, "learn", lambda self, rows: learn(self, shuffled(rows)))
    world.go_on(12)
    assert world.update is None or world.update.seen_through < world.now - 10 * MINUTE
    assert world.auc() > world.auc("v1") - world.workspace.config.gate.margin


def test_a_person_approves_once_and_a_pause_or_a_rollback_stops_the_line(world):
    world.change(promotion={"approval": "manual"})
    world.go_on(8)
    assert world.update is None
    assert "approve-updates" in world.jobs.note
    promoting.approve_updates(world.workspace)
    world.go_on(3)
    assert (served := world.update).number > 1
    promoting.freeze(world.workspace)
    world.go_on(3)
    assert world.update == served
    promoting.unfreeze(world.workspace)
    world.go_on(1)
    assert world.update.number > served.number
    assert promoting.rollback(world.workspace).frozen
    world.go_on(5)
    assert world.update is None
    assert world.auc() == world.auc("v1")


@both_families
def test_a_restart_goes_on_from_the_update_that_is_served(world, learned):
    world.go_on(8)
    before, world.jobs = world.update, Jobs()
    world.go_on(3)
    assert world.update.number > before.number
    assert len(learned) == len(set(learned)) == world.update.rows


def test_no_update_starts_from_a_champion_that_learned_erased_rows(world):
    world.go_on(8)
    erase(world.workspace, "user_id", "user-0", reason="a request")
    world.go_on(2)
    assert "Train and promote a new version" in world.jobs.note


def test_upkeep_leaves_the_update_and_removing_a_batch_drops_it(world, cli, tmp_path):
    world.go_on(4)
    root, served = world.workspace.root, world.auc()
    for command in ("clean", "reconcile"):
        assert cli("-C", root, command).exit_code == 0
    erase(world.workspace, "user_id", "nobody", reason="a request")
    assert world.auc() == served != world.auc("v1")
    Simulator().impressions(world.now, MINUTE, 100).write_parquet(tmp_path / "wrong.parquet")
    batch = clickgate.ingest(world.workspace, tmp_path / "wrong.parquet").batches[0].id
    clickgate.remove(world.workspace, batch, reason="wrong")
    assert world.update is None
    world.go_on(4)
    assert world.now - world.update.seen_through <= 3 * MINUTE


def test_messages_are_learned_before_they_are_stored_and_not_again_afterwards(world, learned):
    clicked = set()
    with kafka.running(shown=3, events=3) as cluster, closing(world.jobs):
        topics = {"servers": cluster.servers, "impressions": "shown", "events": "events"}
        world.change(source={"kafka": topics}, clicks={"wait": "1m"})
        for minute in range(9):
            rows = Simulator().impressions(world.now, MINUTE, 3_000).drop(TRUE_PROBABILITY)
            world.now += MINUTE
            world.workspace.storage.set_clock(world.now)
            cluster.send("shown", rows.drop("click"))
            cluster.send("events", rows.filter(click=1).select("impression_id", "time"))
            clicked.update(rows.filter(click=1)["impression_id"])
            world.jobs.read_ahead(world.workspace)
            world.learn()
            if minute == 5:
                assert world.now - world.update.seen_through <= 4 * MINUTE
                assert not partitions.stored(world.workspace.ledger, partitions.IMPRESSIONS)
                world.jobs.ingest(world.workspace)
    assert world.now - world.update.seen_through <= 4 * MINUTE
    assert len(learned) == len(set(learned))
    assert clicked & set(learned)


@both_families
def test_a_replaced_update_is_freed_without_the_garbage_collector(world):
    """The service seldom collects, so a model in a cycle of references would stay for hours."""
    world.go_on(3)
    with rig.serving(world.workspace) as client:
        client.server.follower.poll()
        rank = {
            "context": {"interests": ["topic-1"] * 500},
            "candidates": [{"ad_id": "ad-1"}, {"ad_id": "ad-2"}],
        }
        client.post("/rank", json=rank).raise_for_status()
        model = client.server.follower.lineup.champion.model
        parts = [weakref.ref(one) for one in (model, *vars(model).values()) if hasattr(one, "weight_bytes")]
        del model
        gc.disable()
        try:
            world.go_on(3)
            client.server.follower.poll()
            assert len(parts) > 1
            rig.eventually(lambda: client.post("/rank", json=rank) and not any(part() for part in parts), 10)
        finally:
            gc.enable()


def test_the_service_takes_updates_without_dropping_a_request(world):
    row = rig.as_json(rig.raw_rows(1).drop("time", "impression_id", "click", "true_probability"))
    scores = set()
    with rig.serving(world.workspace) as client:

        def ask():
            answer = client.post("/predict", json={"rows": row})
            assert answer.status_code == 200
            scores.add(score := answer.json()["scores"][0])
            return score

        for _ in range(8):
            world.go_on(1)
            expected = load(world.workspace).model.score(
                pl.DataFrame(row).with_columns(pl.col("interests").str.split(","))
            )[0]
            rig.eventually(lambda expected=expected: ask() == pytest.approx(expected, abs=1e-6))
    assert len(scores) > 3
    assert not (world.workspace.root / "state" / "bentoml" / "bentos").exists() or not any(
        (world.workspace.root / "state" / "bentoml" / "bentos").iterdir()
    )


@pytest.mark.slow
@both_families
def test_a_thousand_updates_cost_what_a_hundred_do(world):
    """The log's own partitions are left out of the files: `clean` merges those, and retention clears them."""
    seconds, found = defaultdict(list), {}
    while (number := world.update.number if world.update else 0) < 1_000:
        world.deliver(world.traffic(rows=1_500))
        start = time.process_time()
        world.learn()
        seconds[number // 100].append(time.process_time() - start)
        if world.update and world.update.number in (100, 1_000):
            gc.collect()
            files = [p for p in world.workspace.root.rglob("*") if p.is_file() and p.suffix != ".parquet"]
            found[world.update.number] = psutil.Process().memory_info().rss, len(files)
    print(found, {hundred: statistics.median(own) for hundred, own in seconds.items()}, world.now)
    assert all(late <= 1.3 * early for early, late in zip(found[100], found[1_000], strict=True))
