import os
import shutil

from clickgate.feature_repo.sqlite_store import SqliteStore


def test_a_remembered_mark_gives_way_to_a_write_a_restore_and_a_deletion(make_workspace, tmp_path):
    workspace = make_workspace()
    reader, writer = (
        SqliteStore(workspace.storage.state("feast"), workspace.config.name),
        SqliteStore(workspace.storage.state("feast"), workspace.config.name),
    )
    path = workspace.storage.state("feast") / "online.db"

    def settled(seconds):
        os.utime(path, (seconds, seconds))
        return reader.read_mark()

    writer.empty([])
    writer.write_mark("first")
    assert settled(1) == "first"
    backup = shutil.copy2(path, tmp_path)
    for mark in ("second", "third"):
        writer.write_mark(mark)
        assert reader.read_mark() == mark
    assert settled(2) == "third"
    shutil.copy2(backup, path)
    assert reader.read_mark() == "first"
    path.unlink()
    assert reader.read_mark() is None
