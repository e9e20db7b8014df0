"""Files that workers prepare ahead of their turn end as they do on one machine."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clickgate.ingestion.storing import ingest
from clickgate.runtime.workers import HERE, Workers
from tests.ingestion.duplicates.exports import cells, held, log, shuffled, with_edits, workspace_for
from tests.ingestion.files import stored

pytestmark = pytest.mark.integration


class AsIfRemote(Workers):
    """Like a cluster, it does all the work that it is given before any file is committed."""

    are_remote = True

    def map(self, work, items):
        return iter([work(item) for item in items])


@pytest.mark.parametrize(("time", "id_column"), [("time", "key"), ("time", None), (None, None)])
def test_copies_and_corrections_within_one_call(tmp_path, time, id_column):
    rows = log(600).with_columns(key=pl.int_range(600))
    edited = with_edits(rows, range(0, 400, 20), click=1 - pl.col("click"))
    (folder := tmp_path / "logs").mkdir()
    for number, export in enumerate([rows[:300], rows[200:400], shuffled(edited[:400]), rows[400:]]):
        export.write_csv(folder / f"{number}.csv")
    here, there = (workspace_for(tmp_path / name, time, id_column) for name in ("here", "there"))
    for workspace, workers in ((here, HERE), (there, AsIfRemote())):
        result = ingest(workspace.storage, workspace.config, [str(folder)], workers=workers)
        assert (result.rows, result.duplicates, result.replaced) == (600, 500, 20)
    assert held(there) == cells(edited)
    assert_frame_equal(stored(here).sort("_time"), stored(there).sort("_time"))
