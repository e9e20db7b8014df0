"""Stored rows are never used under other settings than they were read under, and both ways out work."""

import json

import polars as pl
import pytest
import yaml

from clickgate.config.loading import override
from clickgate.errors import InputError, RefusedError
from clickgate.ingestion.intake import one_file
from clickgate.ingestion.storing import store_rows
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows.batches import redefine_new_deliveries, redefine_stored
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import as_csv, deliver, impressions, new_workspace, stored

pytestmark = pytest.mark.integration

CHANGES = {
    "columns.label": {"columns": {"label": "bought"}},
    "columns.time": {"columns": {"time": "logged"}},
    "columns.time ": {"columns": {"time": None}},
    "columns.weight": {"columns": {"weight": "cost"}},
    "columns.id": {"columns": {"id": None}},
    "source.time_zone": {"source": {"time_zone": "Asia/Tokyo"}},
    "clicks.negative_rate": {"clicks": {"negative_rate": 0.5}},
}
LABEL = CHANGES["columns.label"]


def log(count, first):
    return as_csv(
        [
            row
            | {
                "time": f"{row['time']:%Y-%m-%d %H:%M}",
                "logged": f"{row['time']:%Y-%m-%d} 23:00",
                "bought": row["views"] % 2,
                "cost": 3,
            }
            for row in impressions(count, first)
        ]
    )


def filled(workspace):
    """A file that has grown, and one that overlaps it."""
    for count, first, name in ((10, 0, "1.csv"), (20, 0, "1.csv"), (20, 15, "2.csv")):
        deliver(workspace, log(count, first), name)
    return workspace


def edited(workspace, changes):
    settings = override(workspace.config, changes).model_dump(mode="json", exclude_unset=True)
    (workspace.root / "clickgate.yaml").write_text(yaml.safe_dump(settings))
    return Workspace.open(workspace.root)


def rows(workspace):
    return sorted(stored(workspace).select("_id", "_time", "_label", "_weight").rows())


@pytest.mark.parametrize("key", CHANGES)
@pytest.mark.usefixtures("without_checks")
def test_a_change_is_refused_until_the_rows_are_as_if_first_read_under_it(tmp_path, cli, key):
    workspace = edited(filled(new_workspace(tmp_path / "old")), CHANGES[key])
    before = rows(workspace)
    for use in (
        lambda: choose_boundaries(workspace.storage, workspace.config),
        lambda: deliver(workspace, log(5, 50)),
    ):
        with pytest.raises(InputError, match=f"{key.strip()} was.*redefine --stored"):
            use()
    assert "redefine --stored" in cli("-C", workspace.root, "doctor").stdout
    assert json.loads(cli("-C", workspace.root, "redefine", "--stored", "--json").stdout)["read_again"] == 3
    assert before != rows(workspace) == rows(filled(edited(new_workspace(tmp_path / "new"), CHANGES[key])))
    assert choose_boundaries(workspace.storage, workspace.config)


@pytest.mark.usefixtures("without_checks")
def test_a_renamed_column_needs_no_reading_and_its_old_files_can_still_be_mended(tmp_path):
    workspace = edited(filled(new_workspace(tmp_path)), {"columns": {"label": "clicked"}})
    assert redefine_new_deliveries(workspace).changed == ("columns.label",)
    assert deliver(workspace, log(5, 50).replace("click", "clicked"), "3.csv").rows == 5
    before = rows(workspace)
    workspace.files.remove("partitions/log/2026-03-01")
    deliver(workspace, log(20, 0), "1.csv")
    assert rows(workspace) == before
    workspace = edited(workspace, CHANGES["clicks.negative_rate"])
    assert redefine_stored(workspace).read_again == 4


@pytest.mark.usefixtures("without_checks")
def test_rows_with_and_without_times_cannot_be_mixed(tmp_path):
    with pytest.raises(InputError, match="cannot stand together"):
        redefine_new_deliveries(edited(filled(new_workspace(tmp_path)), {"columns": {"time": None}}))


def test_a_mistyped_label_changes_nothing(tmp_path):
    old = filled(new_workspace(tmp_path))
    before = rows(old)
    with pytest.raises(RefusedError, match="bougth"):
        redefine_stored(edited(old, {"columns": {"label": "bougth"}}))
    assert choose_boundaries(old.storage, old.config)
    assert rows(old) == before


@pytest.mark.usefixtures("without_checks")
def test_stopped_half_way_neither_setting_passes_and_a_rerun_finishes(tmp_path, monkeypatch):
    old = filled(new_workspace(tmp_path))
    before, read = rows(old), one_file.read_afresh

    def read_one(*arguments, **options):
        read(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(one_file, "read_afresh", read_one)
        redefine_stored(edited(old, LABEL))
    for workspace in (old, Workspace.open(tmp_path)):
        with pytest.raises(InputError, match="partly redefined"):
            choose_boundaries(workspace.storage, workspace.config)
    assert redefine_stored(old).read_again == 1
    assert rows(old) == before


@pytest.mark.usefixtures("without_checks")
def test_files_that_have_moved_are_named_and_served_rows_of_the_old_label_are_dropped_on_request(tmp_path):
    old = filled(new_workspace(tmp_path / "workspace"))
    store_rows(old.storage, old.config, stored(old).head(3).with_columns(pl.col("_id") + "s"), "served-1")
    (tmp_path / "archive").mkdir()
    (old.root / "1.csv").rename(tmp_path / "archive" / "january.csv")
    workspace = edited(old, LABEL)
    with pytest.raises(InputError, match="3 batches cannot be found"):
        redefine_stored(workspace)
    with pytest.raises(InputError, match=r"1 batches cannot be found: served-1"):
        redefine_stored(workspace, [tmp_path / "archive"])
    assert redefine_stored(workspace, [tmp_path / "archive"], drop_missing=True).removed == ("served-1",)
    assert stored(workspace).select((pl.col("_label") == pl.col("views") % 2).sum(), pl.len()).row(0) == (
        35,
        35,
    )


@pytest.mark.usefixtures("without_checks")
def test_a_side_tables_key_is_held_to_in_the_same_way(tmp_path):
    users = {"user": {"key": "user_id", "categorical": ["plan"]}}
    workspace = new_workspace(tmp_path, entities=users)
    deliver(workspace, "user_id,city,plan\n1,Rome,free\n", entity="user")
    with pytest.raises(InputError, match=r"entities\.user\.key was 'user_id' and is 'city'"):
        deliver(
            edited(workspace, {"entities": {"user": {"key": "city"}}}),
            "city,plan\nOslo,paid\n",
            entity="user",
        )
