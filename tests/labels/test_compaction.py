"""Merging the service's small files changes no row, wherever it is interrupted."""

import itertools
import logging
import os
import shutil
import subprocess
import sys
import tarfile
import time
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

from clickgate.config.schema import ID, TIME
from clickgate.labels import scope, state, upgrades
from clickgate.labels.closing import merge_traffic
from clickgate.labels.join import join
from clickgate.labels.served import windows
from clickgate.storage import merging, partitions
from clickgate.storage.files import Files
from clickgate.storage.partitions import FEEDBACK, PREDICTIONS
from clickgate.workflows.upkeep.cleaning import clean
from clickgate.workflows.workspace import Workspace
from tests.health.world import HOUR, LAUNCH

DAY = timedelta(days=1)
COMPACT = """
import sys
from clickgate.labels.closing import merge_traffic
from clickgate.workflows.workspace import Workspace

workspace = Workspace.open(sys.argv[1])
print(workspace.ledger, flush=True)
print(merge_traffic(workspace.storage, workspace.config), flush=True)
"""


def flushes(world, count, rows=20):
    """An hour of traffic, logged in `count` files of each kind."""
    served = world.impressions(count * rows)
    for flush in served.iter_slices(rows):
        world.workspace.storage.set_clock(max(flush[TIME].max(), world.workspace.now()))
        world.serve(flush)
        world.report(flush)
    return served


def contents(workspace):
    """Every prediction with the time when it was logged; feedback that has been read; and the rest."""
    read, found = state.load(scope.of_service(workspace.storage, workspace.config)).position.clicks, {}
    for partition in partitions.stored(workspace.ledger, PREDICTIONS) + partitions.stored(
        workspace.ledger, FEEDBACK
    ):
        rows = partitions.scan(workspace.storage, partition).collect()
        assert rows.height == partition.rows
        if partition.kind == PREDICTIONS:
            rows = rows.with_columns(partitions.logged_at(partition, rows.schema))
        side = partition.kind == FEEDBACK and partition.number <= read
        found.setdefault((partition.kind, side), []).extend(map(repr, rows.rows(named=True)))
    return {key: sorted(rows) for key, rows in found.items()}


def files(workspace):
    return sorted(
        path for kind in (PREDICTIONS, FEEDBACK) for path in workspace.files.find(f"partitions/{kind}")
    )


def named(workspace):
    return sorted(
        p.path for kind in (PREDICTIONS, FEEDBACK) for p in partitions.stored(workspace.ledger, kind)
    )


def close_due(workspace):
    """As monitoring does, but without merging first."""
    upgrades.adopt_closed_windows(workspace.storage, workspace.config)
    for span in windows.due(
        workspace.storage, workspace.config, windows.cursor(workspace.ledger).closed_through, workspace.now()
    ):
        windows.store(workspace.storage, workspace.config, *span)
    join(workspace.storage, workspace.config)


def assert_recovers(workspace, before, merged):
    assert contents(workspace) == before
    merge_traffic(workspace.storage, workspace.config)
    assert contents(workspace) == before
    assert files(workspace) == named(workspace)
    assert len(named(workspace)) == merged


@pytest.mark.slow
def test_a_day_of_steady_traffic_leaves_few_files_and_every_training_row(world):
    def count():
        return sum(len(names) for _, _, names in os.walk(world.workspace.root))

    at_first, served = count(), []
    for hour in range(24):
        served.append(flushes(world, 8))
        if hour % 6 == 5:
            world.monitor(at=world.time)
    world.monitor()
    clean(world.workspace)
    assert files(world.workspace) == named(world.workspace)
    assert len(named(world.workspace)) <= 3, "of 384"
    assert count() - at_first <= 100
    assert world.log()[ID].sort().to_list() == pl.concat(served)[ID].sort().to_list()


@pytest.mark.integration
def test_a_failure_at_any_step_loses_and_doubles_nothing(world, tmp_path, monkeypatch):
    flushes(world, 2)
    world.workspace.storage.set_clock(LAUNCH + 2 * HOUR)
    close_due(world.workspace)
    world.time += HOUR
    flushes(world, 2)
    before = contents(world.workspace)
    assert len(before) == 3

    for step in itertools.count():
        workspace, steps = world.copy(tmp_path / str(step)).workspace, itertools.count()

        def maybe_die(*_, step=step, steps=steps):
            if next(steps) == step:
                raise KeyboardInterrupt

        def interrupted(method, maybe_die=maybe_die):
            return lambda *arguments: (maybe_die(), method(*arguments), maybe_die())[1]

        with workspace.ledger.read() as connection:
            sa.event.listen(connection.engine, "commit", maybe_die)
        try:
            with monkeypatch.context() as patch:
                for name in ("write", "remove"):
                    patch.setattr(Files, name, interrupted(getattr(Files, name)))
                merge_traffic(workspace.storage, workspace.config)
        except KeyboardInterrupt:
            assert_recovers(Workspace.open(workspace.root), before, merged=3)
        else:
            break
    assert step > 30, "three files written, eight removed, and their transactions"


@pytest.mark.slow
def test_a_process_killed_at_any_moment_loses_and_doubles_nothing(world, tmp_path):
    for _ in range(6):
        flushes(world, 10)
        world.time += DAY
    before, halfway = contents(world.workspace), 0

    def run(name, seconds=None):
        workspace = world.copy(tmp_path / name).workspace
        with subprocess.Popen(
            [sys.executable, "-c", COMPACT, workspace.root], stdout=subprocess.PIPE
        ) as child:
            child.stdout.readline()
            start = time.monotonic()
            child.stdout.readline() if seconds is None else time.sleep(seconds)
            child.kill()
            return workspace, time.monotonic() - start

    _, whole = run("whole")
    for moment in range(12):
        workspace, _ = run(str(moment), whole * moment / 12)
        halfway += 12 < len(named(workspace)) < 120
        assert_recovers(workspace, before, merged=12)
    assert halfway >= 3


def test_full_files_other_columns_delivered_clicks_and_damaged_files_are_kept_apart(
    world, monkeypatch, caplog
):
    monkeypatch.setattr(merging, "FULL_ROWS", 60)
    monkeypatch.setattr(logging.getLogger("clickgate"), "propagate", True)
    workspace, served = world.workspace, flushes(world, 8)
    for _ in range(2):
        world.serve(served.head(5), price=pl.lit("text"))
    delivered = partitions.write(
        workspace.storage, FEEDBACK, served.select(ID, TIME, clicked=True).head(3), batch="b"
    )
    with workspace.ledger.transaction() as connection:
        partitions.commit(connection, [delivered])
    workspace.files.write(partitions.stored(workspace.ledger, FEEDBACK)[0].path, b"damaged")

    merge_traffic(workspace.storage, workspace.config)
    assert [p.rows for p in partitions.stored(workspace.ledger, PREDICTIONS)] == [60, 60, 40, 10]
    assert [p.rows for p in partitions.stored(workspace.ledger, FEEDBACK)] == [20, 60, 60, 20, 3]
    assert "cannot be read, and was not merged" in caplog.text


def test_earlier_days_are_not_read_again(world, monkeypatch):
    world.serve(flushes(world, 2), price=pl.lit("text"))
    merge_traffic(world.workspace.storage, world.workspace.config)
    world.time += DAY
    flushes(world, 2)
    scan, read = partitions.scan, []
    monkeypatch.setattr(partitions, "scan", lambda workspace, p: read.append(p.created) or scan(workspace, p))
    merge_traffic(world.workspace.storage, world.workspace.config)
    assert len(read) == 4
    assert min(read) > LAUNCH + DAY


@pytest.mark.integration
def test_a_workspace_of_the_release_closes_the_same_windows_once_merged(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release/8b68a37/workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    merged = Workspace.open(tmp_path / "workspace")
    for kind in (PREDICTIONS, FEEDBACK):
        [released] = partitions.stored(merged.ledger, kind)
        rows = partitions.scan(merged.storage, released).collect()
        partitions.append(merged.storage, kind, rows.with_columns(pl.col(ID) + "-since"))
    plain = Workspace.open(shutil.copytree(merged.root, tmp_path / "plain"))
    before, count = contents(merged), len(named(merged))
    merge_traffic(merged.storage, merged.config)
    assert contents(merged) == before
    assert len(files(merged)) < count

    stored = []
    for workspace in (plain, merged):
        last = partitions.last(workspace.ledger, partitions.LOG).number
        workspace.storage.set_clock(workspace.now() + DAY)
        close_due(workspace)
        new = partitions.after(workspace.ledger, partitions.LOG, last)
        stored.append(pl.concat([partitions.scan(workspace.storage, p).collect() for p in new]))
    assert_frame_equal(*stored)
