"""What blocks a batch, what only warns, and what becomes of what was not stored."""

import gzip
import json
import re
import sys

import pytest

from clickgate.config.loading import override
from clickgate.ingestion import formats
from clickgate.ingestion.storing import ingest, replay
from clickgate.storage import batches
from clickgate.storage.pairing import MARK_FILE
from clickgate.workflows.data_checks import data_checks
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import (
    as_csv,
    bad_rows,
    counts,
    deliver,
    impressions,
    new_workspace,
    respelled,
    stored,
)

ROWS = impressions(200)
CLEAN = as_csv(ROWS)
PACKED = gzip.compress(CLEAN.encode())


def changed(changes):
    """Row n lies on line n + 2."""
    return as_csv([row | changes.get(number + 2, {}) for number, row in enumerate(ROWS)])


def report_of(workspace, result):
    return workspace.files.read(result.batches[0].report).decode()


BLOCKED = {
    "a missing column": (as_csv([{k: v for k, v in r.items() if k != "city"} for r in ROWS]), "lacks city"),
    "no rows": (CLEAN.partition("\n")[0] + "\n", "it is empty"),
    "an empty file": ("", "it is empty"),
    "an empty archive": (gzip.compress(b""), "it is empty"),
    "wrong labels": (as_csv(respelled(ROWS, click=lambda click: click + 2)), "is not a label"),
    "too many bad rows": (changed({line: {"price": "x"} for line in range(2, 13)}), "11 of 200 are bad"),
    "a truncated archive": (PACKED[: len(PACKED) // 2], "truncated"),
    "an archive without its trailer": (PACKED[:-4], "truncated"),
    "a truncated Parquet file": (b"PAR1" + bytes(100), "truncated"),
    "a JSON array": (json.dumps(ROWS, default=str), "one JSON array"),
    "a column twice": (CLEAN.replace("views", "price", 1), "two of its columns are named 'price'"),
    "not text": (bytes(range(256)) * 10, "neither text nor Parquet"),
}


@pytest.mark.parametrize("case", BLOCKED)
def test_a_broken_batch_is_quarantined_whole_with_its_cause(tmp_path, case):
    content, cause = BLOCKED[case]
    workspace = new_workspace(tmp_path)
    result = deliver(workspace, content)
    assert result.refused
    assert cause in result.batches[0].reason
    assert stored(workspace).is_empty()
    assert workspace.files.find("partitions") == []
    assert batches.recent(workspace.ledger) == list(result.batches)
    assert "quarantined" in report_of(workspace, result)
    assert workspace.files.read(f"{result.batches[0].folder}/original") == (tmp_path / "log.csv").read_bytes()


def clicks_in(rows, clicks, site):
    return "click,site\n" + f"1,{site}\n" * clicks + f"0,{site}\n" * (rows - clicks)


def bare_workspace(root):
    return Workspace.create(root, "columns: {label: click, categorical: [site]}")


def test_at_a_low_click_rate_small_files_without_a_click_are_stored(tmp_path):
    workspace = bare_workspace(tmp_path)
    results = [deliver(workspace, clicks_in(500, c, n), f"{n}.csv") for n, c in enumerate([0, 1, 0, 2, 0, 0])]
    assert [result.rows for result in results] == [500] * 6
    assert stored(workspace)["_label"].mean() == pytest.approx(0.001)
    assert results[-1].batches[0].warnings == []


@pytest.mark.parametrize(("earlier_clicks", "rows"), [(100, 500), (None, 30_000)])
def test_a_file_without_a_click_is_refused_where_that_is_improbable(tmp_path, earlier_clicks, rows):
    workspace = bare_workspace(tmp_path)
    if earlier_clicks:
        deliver(workspace, clicks_in(500, earlier_clicks, "a"), "earlier.csv")
    assert "has clicks" in deliver(workspace, clicks_in(rows, 0, "b")).batches[0].reason


def test_bad_rows_are_quarantined_one_by_one_with_line_and_reason(tmp_path):
    workspace = new_workspace(tmp_path)
    changes = {
        5: {"click": "maybe"},
        9: {"price": "cheap"},
        20: {"time": "noon"},
        21: {"impression_id": ""},
        30: {"click": -1},
        31: {"impression_id": "9.87654E+19"},
        40: {"tags": "a," * 10_001},
    }
    lines = changed(changes).split("\n")
    lines[49] += ",more"
    lines[59] = '"open' + lines[59]
    lines[69] = "short"
    result = deliver(workspace, "\n".join(lines))

    assert counts(result) == (190, 0, 10)  # Exactly the share that is allowed.
    expected = {
        5: "click: 'maybe' is not a label",
        9: "price: 'cheap' is not a number",
        20: "time: 'noon' is not one definite time",
        21: "is no id",
        30: "both 0 and -1",
        31: "rounded",
        40: "limit of 10,000 values",
        50: "has 9 cells, not 8",
        60: "quoted cell is not closed",
        70: "has 1 cells, not 8",
    }
    found = bad_rows(workspace, result)
    assert list(found) == list(expected)
    assert all(expected[line] in found[line] for line in expected), found


def test_a_json_value_of_the_wrong_shape_costs_only_its_row(tmp_path):
    workspace = new_workspace(tmp_path)
    wrong = [{"price": [1, 5]}, {"time": [1, 2]}, {"click": [0, 1]}, {"impression_id": {"a": 1}}]
    rows = [row | change for row, change in zip(ROWS, wrong + [{}] * 196, strict=True)]
    result = deliver(workspace, "".join(json.dumps(row, default=str) + "\n" for row in rows))
    assert (counts(result), list(bad_rows(workspace, result))) == ((196, 0, 4), [1, 2, 3, 4])
    assert stored(workspace)["price"].to_list() == [row["price"] for row in ROWS[4:]]


def test_rows_above_a_header_are_not_dropped_unseen(tmp_path):
    workspace = new_workspace(tmp_path)
    header, first, rest = CLEAN.split("\n", 2)
    result = deliver(workspace, f"{first}\n{header}\n{rest}")
    assert bad_rows(workspace, result) == {1: "stands above the header"}


def test_a_change_in_distribution_warns_and_is_stored(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(2_000)))
    assert deliver(workspace, as_csv(impressions(2_000, 2_000)), "same.csv").batches[0].warnings == []

    drifted = respelled(impressions(2_000, 4_000), price=lambda price: 100 * price, city=lambda _: None)
    result = deliver(
        workspace, as_csv([r | {"click": int(n % 20 == 0)} for n, r in enumerate(drifted)]), "3.csv"
    )
    assert result.rows == 2_000
    first, second, third = sorted(check.name for check in result.batches[0].warnings)
    assert ("of price" in first, "click rate" in second, "city is filled" in third) == (True, True, True)


def test_a_report_escapes_the_log_and_loads_nothing(tmp_path):
    workspace = new_workspace(tmp_path)
    result = deliver(workspace, changed({3: {"price": "<script>{{7*7}}</script>"}}), "<img src=x>'; --.csv")
    page = report_of(workspace, result)
    assert "&lt;script&gt;{{7*7}}" in page
    assert not re.search(r"<script|<img|<link|https?://", page)
    assert all(re.fullmatch(r"[\w/.-]+", path) for path in workspace.files.find(""))


@pytest.mark.parametrize("name", ["*", "^.*$", "a'; DROP TABLE batches; --", "../up", "{x}"])
def test_a_columns_name_is_only_a_name(tmp_path, name):
    workspace = new_workspace(tmp_path, {"categorical": [name], "numeric": [f"{name} 2"]})
    deliver(workspace, as_csv([row | {name: "7.0", f"{name} 2": 2} for row in ROWS]))
    rows = stored(workspace).to_dicts()
    assert {(row[name], row[f"{name} 2"]) for row in rows} == {("7", 2)}


def test_a_quarantined_batch_is_replayed_from_its_kept_copy(tmp_path):
    workspace = new_workspace(tmp_path, {"label": "clicked"})
    (batch,) = deliver(workspace, PACKED).batches
    (tmp_path / "log.csv").unlink()
    assert replay(workspace.storage, workspace.config, batch.id).refused

    mended = Workspace.of(workspace.root, override(workspace.config, {"columns": {"label": "click"}}))
    assert counts(replay(mended.storage, mended.config, batch.id)) == (200, 0, 0)
    assert counts(replay(mended.storage, mended.config, batch.id)) == (0, 200, 0)
    assert [(b.status, b.rows, b.source) for b in batches.recent(mended.ledger)] == [
        ("stored", 200, batch.source)
    ]


def test_replaying_bad_rows_stores_only_those_even_without_an_id(tmp_path):
    workspace = new_workspace(tmp_path, {"id": None})
    (batch,) = deliver(workspace, changed({7: {"views": "many"}})).batches
    columns = {"numeric": ["price"], "categorical": ["user_id", "city", "views"]}
    mended = Workspace.of(workspace.root, override(workspace.config, {"columns": columns}))
    assert counts(replay(mended.storage, mended.config, batch.id)) == (1, 199, 0)
    assert stored(mended)["_id"].n_unique() == stored(mended).height == 200


def test_a_failed_replay_leaves_a_stored_batch_stored(tmp_path):
    workspace = new_workspace(tmp_path)
    (batch,) = deliver(workspace, changed({7: {"views": "many"}})).batches
    stricter = Workspace.of(workspace.root, override(workspace.config, {"source": {"max_bad_share": 0}}))
    assert replay(stricter.storage, stricter.config, batch.id).refused
    assert batches.recent(workspace.ledger) == [batch]
    assert stored(workspace).height == 199


def test_a_file_cut_in_the_middle_of_a_row_waits_until_it_is_whole(tmp_path):
    workspace = new_workspace(tmp_path)
    (sentence,) = deliver(workspace, CLEAN[: CLEAN.index(ROWS[150]["impression_id"]) + 25]).unfinished
    assert "middle of line 152" in sentence
    assert (batches.recent(workspace.ledger), workspace.files.find("")) == ([], [MARK_FILE])
    assert [file.sentence for file in data_checks(workspace, 10).unfinished] == [sentence]
    assert counts(deliver(workspace, CLEAN)) == (200, 0, 0)
    assert data_checks(workspace, 10).unfinished == []


def test_a_cut_file_is_listed_once_since_it_was_first_seen_and_until_it_is_gone(tmp_path):
    workspace, path, listed = new_workspace(tmp_path), tmp_path / "incoming" / "log.csv", []
    path.write_text(CLEAN[: CLEAN.index(ROWS[150]["impression_id"]) + 25])
    for change in (path.touch, path.touch, path.unlink):
        change()
        ingest(workspace.storage, workspace.config, [])
        listed.append(data_checks(workspace, 10).unfinished)
    assert (len(listed[0]), listed[1], listed[2]) == (1, listed[0], [])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_file_that_is_open_for_writing_is_left_for_the_next_pull(tmp_path):
    workspace = new_workspace(tmp_path)
    with (tmp_path / "incoming" / "log.csv").open("w") as writer:
        writer.write(CLEAN)
        writer.flush()
        assert "open for writing" in ingest(workspace.storage, workspace.config, []).unfinished[0]
    assert ingest(workspace.storage, workspace.config, []).rows == 200


def test_a_file_that_changes_while_it_is_read_is_not_stored(tmp_path, monkeypatch):
    workspace, read = new_workspace(tmp_path), formats.read

    def read_while_it_grows(*arguments):
        yield from read(*arguments)
        (tmp_path / "log.csv").write_text(as_csv(impressions(201)))

    monkeypatch.setattr(formats, "read", read_while_it_grows)
    assert "changed while it was read" in deliver(workspace, CLEAN).unfinished[0]
    assert workspace.files.find("") == [MARK_FILE]


def test_the_command_line_refuses_lists_shows_and_replays(tmp_path, cli):
    root = new_workspace(tmp_path / "w", source={"max_bad_share": 0}).root
    log = tmp_path / "log.csv"
    log.write_text(changed({4: {"price": "\x1b[2Jx"}}))
    refused = cli("-C", root, "ingest", log, "--json")
    result = json.loads(refused.stdout)
    assert (refused.exit_code, result["rows"], result["quarantined"]) == (3, 0, 200)
    batch = result["batches"][0]["id"]

    assert batch in cli("-C", root, "quarantine").stdout
    shown = cli("-C", root, "quarantine", batch).stdout
    assert f"{log}:4: price: '\\x1b[2Jx' is not a number" in shown
    assert "\x1b" not in shown + refused.stderr

    settings = root / "clickgate.yaml"
    settings.write_text(settings.read_text().replace("max_bad_share: 0", "max_bad_share: 0.01"))
    replayed = cli("-C", root, "replay", batch, "--json")
    assert (replayed.exit_code, json.loads(replayed.stdout)["rows"]) == (0, 199)
    assert cli("-C", root, "replay", batch).stdout == "Stored 0 rows; 199 duplicates; 1 quarantined.\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ingest", "nowhere.csv"], "no file at nowhere.csv"),
        (["ingest", "cut.gz"], "truncated"),
        (["ingest", "cut.gz", "--entity", "ad"], "no entity 'ad'"),
        (["ingest", "--clicks"], "Name the file"),
        (["replay", "../x"], "no batch"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(tmp_path, cli, monkeypatch, arguments, cause):
    monkeypatch.chdir(new_workspace(tmp_path).root)
    (tmp_path / "cut.gz").write_bytes(PACKED[:100])
    result = cli(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
