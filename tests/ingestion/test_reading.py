"""Files to score."""

import polars as pl
import pytest

from clickgate.errors import InputError
from clickgate.ingestion.formats import lines
from clickgate.ingestion.reading import read_for_scoring
from tests.ingestion.files import as_csv, deliver, impressions, new_workspace, stored

ROWS = impressions(20)


def read(workspace, content, warning=None):
    (workspace.root / "rows").write_text(content)
    config = workspace.config
    frames = read_for_scoring(workspace.root / "rows", config, config.log_schema)
    rows = pl.concat(frames)
    assert [warning in said for said in frames.warnings] == ([True] if warning else [])
    return rows


def without(*names):
    return [{name: value for name, value in row.items() if name not in names} for row in ROWS]


def test_rows_are_typed_as_ingest_types_them_in_input_order_repeats_included(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(ROWS))
    expected = stored(workspace).drop("_id").reverse()
    assert read(workspace, as_csv(ROWS[::-1] * 2)).equals(pl.concat([expected, expected]))


def test_label_time_and_id_are_optional_and_an_absent_field_is_missing(tmp_path):
    rows = read(
        new_workspace(tmp_path), as_csv(without("click", "time", "impression_id", "price")), "lacks price"
    )
    assert rows.columns == ["_weight", "price", "views", "user_id", "city", "tags"]
    assert rows["price"].null_count() == 20


def test_a_file_without_a_header_may_leave_out_the_label(tmp_path):
    workspace = new_workspace(tmp_path, source={"header": list(ROWS[0])})
    rows = read(workspace, as_csv(without("click")).partition("\n")[2])
    assert rows.equals(read(workspace, as_csv(ROWS)).drop("_label"))


def test_a_store_field_is_read_only_if_the_file_supplies_it(tmp_path):
    workspace = new_workspace(tmp_path, entities={"user": {"key": "user_id", "numeric": ["age", "score"]}})
    rows = read(workspace, as_csv([row | {"AGE": "30"} for row in ROWS]))
    assert rows["age"].to_list() == [30] * 20
    assert "score" not in rows.columns


def test_an_unreadable_cell_is_missing_with_a_warning_and_keeps_its_row(tmp_path):
    rows = read(new_workspace(tmp_path), as_csv([ROWS[0], ROWS[1] | {"views": "many"}, ROWS[2]]), "line 3")
    assert rows["views"].to_list() == [ROWS[0]["views"], None, ROWS[2]["views"]]


@pytest.mark.parametrize(
    ("content", "cause"), [(as_csv(ROWS) + "1,2\n", "line 22"), ("a,b\n1,2\n", "none of the model's columns")]
)
def test_a_file_that_cannot_be_scored_line_for_line_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(new_workspace(tmp_path), content)


def test_an_old_encoding_that_shows_only_after_the_sample_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_SAMPLE_BYTES", 100)
    config = new_workspace(tmp_path).config
    (tmp_path / "rows").write_bytes(("city,note\n" + "Oslo,x\n" * 500 + "Köln,x\n").encode("cp1252"))
    with pytest.raises(InputError, match=r"line 502.*set source\.encoding"):
        list(read_for_scoring(tmp_path / "rows", config, config.log_schema))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain_rows", [5_000, 10_000])
def test_an_accent_after_megabytes_of_ascii_is_read_in_the_files_encoding(tmp_path, encoding, plain_rows):
    workspace = new_workspace(tmp_path)
    text = "city,note\n" + f"Oslo,{'x' * 1_000}\n" * plain_rows + "Köln,\nSão Paulo,€\n"
    (tmp_path / "rows").write_bytes(text.encode(encoding))

    rows = pl.concat(read_for_scoring(tmp_path / "rows", workspace.config, workspace.config.log_schema))

    assert rows["city"].to_list() == ["Oslo"] * plain_rows + ["Köln", "São Paulo"]
