"""libsvm, libffm and Vowpal Wabbit text."""

import pytest
import yaml

from clickgate.ingestion.reading import read_for_scoring
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import bad_rows, counts, deliver, stored


def workspace_with(root, task="binary", **columns):
    settings = {
        "model": "fm-ftrl",
        "task": task,
        "source": {"max_bad_share": 0.5},
        "columns": {"label": "label", **(columns or {"sparse": ["features"]})},
    }
    return Workspace.create(root, yaml.safe_dump(settings))


def features(rows):
    return [[(pair["name"], pair["value"]) for pair in cell or ()] for cell in rows["features"].to_list()]


def test_libsvm_keeps_pairs_and_skips_comments_and_query_ids(tmp_path):
    workspace = workspace_with(tmp_path)
    result = deliver(
        workspace, "# a comment\n+1 3:1 10:0.5\n-1 qid:4 7:-2e0 # why\n1 3:x\n1 5:1\n-1\n1 2:1\n"
    )
    assert features(stored(workspace)) == [[("3", 1), ("10", 0.5)], [("7", -2)], [("5", 1)], [], [("2", 1)]]
    assert stored(workspace)["_label"].to_list() == [1, 0, 1, 0, 1]
    assert list(bad_rows(workspace, result)) == [4]


def test_libffm_gives_a_column_a_field(tmp_path):
    workspace = workspace_with(
        tmp_path, categorical=["field_0"], multi=["field_2"], numeric=["field_1_value"]
    )
    assert counts(deliver(workspace, "1 0:5:1 1:9:0.25 2:7:1 2:8:1\n0 2:8:1 0:6:1\n0 0:1\n")) == (2, 0, 1)
    rows = stored(workspace).select("field_0", "field_1_value", "field_2").rows()
    assert rows == [("5", 0.25, ["7", "8"]), ("6", None, ["8"])]


def test_libffm_can_be_read_as_pairs(tmp_path):
    workspace = workspace_with(tmp_path)
    deliver(workspace, "1 0:5:1 1:9:0.25\n0 0:6:1 1:9:2\n")
    assert features(stored(workspace)) == [[("0:5", 1), ("1:9", 0.25)], [("0:6", 1), ("1:9", 2)]]


def test_vw_reads_weights_tags_namespaces_and_scales(tmp_path):
    workspace = workspace_with(tmp_path, "regression", sparse=["features"], weight="weight")
    lines = ["0.5 2 first|a x y:3 |b:2 x:0.25", "-1 'second | z", "3 4|a x", "1 |a:oops x", "2 0.5 |"]
    result = deliver(workspace, "\n".join(lines) + "\n")
    rows = stored(workspace)
    assert features(rows) == [[("a^x", 1), ("a^y", 3), ("b^x", 0.5)], [("^z", 1)], [("a^x", 1)], []]
    # A number that touches the bar is a tag, not a weight.
    expected = [(0.5, 2, "first"), (-1, 1, "second"), (3, 1, "4"), (2, 0.5, "")]
    assert rows.select("_label", "_weight", "tag").rows() == expected
    assert list(bad_rows(workspace, result)) == [4]


@pytest.mark.parametrize(
    "content",
    [
        "label,features\n1,a:2 b\n0,c:0.5\n",
        '{"label": 1, "features": {"a": 2, "b": 1}}\n{"label": 0, "features": ["c:0.5"]}\n',
    ],
)
def test_tables_may_hold_a_sparse_column(tmp_path, content):
    workspace = workspace_with(tmp_path)
    deliver(workspace, content)
    assert features(stored(workspace)) == [[("a", 2), ("b", 1)], [("c", 0.5)]]


@pytest.mark.parametrize("content", ["3:1 4:2\n5:1\n", "|a x y\n'tag |a z\n"])
def test_a_file_to_score_needs_no_labels(tmp_path, content):
    config = workspace_with(tmp_path).config
    (tmp_path / "rows").write_text(content)
    (rows,) = read_for_scoring(tmp_path / "rows", config, config.log_schema)
    assert [len(cell) for cell in features(rows)] == [2, 1]
    assert "_label" not in rows.columns
