"""Killed, doubled or out of disk: once rerun, ingest ends where an undisturbed run does, Feast included."""

import shutil
import signal

import pytest

from clickgate.feature_repo.access import open_store
from clickgate.features.published import published
from clickgate.features.tables import contents, pieces
from clickgate.features.views import views
from clickgate.storage import batches, partitions
from clickgate.workflows.workspace import Workspace
from tests.ingestion import disturbed
from tests.ingestion.files import START, as_csv, impressions, new_workspace

pytestmark = pytest.mark.integration
USERS = {"user": {"key": "user_id", "counts": {"window": "7d", "step": "1h"}}}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """An empty workspace to copy; two overlapping files, one with a bad row; an undisturbed run on them."""
    folder = tmp_path_factory.mktemp("recovery")
    empty = new_workspace(folder / "empty", {"time": None}, entities=USERS, clock="simulated")
    empty.storage.set_clock(START)
    files = [folder / "1.csv", folder / "2.csv"]
    files[0].write_text(as_csv(impressions(1_000)) + "short\n")
    files[1].write_text(as_csv(impressions(600, first=900)))
    calm = shutil.copytree(empty.root, folder / "calm")
    assert disturbed.run(calm, files, "count") == 0
    return empty.root, files, state(calm), len(disturbed.moments(calm))


def state(root):
    workspace = Workspace.open(root)
    stored = partitions.stored(workspace.ledger, partitions.LOG)
    (view,) = views(workspace.config.log_schema)
    table = contents.load(workspace.files, published(workspace.ledger).tables[view.name])
    counts = pieces.scan(workspace.files, table.rows).collect()
    keys = [{view.join_key: f"00{number}"} for number in range(7)]
    online = (
        open_store(workspace.storage, workspace.config)
        .get_online_features([f"{view.name}:user_impressions"], keys)
        .to_dict()
    )
    assert all(online["user_impressions"])
    assert sum(partition.rows for partition in stored) == 1_500
    return {
        "partitions": [(p, partitions.scan(workspace.storage, p).collect().rows()) for p in stored],
        "batches": batches.recent(workspace.ledger),
        "files": [path for path in workspace.files.find("") if not path.endswith((".part", ".jsonl.gz"))],
        "counts": sorted(counts.rows()),
        "online": online,
    }


def disturb_and_rerun(world, root, fault, share):
    empty, files, expected, moments = world
    shutil.copytree(empty, root)
    status = disturbed.run(root, files, fault, max(round(share * moments), 1))
    # The last writes only confirm a commit that stands, so a full disk there fails nothing.
    assert status == (-signal.SIGKILL if fault == "kill" else 0 if share == 1 else 1)
    # A batch is there whole or not at all.
    assert sum(p.rows for p in partitions.stored(Workspace.open(root).ledger, partitions.LOG)) in (
        0,
        1_000,
        1_500,
    )
    assert disturbed.run(root, files) == 0
    assert state(root) == expected


@pytest.mark.parametrize(("fault", "share"), [("kill", 0.3), ("full", 0.15)])
def test_a_disturbed_ingest_is_healed_by_a_rerun(world, tmp_path, fault, share):
    disturb_and_rerun(world, tmp_path / "workspace", fault, share)


@pytest.mark.slow
@pytest.mark.parametrize("step", range(16))
def test_ingest_killed_at_any_moment_is_healed_by_a_rerun(world, tmp_path, step):
    assert world[-1] >= 16
    disturb_and_rerun(world, tmp_path / "workspace", "kill", step / 15)


@pytest.mark.slow
@pytest.mark.parametrize("step", range(5))
def test_ingest_out_of_disk_at_any_moment_is_healed_by_a_rerun(world, tmp_path, step):
    disturb_and_rerun(world, tmp_path / "workspace", "full", step / 4)


def test_two_ingests_at_once_end_as_one_does(world, tmp_path):
    empty, files, expected, _ = world
    root = shutil.copytree(empty, tmp_path / "workspace")
    both = [disturbed.start(root, files) for _ in range(2)]
    for process in both:
        process.join()
    assert [process.exitcode for process in both] == [0, 0]
    assert state(root) == expected


@pytest.mark.slow
@pytest.mark.parametrize("free_kilobytes", [0, 60, 130, 250])
def test_ingest_on_a_really_full_disk_is_healed_once_space_is_freed(world, small_disk, free_kilobytes):
    empty, files, expected, _ = world
    root = shutil.copytree(empty, small_disk / "workspace")
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 1_024 * free_kilobytes))
    assert disturbed.run(root, files) == 1
    ballast.unlink()
    assert disturbed.run(root, files) == 0
    assert state(root) == expected
