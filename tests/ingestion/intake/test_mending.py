"""`doctor` finds lost and damaged files, and delivering their batch again mends them."""

import pytest

from clickgate.ingestion.intake import writer
from clickgate.storage import partitions
from clickgate.storage.partitions import LostFileError
from clickgate.workflows.batches import remove
from tests.ingestion.files import as_csv, deliver, impressions, new_workspace, stored

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]
HARMS = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "one bit": lambda path: path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR0", 1)),
}


def state(workspace, kind=partitions.LOG):
    return [(p.path, p.number) for p in partitions.stored(workspace.ledger, kind)], stored(
        workspace, kind
    ).rows()


@pytest.mark.parametrize(
    ("harm", "columns"), [("deleted", {}), ("cut short", {"id": None}), ("one bit", {"time": None})]
)
def test_a_harmed_file_is_found_and_gets_its_rows_back_under_its_name(
    tmp_path, cli, monkeypatch, harm, columns
):
    monkeypatch.setattr(writer, "PARTITION_ROWS", 10)
    workspace = new_workspace(tmp_path, columns)
    deliver(workspace, as_csv(impressions(5)), "earlier.csv")
    (batch,) = deliver(workspace, as_csv(impressions(35)[::-1])).batches
    before = state(workspace)
    for partition in partitions.of_batch(workspace.ledger, batch.id)[::2]:
        HARMS[harm](workspace.files.local(partition.path))
    found = cli("-C", tmp_path, "doctor")
    assert (found.exit_code, batch.id in found.stdout) == (1, True)
    assert deliver(workspace, as_csv(impressions(35)[::-1]), "again.csv").rows == 0
    assert state(workspace) == before
    assert cli("-C", tmp_path, "doctor").exit_code == 0


def test_a_side_table_is_mended_with_the_time_that_it_had(tmp_path):
    workspace = new_workspace(tmp_path, entities={"user": {"key": "user_id", "categorical": ["plan"]}})
    tables = [f"user_id,plan\n1,{plan}\n" for plan in ("free", "paid")]
    for table in tables:
        deliver(workspace, table, entity="user")
    before = state(workspace, "entity-user")
    workspace.files.remove("partitions")
    for table in reversed(tables):
        deliver(workspace, table, entity="user")
    assert state(workspace, "entity-user") == before


def test_a_file_that_grows_further_mends_its_earlier_forms(tmp_path):
    workspace = new_workspace(tmp_path, {"id": None})
    for size in (10, 20):
        deliver(workspace, as_csv(impressions(size)))
    workspace.files.remove("partitions")
    assert deliver(workspace, as_csv(impressions(30))).rows == 10
    assert stored(workspace)["impression_id"].to_list() == [row["impression_id"] for row in impressions(30)]


@pytest.mark.parametrize("way_out", ["deliver", "remove"])
def test_a_batch_that_repeats_a_lost_one_names_that_first(tmp_path, way_out):
    workspace = new_workspace(tmp_path)
    first, second = as_csv(impressions(20)), as_csv(impressions(20, first=15))
    (lost,) = deliver(workspace, first, "1.csv").batches
    deliver(workspace, second, "2.csv")
    workspace.files.remove("partitions")
    with pytest.raises(LostFileError, match=lost.id):
        deliver(workspace, second, "2.csv")
    if way_out == "remove":
        remove(workspace, lost.id, reason="its file is gone")
    else:
        deliver(workspace, first, "1.csv")
        deliver(workspace, second, "2.csv")
    expected = impressions(35) if way_out == "deliver" else impressions(20, first=15)
    assert sorted(stored(workspace)["_id"]) == [row["impression_id"] for row in expected]
