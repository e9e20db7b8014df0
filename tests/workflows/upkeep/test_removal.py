"""`remove` leaves the log as if the batch had never been delivered, and says what has learned from it."""

import json
from types import SimpleNamespace

import polars as pl
import pytest

from clickgate.ingestion.storing import ingest
from clickgate.registry import versions
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Removal
from clickgate.training.ftrl import learner
from clickgate.workflows.batches import remove
from clickgate.workflows.upkeep import removal
from clickgate.workflows.upkeep.cleaning import clean
from tests.ingestion.files import as_csv, counts, deliver, impressions, new_workspace, stored
from tests.registry.ledgers import add_version, promote

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]


def numbers(workspace):
    ids = stored(workspace)["_id" if workspace.config.columns.id else "impression_id"]
    return sorted(int(name) - int(impressions(1)[0]["impression_id"]) for name in ids)


def batch_of(workspace, count, first, name):
    return deliver(workspace, as_csv(impressions(count, first)), name).batches[0].id


def test_the_commands_list_remove_and_record_who_and_why(tmp_path, cli):
    workspace = new_workspace(tmp_path)
    good = batch_of(workspace, 10, 0, "good.csv")
    add_version(workspace, partitions=partitions.stored(workspace.ledger, partitions.LOG))
    bad = batch_of(workspace, 20, 10, "bad.csv")
    promote(workspace, add_version(workspace, partitions=partitions.stored(workspace.ledger, partitions.LOG)))
    listed = json.loads(cli("-C", tmp_path, "batches", "--json").stdout)["batches"]
    assert [(b["id"], b["source"], b["rows"]) for b in listed] == [
        (bad, str(tmp_path / "bad.csv"), 20),
        (good, str(tmp_path / "good.csv"), 10),
    ]

    result = json.loads(
        cli("-C", tmp_path, "remove", bad, "--reason", "bots", "--actor", "ana", "--json").stdout
    )
    assert [result[key] for key in ("rows", "versions", "champion", "learner")] == [20, ["v2"], "v2", False]
    assert numbers(workspace) == list(range(10))
    assert bad not in cli("-C", tmp_path, "batches").stdout
    assert "removed by ana: bots" in cli("-C", tmp_path, "batches", "--all").stdout
    assert [file.why for file in clean(workspace).deleted] == ["removed"]
    assert len(versions.kept(workspace.ledger)) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nothing", "--reason", "x"], "no batch"), (["nothing", "--reason", " "], "Say why")],
)
def test_bad_input_exits_with_2(tmp_path, cli, arguments, cause):
    result = cli("-C", new_workspace(tmp_path).root, "remove", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_removed_file_stays_out_of_pulls_and_folders_and_comes_back_by_name(tmp_path):
    workspace = new_workspace(tmp_path)
    remove(workspace, batch_of(workspace, 10, 0, "incoming/log.csv"), reason="a mistake")
    for sources in ([], [str(tmp_path / "incoming")], [str(tmp_path / "incoming" / "*.csv")]):
        assert ingest(workspace.storage, workspace.config, sources).rows == 0
    assert ingest(workspace.storage, workspace.config, [str(tmp_path / "incoming" / "log.csv")]).rows == 10
    clean(workspace)
    assert numbers(workspace) == list(range(10))


@pytest.mark.parametrize("is_file_kept", [True, False])
def test_rows_that_another_batch_repeats_stay(tmp_path, is_file_kept):
    workspace = new_workspace(tmp_path)
    first, second = batch_of(workspace, 20, 0, "1.csv"), batch_of(workspace, 20, 15, "2.csv")
    if not is_file_kept:
        (tmp_path / "2.csv").unlink()
    assert remove(workspace, first, reason="bots").incomplete == (() if is_file_kept else (second,))
    if not is_file_kept:
        assert counts(deliver(workspace, as_csv(impressions(20, 15)), "again.csv")) == (5, 15, 0)
    assert numbers(workspace) == list(range(15, 35))
    assert batches.get(workspace.ledger, second).rows == 20


@pytest.mark.parametrize("id_column", ["impression_id", None])
@pytest.mark.parametrize(("which", "left"), [(0, range(10, 40)), (2, [*range(20), *range(30, 40)])])
def test_removed_lines_of_a_growing_file_stay_out_as_it_grows(tmp_path, id_column, which, left):
    workspace = new_workspace(tmp_path, {"id": id_column})
    forms = [batch_of(workspace, size, 0, "log.csv") for size in (10, 20, 30)]
    remove(workspace, forms[which], reason="bots")
    assert deliver(workspace, as_csv(impressions(40))).rows == 10
    assert numbers(workspace) == list(left)


def test_a_file_whose_removed_end_was_corrected_adds_only_the_new_end(tmp_path):
    workspace = new_workspace(tmp_path, {"id": None})
    batch_of(workspace, 10, 0, "log.csv")
    remove(workspace, batch_of(workspace, 20, 0, "log.csv"), reason="wrong rows")
    assert deliver(workspace, as_csv(impressions(10) + impressions(15, 30))).rows == 15
    assert numbers(workspace) == [*range(10), *range(30, 45)]


@pytest.mark.parametrize("entity", [None, "user"])
def test_a_learner_that_saw_the_batch_is_named_and_forgets_it_at_its_next_update(tmp_path, entity):
    entities = {"user": {"key": "user_id", "categorical": ["plan"]}}
    workspace = new_workspace(tmp_path, entities=entities, ftrl={"hashing": {"bits": 10}})
    features = SimpleNamespace(join=lambda rows, _: rows.with_columns(plan=pl.lit("free")))
    batch_of(workspace, 10, 0, "good.csv")
    (bad,) = deliver(
        workspace, "user_id,plan\n1,free\n" if entity else as_csv(impressions(5, 10)), entity=entity
    ).batches
    learner.update(workspace.storage, workspace.config, features)
    gone, _ = removal.remove(workspace, bad.id, Removal(actor="ana", reason="bots", time=workspace.now()))
    assert removal.learner_saw(workspace, gone)
    learner.update(workspace.storage, workspace.config, features)
    assert learner.snapshot_before(workspace.storage, workspace.now()).rows == 10
    assert not removal.learner_saw(workspace, gone)
