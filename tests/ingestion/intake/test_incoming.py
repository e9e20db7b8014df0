"""Which files are read: never the workspace's own, none for a blank name, and none twice after a move."""

import pytest

import clickgate
from clickgate.errors import InputError
from clickgate.ingestion.storing import ingest
from clickgate.storage import batches
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import as_csv, counts, deliver, impressions, new_workspace, stored
from tests.workspaces import parts_of

pytestmark = pytest.mark.usefixtures("without_checks")


@pytest.mark.parametrize("name", ["incoming/log.csv", "incoming/renamed.csv"])
def test_a_file_without_ids_that_grows_after_a_move_adds_only_its_new_lines(tmp_path, name):
    old = new_workspace(tmp_path / "old", {"id": None})
    (old.root / "incoming" / "log.csv").write_text(as_csv(impressions(20)))
    ingest(old.storage, old.config, [])
    moved = Workspace.open(old.root.rename(tmp_path / "new"))
    assert ingest(moved.storage, moved.config, []).batches == ()
    (moved.root / name).write_text(as_csv(impressions(30)))
    assert counts(ingest(moved.storage, moved.config, [])) == (10, 20, 0)


def test_a_bad_line_of_a_growing_file_is_quarantined_once(tmp_path):
    workspace, start = new_workspace(tmp_path), as_csv(impressions(20)) + "short\n"
    assert counts(deliver(workspace, start)) == (20, 0, 1)
    assert counts(deliver(workspace, start + as_csv(impressions(5, 20)).partition("\n")[2])) == (5, 20, 0)


@pytest.mark.parametrize("source", [".", "store", "store/partitions/**", "state/ledger/ledger.db", "link"])
def test_the_workspaces_own_files_are_refused_by_name(tmp_path, monkeypatch, source):
    workspace = new_workspace(tmp_path, {"id": None})
    deliver(workspace, as_csv(impressions(5)))
    (tmp_path / "link").symlink_to(next(tmp_path.glob("store/partitions/log/*/*")))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="the workspace's own"):
        ingest(workspace.storage, workspace.config, [source])


def test_a_source_folder_around_the_workspace_gives_only_the_logs(tmp_path):
    workspace = new_workspace(tmp_path, {"id": None}, source={"folder": "."})
    (tmp_path / "log.csv").write_text(as_csv(impressions(5)))
    assert [len(ingest(workspace.storage, workspace.config, []).batches) for _ in range(2)] == [1, 0]
    assert stored(workspace).height == 5


def test_a_source_folder_inside_the_store_is_refused(tmp_path):
    with pytest.raises(InputError, match="own files"):
        ingest(*parts_of(new_workspace(tmp_path, source={"folder": "store/partitions"})), [])


@pytest.mark.parametrize("settings", [{"source": {"folder": "${BLANK}"}}, {"stores": {"files": "${BLANK}"}}])
def test_a_setting_that_comes_out_blank_is_refused(tmp_path, monkeypatch, settings):
    monkeypatch.setenv("BLANK", "")
    with pytest.raises(InputError, match="is blank"):
        ingest(*parts_of(new_workspace(tmp_path, **settings)), [])


@pytest.mark.parametrize(
    "arguments",
    [
        ["ingest", ""],
        ["-C", "", "clean"],
        ["clean", "-C", " "],
        ["monitor", ""],
        ["init", "", "--preset", "demo"],
        ["init", "new", "--from", ""],
        ["simulate", ""],
    ],
)
def test_a_blank_argument_does_not_mean_the_current_folder(tmp_path, cli, monkeypatch, arguments):
    monkeypatch.chdir(new_workspace(tmp_path).root)
    result = cli(*arguments)
    assert (result.exit_code, "blank" in result.stderr) == (2, True)


def test_python_refuses_a_blank_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(new_workspace(tmp_path).root)
    with pytest.raises(InputError, match="blank"):
        clickgate.load("")


def test_a_growing_file_that_is_known_only_by_its_old_address_is_known_after_a_move(tmp_path):
    old = new_workspace(tmp_path / "old", {"id": None})
    (batch,) = deliver(old, as_csv(impressions(20)), "incoming/log.csv").batches
    with old.ledger.transaction() as connection:  # As the migration leaves it.
        released = {"place": batch.source, "head": None, "last_line": None, "overlaps": None, "settings": {}}
        batches.record(connection, batch.model_copy(update=released))
    moved = Workspace.open(old.root.rename(tmp_path / "new"))
    assert counts(deliver(moved, as_csv(impressions(30)), "incoming/log.csv")) == (10, 20, 0)


@pytest.mark.parametrize(
    ("columns", "cut", "second"),
    [({}, 2, (1, 20, 0)), ({}, 5, (2, 19, 0)), ({"id": None}, 5, (2, 19, 0)), ({}, 1, (1, 20, 0))],
    ids=["a shorter number", "no number", "no number and no ids", "only the line break"],
)
def test_a_line_that_was_cut_in_its_last_cell_is_read_again_once_it_is_whole(tmp_path, columns, cut, second):
    rows = [{k: v for k, v in row.items() if k != "views"} | {"views": "+1234"} for row in impressions(21)]
    workspace = new_workspace(tmp_path, columns)
    deliver(workspace, as_csv(rows[:20])[:-cut])
    assert counts(deliver(workspace, as_csv(rows))) == second
    assert stored(workspace)["views"].to_list() == [1234] * 21
