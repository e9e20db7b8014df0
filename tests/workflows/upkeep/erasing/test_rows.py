"""`erase` leaves the rows of a workspace as if the values had never come, and keeps them out."""

import bz2
import gzip
import io
import itertools
import json
import shutil
from datetime import timedelta

import polars as pl
import pytest

import clickgate
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.sources import simulator
from clickgate.ingestion.stored.unread import packed
from clickgate.registry import versions
from clickgate.storage import batches, partitions
from clickgate.workflows import erasing, maintaining
from clickgate.workflows.batches import redefine_stored, remove
from clickgate.workflows.ingesting import replay
from clickgate.workflows.upkeep import compaction, inventory
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import START, as_csv, impressions, new_workspace, stored
from tests.registry.ledgers import add_version, promote
from tests.workflows.upkeep.erasing import traces
from tests.workflows.upkeep.interruptions import interrupted

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]
ANA = "ana.k@example.org"


def with_ana(count=40, first=0, *, user=ANA):
    """Every fourth row is hers."""
    rows = impressions(count, first)
    return [row | {"user_id": user} if number % 4 == 1 else row for number, row in enumerate(rows)]


def others(rows, user=ANA):
    return [row for row in rows if row["user_id"] != user]


def pull(workspace, content, name="log.csv"):
    """Through the source folder, which lies in the workspace."""
    path = workspace.root / "incoming" / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return clickgate.ingest(workspace)


def erase(workspace, *values, column="user_id"):
    return clickgate.erase(workspace, column, *(values or [ANA]), reason="she asked", actor="dpo")


def log_of(workspace):
    return stored(workspace).sort("_time", "_id")


def as_parquet(rows):
    pl.DataFrame(rows).with_columns(pl.col("user_id").cast(pl.Categorical)).write_parquet(
        file := io.BytesIO()
    )
    return file.getvalue()


FORMS = {
    "log.csv": as_csv,
    "log.csv.gz": lambda rows: gzip.compress(as_csv(rows, lineterminator="\r\n").encode()),
    "log.tsv.bz2": lambda rows: bz2.compress(as_csv(rows, delimiter="\t").encode()),
    "excel.txt": lambda rows: as_csv(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "western.csv": lambda rows: as_csv(rows).encode("cp1252"),
    "log.jsonl": lambda rows: "".join(json.dumps(row, default=str) + "\n" for row in rows),
    "log.parquet": as_parquet,
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "columns",
    [{}, pytest.param({"id": None}, marks=pytest.mark.integration)],
    ids=["with ids", "without ids"],
)
def test_no_byte_holds_the_value_and_the_other_rows_can_still_be_read_again(tmp_path, name, columns):
    workspace, rows = new_workspace(tmp_path, columns), with_ana(100)
    rows[2]["click"] = rows[5]["click"] = 7  # One of the bad rows is hers.
    assert pull(workspace, FORMS[name](rows), name).quarantined == 2
    expected = log_of(workspace).filter(pl.col("user_id") != ANA)
    assert {path.split("/")[0] for path in traces.in_folder(tmp_path, ANA)} == {"incoming", "store"}

    assert erase(workspace).rows == 24
    assert traces.in_folder(tmp_path, ANA) == []
    assert log_of(workspace).equals(expected)
    (batch,) = batches.recent(workspace.ledger)
    assert (batch.rows, batch.erased) == (74, 24)
    assert quarantine.bad_rows(workspace.files, batch)["line"][0] == (
        4 if name.endswith(("csv", "gz", "bz2", "txt")) else 3
    )
    assert clickgate.ingest(workspace).batches == ()
    assert replay(workspace, batch.id).rows == 0

    workspace.files.remove(partitions.last(workspace.ledger, partitions.LOG).file)
    assert maintaining.reconcile(workspace).problems == ()
    assert redefine_stored(workspace).removed == ()
    assert log_of(workspace).equals(expected)


def test_the_ledger_says_who_and_why_and_the_command_names_the_versions(tmp_path, cli):
    workspace = new_workspace(tmp_path / "ads")
    pull(workspace, as_csv(impressions(20)), "before.csv")
    add_version(workspace, partitions=partitions.stored(workspace.ledger, partitions.LOG))
    pull(workspace, as_csv([row | {"time": simulator.START} for row in with_ana(20, 20)]), "hers.csv")
    promote(workspace, add_version(workspace, partitions=partitions.stored(workspace.ledger, partitions.LOG)))
    (listed := tmp_path / "people.txt").write_text(f"\ufeff{ANA}\r\n\r\nnobody\r\n")

    arguments = ("erase", "User ID", "--from", listed, "--reason", f"{ANA} asked", "--actor", "dpo")
    result = json.loads(cli("-C", workspace.root, *arguments, "--json").stdout)
    assert [result[key] for key in ("rows", "versions", "champion")] == [5, ["v2"], "v2"]
    assert "The next training starts afresh" in cli("-C", workspace.root, *arguments).stdout
    listed.write_text(ANA, "utf-16")
    assert "is not UTF-8" in cli("-C", workspace.root, *arguments).stderr
    (kept,) = erasing.history(workspace)
    assert (kept.column, kept.actor, kept.reason, kept.rows) == ("user_id", "dpo", "(erased) asked", 5)
    assert [
        versions.has_learned_erased_rows(workspace.ledger, v) for v in versions.every(workspace.ledger)
    ] == [
        False,
        True,
    ]
    assert traces.in_folder(workspace.root, ANA) == []


def test_later_deliveries_are_dropped_and_counted_also_after_the_ledger_was_lost(tmp_path):
    workspace = new_workspace(tmp_path / "ads")
    pull(workspace, as_csv(with_ana()))
    erase(workspace)
    shutil.rmtree(workspace.root / "state" / "ledger")
    maintaining.reconcile(workspace.root)

    rows = with_ana(100, 40)
    rows[1]["click"] = rows[2]["click"] = 7
    (later := tmp_path / "later.csv").write_text(as_csv(rows))
    result = clickgate.ingest(workspace.root, later)
    assert (result.rows, result.erased, result.duplicates, result.quarantined) == (74, 24, 0, 2)
    assert traces.in_folder(workspace.root, ANA) == []


def test_a_short_id_takes_only_the_rows_that_have_it_in_that_column(tmp_path):
    workspace, rows = new_workspace(tmp_path), with_ana(100, user="7.0")
    rows = [row | {"views": 7, "city": "7"} for row in rows]
    rows[2]["click"] = "maybe"
    pull(workspace, as_csv(rows))
    assert erase(workspace, 7).rows == 25
    left = pl.read_csv(tmp_path / "incoming" / "log.csv", infer_schema=False).drop_nulls("user_id")
    assert left["user_id"].to_list() == [row["user_id"] for row in others(rows, "7.0")]
    assert stored(workspace).height == 74


def test_a_refused_file_is_cleared_whatever_it_calls_the_column(tmp_path, monkeypatch):
    monkeypatch.undo()  # It is a data check that refuses it.
    workspace = new_workspace(tmp_path)
    renamed = as_csv(with_ana()).replace("user_id", "visitor").replace("impression_id", "key")
    assert pull(workspace, renamed).refused
    assert pull(workspace, gzip.compress(as_csv(with_ana(900)).encode())[:-900], "cut.csv.gz").refused
    assert erase(workspace).unchanged_files == (str(tmp_path / "incoming" / "cut.csv.gz"),)
    (tmp_path / "incoming" / "cut.csv.gz").unlink()
    assert traces.in_folder(tmp_path, ANA) == []
    (kept,) = (tmp_path / "store" / "quarantine").glob("*/original")
    assert len([line for line in kept.read_text().splitlines() if line.strip()]) == 31


def test_a_report_loses_its_totals_too_so_that_they_are_never_read_as_rows(tmp_path):
    columns = {"id": None, "numeric": [], "multi": [], "impressions": "shown"}
    workspace = new_workspace(tmp_path, columns)
    lines = [f"2026-03-0{day},{user},Oslo,{10 * day + 3},{day}" for day in (1, 2, 3) for user in (ANA, "bo")]
    pull(workspace, "\n".join(["time,user_id,city,shown,click", *lines, "2026-03-03,,,138,12\n"]))
    assert stored(workspace)["_weight"].sum() == pytest.approx(138)
    erase(workspace)
    redefine_stored(workspace)
    workspace.files.remove(partitions.last(workspace.ledger, partitions.LOG).file)
    assert maintaining.reconcile(workspace).problems == ()
    assert stored(workspace)["_weight"].sum() == pytest.approx(69)


def test_a_quarantined_file_in_an_old_encoding_keeps_its_other_bytes(tmp_path):
    workspace, rows = new_workspace(tmp_path), [row | {"city": "Новосибирск"} for row in with_ana()]
    assert pull(workspace, as_csv(rows).encode("cp1251")).refused
    assert erase(workspace).unchanged_files == ()
    (kept,) = (tmp_path / "store" / "quarantine").glob("*/original")
    assert [line for line in kept.read_text("cp1251").splitlines() if line.strip()] == as_csv(
        others(rows)
    ).splitlines()


def test_only_the_files_that_hold_the_value_are_written_again(tmp_path):
    workspace = new_workspace(tmp_path)
    for day in range(5):
        pull(workspace, as_csv((with_ana if day == 2 else impressions)(20, 20 * day)), f"{day}.csv")
    before = {
        path: path.stat().st_mtime_ns
        for path in tmp_path.glob("*/**/*")
        if path.suffix in (".csv", ".parquet")
    }
    erase(workspace)
    changed = [path for path, time in before.items() if not path.exists() or path.stat().st_mtime_ns != time]
    assert sorted(path.suffix for path in changed) == [".csv", ".parquet"]


def busy_workspace(root, monkeypatch):
    """With merged files, a removed batch that waits for `clean`, predictions, clicks and a killed write."""
    monkeypatch.setattr(compaction, "FILES_A_MERGE", 3)
    workspace = new_workspace(root, clock="simulated")
    workspace.storage.set_clock(START + timedelta(days=40))
    days = [(with_ana if day % 2 else impressions)(8, 8 * day) for day in range(4)]
    days[1][0]["click"] = 7
    names = [pull(workspace, as_csv(rows * 4), f"{day}.csv").batches[0].id for day, rows in enumerate(days)]
    maintaining.clean(workspace)
    remove(workspace, names[3], reason=f"the bot behind {ANA}")
    served = stored(workspace).select("_id", "_time", "city")
    partitions.append(workspace.storage, partitions.PREDICTIONS, served)
    partitions.append(workspace.storage, partitions.FEEDBACK, served.select("_id", "_time", clicked=True))
    unread = packed([0, 1], ["User-Id"] * 2, [ANA, "bo"], 2)
    sent = served.head(2).with_columns(unread, _id=pl.Series(["r1", "r2"]))
    partitions.append(workspace.storage, partitions.PREDICTIONS, sent)
    partitions.write(workspace.storage, partitions.PREDICTIONS, sent, expected=False)
    return workspace


def contents(workspace):
    kinds = (partitions.LOG, partitions.PREDICTIONS, partitions.FEEDBACK)
    return [stored(workspace, kind)["_id"].sort().to_list() for kind in kinds]


def test_killed_at_any_moment_it_finishes_on_a_rerun(tmp_path, monkeypatch):
    original = busy_workspace(tmp_path / "original", monkeypatch)
    hers = {*stored(original).filter(user_id=ANA)["_id"], "r1"}
    expected = [[name for name in names if name not in hers] for names in contents(original)]
    assert len(hers) == 3
    for moment in itertools.count(0, 3):
        workspace = Workspace.open(shutil.copytree(original.root, tmp_path / str(moment)))
        for path in (workspace.root / "incoming").iterdir():
            path.unlink()
        was_stopped = interrupted(lambda: erase(workspace), moment)  # noqa: B023
        if moment % 2 and erasures.count(workspace.ledger):
            maintaining.clean(workspace)
        else:
            erase(workspace)
        assert contents(workspace) == expected, moment
        assert traces.in_folder(workspace.root, ANA) == [], moment
        assert [(one.rows, one.finished) for one in erasing.history(workspace)] == [(2, True)], moment
        assert not inventory.take(workspace).lost, moment
        if not was_stopped:
            break
    assert moment > 30


def test_a_dropped_column_leaves_every_partition_and_no_row_does(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(compaction, "FILES_A_MERGE", 2)
    workspace = new_workspace(tmp_path / "ads")
    for day in range(3):
        rows = [row | {"E-mail": ANA} for row in impressions(8, 8 * day)]
        (file := tmp_path / f"{day}.csv").write_text(as_csv(rows))
        clickgate.ingest(workspace, file)
        maintaining.clean(workspace)
    unread = packed([0, 0], ["e_mail", "page"], [ANA, "home"], 1)
    partitions.append(
        workspace.storage,
        partitions.PREDICTIONS,
        stored(workspace).select("_id", "_time").head(1).with_columns(unread),
    )
    before, paths = log_of(workspace), [p.path for p in partitions.every(workspace.ledger)]

    assert "Dropped" in cli("-C", workspace.root, "drop-column", "E-mail", "--reason", "never needed").stdout
    assert traces.in_folder(workspace.root, ANA) == []
    assert log_of(workspace).equals(before.drop("E-mail"))
    assert stored(workspace, partitions.PREDICTIONS)["_unread"].to_list() == [
        [{"name": "page", "text": "home"}]
    ]
    assert [p.path for p in partitions.every(workspace.ledger)] == paths


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["erase", ANA, "user_id"], "No stored row has that column"),
        (["erase", "user_id"], "Name from 1 to"),
        (["erase", "user_id", ANA, " "], "is blank"),
        (["erase", "user_id", "x" * 5_000], "past the limit"),
        (["erase", "click", "1"], "whose a row is"),
        (["erase", "cheap", "true"], "Its sources are: price"),
        (["erase", "user_id", ANA, "--reason", " "], "Give a reason"),
        (["drop-column", "city"], "in use by clickgate.yaml"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(tmp_path, cli, arguments, cause):
    workspace = new_workspace(
        tmp_path, {"categorical": ["user_id", "city", "cheap"]}, derived={"cheap": "price < 5"}
    )
    pull(workspace, as_csv(with_ana()))
    result = cli("-C", tmp_path, *arguments[:1], "--reason", "asked", *arguments[1:])
    assert (result.exit_code, cause in result.stderr, ANA in result.stderr) == (2, True, False)
    assert (erasing.history(workspace), stored(workspace).height) == ([], 40)
