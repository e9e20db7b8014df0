"""A store and a ledger that do not belong together are refused, and `reconcile` is the way out."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from clickgate.config.split import Split
from clickgate.errors import ClickgateError
from clickgate.registry import deployments, verdicts, versions
from clickgate.storage import batches, pairing, partitions, records
from clickgate.storage.pairing import MismatchError
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import START, as_csv, counts, deliver, impressions, new_workspace, stored
from tests.registry.ledgers import add_version, promote

pytestmark = pytest.mark.integration

LEDGER, STORE = "state/ledger", "store"
EVENT = pl.DataFrame({"_id": ["a"], "_time": [START], "clicked": [True]})


@pytest.fixture
def root(tmp_path, without_checks):
    """Two days of work, with a backup from between them in ../backup."""
    workspace = new_workspace(tmp_path / "workspace", {"id": None})
    for day in range(2):
        deliver(workspace, as_csv(impressions(20, first=20 * day)), f"{day}.csv")
        promote(workspace, add_version(workspace))
        partitions.append(workspace.storage, partitions.FEEDBACK, EVENT)
        if day == 0:
            shutil.copytree(workspace.root, tmp_path / "backup")
    return workspace.root


def restore(root, part):
    shutil.rmtree(root / part)
    shutil.copytree(root.parent / "backup" / part, root / part)


def everything(root):
    workspace = Workspace.open(root)
    return {
        "rows": stored(workspace).rows(),
        "events": stored(workspace, partitions.FEEDBACK).rows(),
        "batches": batches.recent(workspace.ledger),
        "versions": [
            (v, verdicts.latest(workspace.ledger, v.name)) for v in versions.every(workspace.ledger)
        ],
        "history": deployments.history(workspace.ledger),
    }


def files_in(root):
    return {path for path in (root / STORE).rglob("*") if path.is_file()}


def name_another_ledger(root):
    with (root / "clickgate.yaml").open("a") as settings:
        settings.write(f"stores: {{ledger: 'sqlite:///{root}/other.db'}}\n")


@pytest.mark.parametrize(
    ("accident", "cause"),
    [
        (lambda root: shutil.rmtree(root / LEDGER), "The ledger is missing"),
        (name_another_ledger, "The ledger is missing"),
        (lambda root: restore(root, LEDGER), "The ledger is an older copy"),
    ],
    ids=["lost", "another address", "older backup"],
)
def test_a_ledger_that_lacks_work_is_refused_and_gets_it_all_back_from_the_store(root, cli, accident, cause):
    before, files = everything(root), files_in(root)
    accident(root)
    for command in (["ingest", root / "1.csv"], ["clean"], ["clean", "--dry-run"], ["status"], ["doctor"]):
        result = cli("-C", root, *command)
        assert result.exit_code == 1
        assert cause in result.output
        assert "clickgate reconcile" in result.output
    planned = json.loads(cli("-C", root, "reconcile", "--dry-run", "--json").stdout)
    assert cli("-C", root, "status").exit_code == 1
    assert files_in(root) == files

    assert json.loads(cli("-C", root, "reconcile", "--json").stdout) == planned | {"dry_run": False}
    assert [cli("-C", root, command).exit_code for command in ("clean", "doctor")] == [0, 0]
    assert everything(root) == before
    assert files_in(root) >= files
    assert counts(deliver(Workspace.open(root), as_csv(impressions(25, first=20)), "1.csv")) == (5, 20, 0)


def test_a_ledger_that_was_moved_away_can_be_moved_back(root, cli):
    before = everything(root)
    (root / LEDGER).rename(root / "aside")
    assert cli("-C", root, "clean").exit_code == 1
    assert cli("-C", root, "reconcile", "--dry-run").exit_code == 0
    assert not (root / LEDGER).exists()
    (root / "aside").rename(root / LEDGER)
    assert everything(root) == before


def test_an_older_store_is_refused_and_then_told_what_it_lacks(root, cli):
    rows = everything(root)["rows"]
    lost = batches.recent(Workspace.open(root).ledger)[0]
    (root / "1.csv").rename(root / "elsewhere.csv")
    restore(root, STORE)
    assert "The store is an older copy" in cli("-C", root, "clean").stderr
    result = cli("-C", root, "reconcile")
    assert result.exit_code == 1
    assert all(name in result.stdout for name in (lost.id, "v2", "gave up 1 lost"))
    assert cli("-C", root, "ingest", root / "elsewhere.csv").exit_code == 0
    assert everything(root)["rows"] == rows


def test_both_restored_together_match(root, cli):
    restore(root, STORE)
    restore(root, LEDGER)
    assert cli("-C", root, "doctor").exit_code == 0
    assert stored(Workspace.open(root)).height == 20


def test_another_workspaces_ledger_is_refused_even_by_reconcile(root, tmp_path, cli):
    other = new_workspace(tmp_path / "other")
    deliver(other, as_csv(impressions(5)))
    shutil.rmtree(root / LEDGER)
    shutil.copytree(other.root / LEDGER, root / LEDGER)
    for command in ("clean", "reconcile"):
        assert "different workspaces" in cli("-C", root, command).stderr


def test_a_commit_that_the_store_never_heard_of_is_no_mismatch(root, monkeypatch):
    def full(*_):
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(pairing, "confirm", full)
        for _ in range(2):
            add_version(Workspace.open(root))
    assert len(versions.every(Workspace.open(root).ledger)) == 4


@pytest.mark.parametrize("how", ["folder", "file", "in place"])
def test_a_running_process_writes_to_the_ledger_that_has_taken_the_place_of_its_own(root, how):
    running = Workspace.open(root)
    partitions.append(running.storage, partitions.FEEDBACK, EVENT)
    copy = shutil.copytree(root / LEDGER, root / "copy")
    if how == "folder":
        (root / LEDGER).rename(root / "aside")
        copy.rename(root / LEDGER)
    else:
        (shutil.move if how == "file" else shutil.copyfile)(copy / "ledger.db", root / LEDGER / "ledger.db")
    partitions.append(running.storage, partitions.FEEDBACK, EVENT)
    assert len(everything(root)["events"]) == 4


@pytest.mark.parametrize(
    "accident", [lambda root: shutil.rmtree(root / LEDGER), lambda r: restore(r, LEDGER)]
)
def test_a_running_process_refuses_a_ledger_that_is_gone_or_older(root, accident):
    running = Workspace.open(root)
    assert deployments.current(running.ledger).state.champion == "v2"
    accident(root)
    with pytest.raises(MismatchError):
        partitions.append(running.storage, partitions.FEEDBACK, EVENT)
    with pytest.raises(MismatchError):
        deployments.current(running.ledger)


def test_a_ledger_replaced_during_a_transaction_fails_it(root):
    ledger = Workspace.open(root).ledger
    with pytest.raises(ClickgateError, match="was replaced"), ledger.transaction() as connection:
        records.put(connection, "key", Split())
        (root / LEDGER).rename(root / "aside")
        shutil.copytree(root.parent / "backup" / LEDGER, root / LEDGER)


def test_writers_and_readers_at_once_never_see_a_mismatch(root):
    def work(name):
        workspace = Workspace.open(root)
        for _ in range(10):
            with workspace.ledger.transaction() as connection:
                records.put(connection, name, Split())
            partitions.append(workspace.storage, partitions.FEEDBACK, EVENT)
            assert Workspace.open(root).ledger.record(name, Split) == Split()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    assert len(everything(root)["events"]) == 42
