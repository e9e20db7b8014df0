"""`clean` clears what is old, and nothing that is served, needed for a rollback or not yet learned from."""

import json
import shutil
from datetime import timedelta

import polars as pl
import pytest

from clickgate.errors import InputError
from clickgate.ingestion.storing import replay
from clickgate.registry import deployments, versions
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.upkeep import inventory, reserve
from clickgate.workflows.upkeep.cleaning import clean
from tests.ingestion.files import START, as_csv, counts, deliver, impressions, new_workspace, stored
from tests.registry.ledgers import add_version, promote

pytestmark = pytest.mark.integration

DAY = timedelta(days=1)


def workspace_at(root, day, **settings):
    workspace = new_workspace(root, clock="simulated", **settings)
    workspace.storage.set_clock(START + day * DAY)
    return workspace


def add_days(workspace, kind, days):
    for day in days:
        partitions.append(
            workspace.storage, kind, pl.DataFrame({"_id": [str(day)], "_time": [START + day * DAY]})
        )


def days_left(workspace, kind):
    kept = partitions.stored(workspace.ledger, kind)
    assert sorted(partition.path for partition in kept) == workspace.files.find(f"partitions/{kind}")
    return [(partition.last_time - START).days for partition in kept]


def test_by_default_logs_are_kept(tmp_path):
    workspace = workspace_at(tmp_path, 5_000)
    add_days(workspace, partitions.LOG, [0, 4_000])
    clean(workspace)
    assert days_left(workspace, partitions.LOG) == [0, 4_000]


def test_old_logs_go_but_not_those_that_kept_rows_count_back_over_nor_side_tables(tmp_path):
    entities = {"user": {"key": "user_id", "categorical": ["plan"], "counts": {"window": "3d"}}}
    workspace = workspace_at(tmp_path, 500, entities=entities, retention={"logs": "5d"})
    add_days(workspace, partitions.LOG, [0, 11, 12, 20, 9_000])  # The last lies far in the future.
    add_days(workspace, "entity-user", [0])
    assert clean(workspace, dry_run=True).log_partitions == 2
    assert len(days_left(workspace, partitions.LOG)) == 5
    assert clean(workspace).log_partitions == 2
    assert days_left(workspace, partitions.LOG) == [12, 20, 9_000]
    assert days_left(workspace, "entity-user") == [0]


def test_a_file_whose_rows_were_cleared_is_still_a_duplicate(tmp_path):
    workspace = workspace_at(tmp_path, 100, retention={"logs": "1d"})
    deliver(workspace, as_csv(impressions(5)))
    deliver(workspace, as_csv(impressions(5, first=100)), "later.csv")
    assert clean(workspace).log_rows == 5
    assert counts(deliver(workspace, as_csv(impressions(5)))) == (0, 5, 0)


@pytest.mark.parametrize(("feedback", "left"), [([], [95]), ([0], [0, 95])])
def test_old_predictions_go_unless_feedback_waits_to_be_joined(tmp_path, feedback, left):
    workspace = workspace_at(tmp_path, 0)
    add_days(workspace, partitions.PREDICTIONS, [0])
    add_days(workspace, partitions.FEEDBACK, feedback)
    workspace.storage.set_clock(START + 95 * DAY)
    add_days(workspace, partitions.PREDICTIONS, [95])
    clean(workspace)
    assert days_left(workspace, partitions.PREDICTIONS) == left
    assert days_left(workspace, partitions.FEEDBACK) == feedback


def test_old_versions_go_but_not_the_served_the_anchor_or_those_to_roll_back_to(tmp_path, cli):
    workspace = workspace_at(tmp_path, 0, retention={"versions": 1, "rollbacks": 1})
    for _ in range(4):
        promote(workspace, add_version(workspace))
    promote(workspace, add_version(workspace), role="shadow")
    for _ in range(2):
        add_version(workspace, "fail")
    bento = workspace.storage.state("bentoml") / "bentos" / "ctr" / "v2-abc"
    bento.mkdir(parents=True)

    assert json.loads(cli("-C", tmp_path, "clean", "--json").stdout)["versions"] == ["v2", "v6"]
    for version in versions.every(workspace.ledger):
        is_kept = version.name not in ("v2", "v6")
        assert workspace.files.exists(f"{version.folder}/{MODEL_FILE}") == is_kept == (not version.cleared)
    assert not bento.exists()
    assert cli("-C", tmp_path, "rollback").exit_code == 0
    assert deployments.current(workspace.ledger).state.champion == "v3"


def test_old_quarantine_goes_once_it_is_resolved_and_so_does_the_litter_of_killed_runs(tmp_path, cli):
    workspace = workspace_at(tmp_path, 0)
    deliver(workspace, as_csv(impressions(5)))
    (batch,) = deliver(workspace, "a,b\n1,2\n").batches
    litter = partitions.write(workspace.storage, partitions.LOG, stored(workspace))
    assert clean(workspace).quarantined_batches == 0
    assert not workspace.files.exists(litter.path)
    workspace.storage.set_clock(START + 31 * DAY)
    deliver(workspace, as_csv(impressions(5)[::-1]))  # Another export under the same name resolves nothing.
    assert clean(workspace).quarantined_batches == 0
    assert "1 unresolved file is kept" in cli("-C", tmp_path, "doctor", "--json").stdout
    assert cli("-C", tmp_path, "quarantine", batch.id, "--dismiss").exit_code == 0
    assert "0 unresolved files" in cli("-C", tmp_path, "doctor", "--json").stdout
    assert clean(workspace).quarantined_batches == 1
    with pytest.raises(InputError, match="has cleared it"):
        replay(workspace.storage, workspace.config, batch.id)
    assert stored(workspace).height == 5


def test_a_file_that_the_ledger_does_not_know_is_never_deleted(tmp_path, without_checks):
    workspace = workspace_at(tmp_path, 0)
    deliver(workspace, as_csv(impressions(5)))
    workspace.files.write_frame("partitions/log/2026-03-01/stranger.parquet", stored(workspace))
    assert clean(workspace).deleted == ()
    assert inventory.take(workspace).unknown == ("partitions/log/2026-03-01/stranger.parquet",)


def with_something_of_each_kind_to_clear(root):
    workspace = workspace_at(root, 0, retention={"logs": "5d", "versions": 1})
    deliver(workspace, as_csv(impressions(5)) + "short\n")
    add_days(workspace, partitions.LOG, [*range(10, 70), 199])
    add_days(workspace, partitions.PREDICTIONS, [0])
    partitions.write(workspace.storage, partitions.LOG, stored(workspace))
    for _ in range(2):
        add_version(workspace)
    workspace.storage.set_clock(START + 200 * DAY)
    return workspace


def test_the_dry_run_lists_exactly_the_files_that_go(tmp_path, cli, without_checks):
    workspace = with_something_of_each_kind_to_clear(tmp_path)
    before = set(workspace.files.find(""))
    planned = json.loads(cli("-C", tmp_path, "clean", "--dry-run", "--json").stdout)
    assert all(
        file["path"] in cli("-C", tmp_path, "clean", "--dry-run").stdout for file in planned["deleted"][:1]
    )
    assert set(workspace.files.find("")) == before
    assert json.loads(cli("-C", tmp_path, "clean", "--json").stdout) == planned | {"dry_run": False}
    assert before - set(workspace.files.find("")) == {file["path"] for file in planned["deleted"]}
    kinds = ("logs", "predictions", "quarantine", "versions")
    assert {file["why"] for file in planned["deleted"]} == {
        "unfinished",
        *(f"retention.{kind}" for kind in kinds),
    }


def test_clean_frees_space_on_a_full_disk(small_disk, cli, without_checks):
    workspace = with_something_of_each_kind_to_clear(small_disk / "workspace")
    reserve.keep(workspace)
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    assert cli("-C", workspace.root, "status").exit_code == 1
    assert cli("-C", workspace.root, "clean").exit_code == 0
    assert days_left(workspace, partitions.LOG) == [199]
