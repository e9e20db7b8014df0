"""An erased item leaves the histories in raw files, and the rest of their rows stays."""

import gzip
import io
import json

import polars as pl
import pytest

import clickgate
from clickgate.storage import partitions
from clickgate.workflows import maintaining
from tests.ingestion.files import as_csv, impressions, new_workspace, respelled, stored
from tests.workflows.upkeep.erasing import traces
from tests.workflows.upkeep.erasing.test_rows import erase, log_of, pull

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]
GONE = 70707
LISTS = [[GONE], [GONE, 1], [1, GONE], [1, GONE, GONE, 2], [GONE, GONE], [1, 2], [7070, 707070], []]
COLUMNS = {"categorical": ["user_id", "city", "item"], "histories": {"seen": "item"}}


def viewing(item=GONE):
    """Every tenth row shows the item, and most rows list it."""
    return [
        row
        | {"item": item if n % 10 == 9 else n % 3, "seen": [item if i == GONE else i for i in LISTS[n % 8]]}
        for n, row in enumerate(impressions(100))
    ]


def joined(rows, separator=",", spelling=str):
    return respelled(rows, seen=lambda items: separator.join(map(spelling, items)))


def as_json(rows):
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def as_parquet(rows, **types):
    pl.DataFrame(rows).cast(types).write_parquet(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "commas.csv": lambda rows: as_csv(joined(rows)),
    "floats.csv": lambda rows: as_csv(joined(rows, spelling=lambda item: f"{item}.0")),
    "python.csv.gz": lambda rows: gzip.compress(
        as_csv(respelled(rows, seen=lambda a: [*map(str, a)])).encode()
    ),
    "numpy.csv": lambda rows: as_csv(respelled(joined(rows, " "), seen="[{}]".format)),
    "line breaks.csv": lambda rows: as_csv(respelled(joined(rows), city="{}\nCentre".format)),
    "excel.txt": lambda rows: as_csv(joined(rows), delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "numbers.jsonl": as_json,
    "strings.jsonl": lambda rows: as_json(respelled(rows, seen=lambda items: [*map(str, items)])),
    "joined.jsonl": lambda rows: as_json(joined(rows)),
    "lists.parquet": as_parquet,
    "joined.parquet": lambda rows: as_parquet(joined(rows), seen=pl.Categorical),
}


def read_again(workspace):
    workspace.files.remove(partitions.last(workspace.ledger, partitions.LOG).file)
    assert maintaining.reconcile(workspace).problems == ()
    return log_of(workspace)


@pytest.mark.parametrize("name", FORMS)
def test_no_file_lists_the_item_and_the_other_rows_read_as_they_are_stored(tmp_path, name):
    workspace, rows = new_workspace(tmp_path, COLUMNS), viewing()
    rows[3]["click"] = 7  # A bad row puts a copy of the file into quarantine.
    assert pull(workspace, FORMS[name](rows), name).quarantined == 1
    done = erase(workspace, GONE, column="item")
    assert (done.rows, done.unchanged_files) == (10, ())
    kept = [row for row in rows if row["item"] != GONE and row["click"] != 7]
    after = log_of(workspace)
    assert after["seen"].to_list() == [[str(i) for i in row["seen"] if i != GONE] or None for row in kept]
    assert read_again(workspace).equals(after)
    assert clickgate.ingest(workspace).batches == ()

    # A workspace that knows of no erasure shows what the files themselves hold.
    (original,) = (tmp_path / "store" / "quarantine").glob("*/original")
    for number, file in enumerate((original, tmp_path / "incoming" / name)):
        clickgate.ingest(other := new_workspace(tmp_path / f"other{number}", COLUMNS), file)
        assert log_of(other).equals(after)


def test_the_same_text_stays_in_other_cells_and_inside_longer_values(tmp_path):
    workspace = new_workspace(tmp_path, COLUMNS)
    rows = [row | {"views": 7, "city": "7", "seen": "7,7-b,17,7"} for row in viewing(7)]
    pull(workspace, as_csv(rows))
    erase(workspace, 7, column="item")
    left = pl.read_csv(tmp_path / "incoming" / "log.csv", infer_schema=False).drop_nulls("item")
    assert (left.height, left["views", "city", "seen"].unique().rows()) == (90, [("7", "7", " ,7-b,17, ")])


def test_a_later_delivery_is_kept_in_quarantine_without_the_item(tmp_path):
    workspace, item = new_workspace(tmp_path / "ads", COLUMNS), "vidéo-secrète"
    rows = joined(viewing(item))
    pull(workspace, as_csv(rows[:20]))
    erase(workspace, item, column="item")
    rows[22]["click"] = 7
    (later := tmp_path / "later.jsonl").write_text(as_json(rows[20:]))
    assert clickgate.ingest(workspace, later).quarantined == 1
    assert len(list((workspace.root / "store" / "quarantine").glob("*/original"))) == 1
    assert traces.in_folder(workspace.root, item, json.dumps(item)[1:-1]) == []


def test_a_file_that_cannot_leave_a_value_out_is_named_and_left_whole(tmp_path):
    workspace = new_workspace(tmp_path, COLUMNS)
    pull(workspace, content := as_json([row | {"seen": GONE} for row in viewing()]), "log.jsonl")
    assert erase(workspace, GONE, column="item").unchanged_files == (
        str(file := tmp_path / "incoming/log.jsonl"),
    )
    assert file.read_text() == content
    assert stored(workspace)["seen"].null_count() == 90
