import dataclasses
import errno
import itertools
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from clickgate.config.loading import override
from clickgate.config.schema import LABEL, TIME
from clickgate.errors import ClickgateError, InputError
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.scoring import file
from clickgate.scoring.model import load
from clickgate.storage import partitions
from clickgate.storage.files import Files
from clickgate.training.ftrl import learner
from tests.simulated import NoFeatures, plain_config, stored_rows
from tests.workspaces import parts_of

pytestmark = pytest.mark.integration

SCHEMA = plain_config().log_schema
DAYS = [stored_rows(SCHEMA, 1_500, day=day, days=1) for day in range(4)]


NO_FEATURES = NoFeatures()


@pytest.fixture
def workspace_with(make_workspace):
    def make(days, **ftrl):
        workspace = make_workspace(entities={}, ftrl={"hashing": {"bits": 18}, **ftrl})
        for frame in days:
            partitions.append(workspace.storage, partitions.LOG, frame)
        return workspace

    return make


def stored(workspace):
    return {path: workspace.files.read(path) for path in workspace.files.find("online")}


@pytest.mark.parametrize("settings", [{}, {"batch_rows": 100, "passes": 2}, {"half_life": 777}], ids=str)
def test_stopping_after_any_partition_gives_the_bits_of_one_run(workspace_with, settings):
    whole = workspace_with(DAYS, **settings)
    assert learner.update(whole.storage, whole.config, NO_FEATURES).partitions == 4
    machine = FactorizationMachine(SCHEMA, whole.config.ftrl)
    for frame in DAYS:
        machine.learn(frame)
        machine.export(whole.root / "export", frame)
    assert stored(whole)["online/1/state-00000004.safetensors"] == file.pack(machine.state())
    for stop in (1, 2, 3):
        resumed = workspace_with(DAYS[:stop], **settings)
        learner.update(resumed.storage, resumed.config, NO_FEATURES)
        for frame in DAYS[stop:]:
            partitions.append(resumed.storage, partitions.LOG, frame)
        assert learner.update(resumed.storage, resumed.config, NO_FEATURES).partitions == 4 - stop
        assert stored(resumed) == stored(whole)


def test_reruns_and_runs_at_once_learn_nothing_twice(workspace_with):
    workspace = workspace_with(DAYS)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: learner.update(*parts_of(workspace), NO_FEATURES), range(2)))
    assert sorted(result.rows for result in results) == [0, 6_000]
    before, again = stored(workspace), learner.update(workspace.storage, workspace.config, NO_FEATURES)
    assert (again.partitions, again.total_rows, again.progressive) == (0, 6_000, {})
    assert stored(workspace) == before


def test_a_full_disk_loses_only_the_partition_in_hand(workspace_with, monkeypatch):
    whole, workspace, write = workspace_with(DAYS), workspace_with(DAYS), Files.write
    learner.update(whole.storage, whole.config, NO_FEATURES)

    def fill_up(files, path, content):
        if path.endswith("state-00000003.safetensors"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(files, path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Files, "write", fill_up)
        learner.update(workspace.storage, workspace.config, NO_FEATURES)
    assert learner.update(workspace.storage, workspace.config, NO_FEATURES).partitions == 2
    assert stored(workspace) == stored(whole)


def test_a_snapshot_has_seen_nothing_after_its_time_and_never_changes(workspace_with):
    workspace, noon = workspace_with(DAYS[:3]), START + timedelta(days=2, hours=12)
    assert learner.snapshot_before(workspace.storage, noon) is None
    learner.update(workspace.storage, workspace.config, NO_FEATURES)
    snapshot = learner.snapshot_before(workspace.storage, noon)
    assert (snapshot.rows, len(snapshot.partitions), snapshot.seen_through) == (3_000, 2, DAYS[1][TIME].max())
    assert learner.snapshot_before(workspace.storage, START + timedelta(hours=12)) is None

    partitions.append(
        workspace.storage, partitions.LOG, DAYS[3][:10].with_columns(DAYS[0][TIME][:10])
    )  # A late one.
    learner.update(workspace.storage, workspace.config, NO_FEATURES)
    assert learner.snapshot_before(workspace.storage, noon) == snapshot
    assert np.corrcoef(load(snapshot.content).score(DAYS[3]), DAYS[3]["true_probability"])[0, 1] > 0.5


def state_of(workspace):
    online = learner.current(workspace.ledger)
    return workspace.files.read(online.path("state", online.marks[-1]))


@pytest.mark.parametrize(("place", "relearned"), [(3, 1), (2, 2), (0, 4)])
def test_after_a_correction_it_has_the_bits_of_a_learner_that_had_the_right_labels(
    workspace_with, place, relearned
):
    wrong = DAYS[place].with_columns(DAYS[place][LABEL].scatter(DAYS[place][LABEL].arg_max(), 0))
    right, workspace = workspace_with(DAYS), workspace_with([*DAYS[:place], wrong, *DAYS[place + 1 :]])
    for one in (right, workspace):
        learner.update(one.storage, one.config, NO_FEATURES)
    corrected = partitions.write(workspace.storage, partitions.LOG, DAYS[place])
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, partitions.stored(workspace.ledger, partitions.LOG)[place : place + 1])
        partitions.commit(connection, [corrected])
    before = learner.snapshot_before(workspace.storage, START + timedelta(days=9))
    assert (before.rows if before else 0) == 1_500 * place

    assert learner.update(workspace.storage, workspace.config, NO_FEATURES).partitions == relearned
    assert state_of(workspace) == state_of(right)
    assert len(stored(workspace)) == len(stored(right))
    assert learner.update(workspace.storage, workspace.config, NO_FEATURES).partitions == 0


@pytest.mark.parametrize("kept", [0, 2])
def test_it_forgets_removed_partitions_even_with_nothing_new_to_learn(workspace_with, kept):
    right, workspace = workspace_with(DAYS[:kept]), workspace_with(DAYS[:3])
    for one in (right, workspace):
        learner.update(one.storage, one.config, NO_FEATURES)
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, partitions.stored(workspace.ledger, partitions.LOG)[kept:])
    assert learner.update(workspace.storage, workspace.config, NO_FEATURES).total_rows == 1_500 * kept
    assert stored(workspace).items() <= stored(right).items()
    assert not kept or state_of(workspace) == state_of(right)


def test_exports_thin_out_but_one_stays_near_any_age():
    kept = []
    for now in range(1, 2_001):
        kept = [then for then in kept if learner.is_kept(then, now)] + [now]
    assert len(kept) < 50
    assert all(any(age <= 2_000 - then <= 1.3 * age + 1 for then in kept) for age in range(1_500))


def test_new_rates_go_on_but_a_new_shape_needs_a_restart(workspace_with):
    workspace = workspace_with(DAYS[:1])
    learner.update(workspace.storage, workspace.config, NO_FEATURES)
    partitions.append(workspace.storage, partitions.LOG, DAYS[1])

    def changed(**changes):
        return dataclasses.replace(workspace, config=override(workspace.config, changes))

    with pytest.raises(InputError, match=r"ftrl\.embedding_size.*--restart"):
        learner.update(*parts_of(changed(ftrl={"embedding_size": 4})), NO_FEATURES)
    with pytest.raises(InputError, match="columns"):
        learner.update(*parts_of(changed(columns={"numeric": ["price"]})), NO_FEATURES)
    assert (
        learner.update(
            *parts_of(changed(ftrl={"linear": {"l1": 2}, "half_life": 9_000})), NO_FEATURES
        ).partitions
        == 1
    )
    assert (
        learner.update(*parts_of(changed(ftrl={"embedding_size": 4})), NO_FEATURES, restart=True).partitions
        == 2
    )
    assert all(path.startswith("online/2/") for path in stored(workspace))


def test_a_damaged_state_is_refused_and_a_restart_mends_it(workspace_with):
    workspace = workspace_with(DAYS[:1])
    learner.update(workspace.storage, workspace.config, NO_FEATURES)
    workspace.files.write("online/1/state-00000001.safetensors", b"damaged")
    partitions.append(workspace.storage, partitions.LOG, DAYS[1])
    with pytest.raises(ClickgateError, match="damaged or missing"):
        learner.update(workspace.storage, workspace.config, NO_FEATURES)
    assert learner.update(workspace.storage, workspace.config, NO_FEATURES, restart=True).total_rows == 3_000


def test_the_command_learns_joined_features_and_never_a_quarantined_batch(make_workspace, cli, tmp_path):
    workspace, simulator = make_workspace(), Simulator()
    simulator.ads().write_csv(tmp_path / "ads.csv")
    simulator.impressions(START, timedelta(days=1), 3_000).write_csv(tmp_path / "good.csv")
    bad = simulator.impressions(START + timedelta(days=1), timedelta(days=1), 500)
    bad.with_columns(click=7).write_csv(tmp_path / "bad.csv")
    assert cli("-C", workspace.root, "ingest", tmp_path / "ads.csv", "--entity", "ad").exit_code == 0
    assert cli("-C", workspace.root, "ingest", tmp_path / "good.csv").exit_code == 0
    assert cli("-C", workspace.root, "ingest", tmp_path / "bad.csv").exit_code == 3

    first, second = (json.loads(cli("-C", workspace.root, "update", "--json").stdout) for _ in range(2))
    assert (first["partitions"], first["rows"], second["partitions"], second["total_rows"]) == (
        1,
        3_000,
        0,
        3_000,
    )
    assert first["progressive"]["auc"] > 0.55
    model = load(learner.snapshot_before(workspace.storage, START + timedelta(days=9)).content)
    assert model.unknown_counts(simulator.ads())["ad_category"] == 0


_DIES_AT_A_STEP = """
import os, signal, sys
from clickgate.training.ftrl.learner import update
from clickgate.workflows.workspace import Workspace
import sqlalchemy
from clickgate.feature_repo.store import FeastStore

steps = int(sys.argv[2])
def step(*_):
    global steps
    steps -= 1
    if steps == 0:
        os.kill(os.getpid(), signal.SIGKILL)

workspace = Workspace.open(sys.argv[1])
store, changes = str(workspace.root / "store" / "online"), ("os.rename", "os.remove")
sys.addaudithook(lambda event, details: event in changes and str(details[0]).startswith(store) and step())
sqlalchemy.event.listen(sqlalchemy.Engine, "commit", step)
update(workspace.storage, workspace.config, FeastStore(workspace.storage, workspace.config))
"""


@pytest.mark.slow
def test_killed_before_each_write_commit_and_removal_a_rerun_ends_as_one_run(workspace_with):
    whole = workspace_with(DAYS[:2])
    learner.update(whole.storage, whole.config, NO_FEATURES)
    for moment in itertools.count(1):
        workspace = workspace_with(DAYS[:2])
        status = subprocess.run(
            [sys.executable, "-c", _DIES_AT_A_STEP, workspace.root, str(moment)]
        ).returncode
        learner.update(workspace.storage, workspace.config, NO_FEATURES)
        assert stored(workspace) == stored(whole)
        assert learner.current(workspace.ledger).marks == learner.current(whole.ledger).marks
        if status != -signal.SIGKILL:
            break
    assert status == 0 and moment > 10
