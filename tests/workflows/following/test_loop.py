"""`clickgate follow` as a process."""

import shutil
import signal
import subprocess
import threading
import time

import polars as pl
import pytest
import sqlalchemy as sa

import clickgate
from clickgate.cli.command import until_interrupted
from clickgate.config.schema import LABEL
from clickgate.feature_repo.online import OnlineReader
from clickgate.features.views import views
from clickgate.health import following
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY, Simulator
from clickgate.runtime.children import clickgate_command
from tests.processes import marked_environment, survivors
from tests.serving.rig import eventually
from tests.stores.conftest import postgres, redis  # noqa: F401
from tests.workflows.following.world import MINUTE, World

pytestmark = pytest.mark.integration


def test_it_learns_files_as_they_come_outlives_a_fault_and_stops_cleanly(make_workspace, tmp_path, cli):
    world = World.with_a_champion(
        make_workspace, "fm-ftrl", source={"folder": str(drop := tmp_path / "drop")}
    )
    workspace, environment = world.workspace, marked_environment()
    settings = workspace.root / "clickgate.yaml"

    def deliver_and_await_its_update(minutes):
        rows = Simulator().impressions(world.now, minutes * MINUTE, minutes * 6_000).drop(TRUE_PROBABILITY)
        began, world.now = world.now, world.now + minutes * MINUTE
        workspace.storage.set_clock(world.now)
        rows.write_parquet(tmp_path / "part")
        shutil.move(tmp_path / "part", drop / f"{world.now:%H%M}.parquet")
        eventually(lambda: world.update and world.update.seen_through > began)

    def problems():
        return " ".join(following.current(workspace.storage).problems)

    command = clickgate_command("-C", workspace.root, "follow")
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            deliver_and_await_its_update(4)
            good = settings.read_text()
            settings.write_text(good + "\nnonsense: 1\n")
            eventually(lambda: "nonsense" in problems())
            settings.write_text(good)
            deliver_and_await_its_update(4)
            eventually(lambda: not problems())
            eventually(lambda: "follow loop is running" in cli("-C", workspace.root, "status").stdout)
            process.send_signal(signal.SIGTERM)
            assert (process.communicate(timeout=60)[0], process.returncode) == ("Stopped.\n", 0)
        finally:
            process.kill()
    assert not survivors(environment, 5)


def test_it_stops_though_the_signal_reaches_another_thread(make_workspace):
    signaller = threading.Timer(0.5, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM))
    began, whole_wait = time.monotonic(), 60
    with until_interrupted(), clickgate.follow(make_workspace(), beside_airflow=True) as running:
        signaller.start()
        running.wait(whole_wait)
    assert time.monotonic() - began < whole_wait


@pytest.mark.slow
def test_it_monitors_trains_and_promotes_on_schedule_and_the_new_champion_gets_updates(make_workspace):
    world = World.with_a_champion(make_workspace, "fm-ftrl", schedules={"train": "1h"})
    with clickgate.follow(world.workspace) as running:
        world.deliver(world.traffic(minutes=3))
        eventually(lambda: world.update)
        world.deliver(world.traffic(minutes=70, rows=1_500))
        eventually(lambda: clickgate.status(world.workspace).champion == "v2" or running.problems, 400)
        assert not running.problems
        world.deliver(world.traffic(minutes=10))
        eventually(lambda: world.update)


@pytest.mark.slow
def test_it_outlives_outages_of_the_ledger_and_of_the_online_store(make_workspace, postgres, redis):  # noqa: F811
    stores = {"ledger": postgres["clickgate"], "online": redis.address}
    recent = {"user": {"key": "user_id", "recent": {"of": "ad_id"}}}
    workspace = make_workspace(
        model="fm-ftrl",
        clock="simulated",
        promotion={"approval": "automatic"},
        stores=stores,
        entities=recent,
    )
    world = World.trained_in(workspace)
    view = next(one for one in views(workspace.config.log_schema) if one.recent)

    def on_the_server(*statements):
        with sa.create_engine(postgres["airflow"], isolation_level="AUTOCOMMIT").connect() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))

    with clickgate.follow(workspace, beside_airflow=True) as running:
        world.deliver(world.traffic(minutes=12))
        before = eventually(lambda: world.update)
        on_the_server(
            "ALTER DATABASE clickgate ALLOW_CONNECTIONS false",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'clickgate'",
        )
        eventually(
            lambda: any("Learning fails: A database failed" in problem for problem in running.problems)
        )
        on_the_server("ALTER DATABASE clickgate ALLOW_CONNECTIONS true")
        eventually(lambda: not running.problems)
        redis.stop()
        rows = world.traffic(minutes=12)
        world.deliver(
            rows.with_columns(
                user_id=pl.when(pl.col(LABEL) > 0, pl.col("site") == "site-9")
                .then(pl.lit("ann"))
                .otherwise("user_id")
            )
        )
        workspace.storage.set_clock(world.now + MINUTE)
        eventually(lambda: any("clicks fails: stores.online" in problem for problem in running.problems), 40)
        workspace.storage.set_clock(world.now + 2 * MINUTE)
        redis.start()
        eventually(lambda: OnlineReader(workspace.storage, workspace.config).read(view, ["ann"])[0][1], 40)
        eventually(lambda: world.update.number > before.number and not running.problems)
