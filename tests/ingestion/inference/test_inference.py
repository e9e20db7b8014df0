"""`init --from`."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import parse_config
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.inference import Hints, infer, sample
from clickgate.ingestion.storing import ingest
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import START, stored

pytestmark = pytest.mark.integration

SIZE = 6_000


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    placement = random.integers(1_000, 9_999, 150)[random.zipf(1.3, SIZE) % 150]
    click = random.random(SIZE) < 0.1 + 0.3 * (placement % 2)
    return pl.DataFrame(
        {
            "row": np.arange(SIZE),
            "Event ID": [f"e{number:x}" for number in range(SIZE)],
            "signed_up": [START - timedelta(days=int(days)) for days in random.integers(900, size=SIZE)],
            "seen": [START + timedelta(minutes=minutes) for minutes in range(SIZE)],
            "userId": random.integers(300, size=SIZE),
            "ad_id": random.integers(80, size=SIZE),
            "place": placement,
            "zip": [f"{code:05}" for code in random.integers(90, size=SIZE)],
            "visits": random.geometric(0.05, SIZE),
            "cpm": random.random(SIZE).round(3),
            "past_clicks": random.poisson(30, SIZE),
            "topics": ["|".join(random.choice(list("abcdef"), 3)) for _ in range(SIZE)],
            "band": random.choice(["[0,10)", "[10,100)", "[100,1k)"], SIZE),
            "token": [f"{value:x}" for value in random.integers(1 << 60, size=SIZE)],
            "site": "ours",
            "x1": click & (random.random(SIZE) < 0.3),
            "x2": (click * 10 + random.normal(0, 3, SIZE)).round(2),
            "is_purchase": random.random(SIZE) < 0.01,
            "clicked": click.astype(int),
        }
    )


def proposal_for(tmp_path, content, **hints):
    path = tmp_path / "log"
    path.write_text(content if isinstance(content, str) else content.write_csv())
    return infer(str(path), Hints(**hints))


def ingested(tmp_path, proposal):
    workspace = Workspace.create(tmp_path / "workspace", proposal.as_yaml())
    return workspace, ingest(workspace.storage, workspace.config, [str(tmp_path / "log")])


def test_each_column_gets_its_role_or_a_reason(tmp_path, log):
    proposal = proposal_for(tmp_path, log, exclude=["BAND"])
    assert proposal.settings["columns"] == {
        "label": "clicked",
        "time": "seen",
        "id": "Event ID",
        "user": "userId",
        "item": "ad_id",
        "numeric": ["visits", "cpm", "past_clicks"],
        "categorical": ["userId", "ad_id", "place", "zip"],
        "multi": ["topics"],
        "multi_separator": "|",
    }
    reasons = {
        "band": "--exclude",
        "signed_up": "times",
        "row": "unique per row",
        "token": "unique per row",
        "site": "one value",
        "x1": "suspiciously well",
        "x2": "suspiciously well",
        "is_purchase": "outcome",
    }
    assert set(proposal.left_out) == set(reasons)
    assert all(reason in proposal.left_out[name] for name, reason in reasons.items()), proposal.left_out
    assert {entity["key"] for entity in proposal.settings["entities"].values()} == {"userId", "ad_id"}
    assert ingested(tmp_path, proposal)[1].rows == SIZE


def test_every_format_and_spelling_gives_the_same_columns(tmp_path, log):
    log.write_parquet(tmp_path / "a")
    log.write_ndjson(tmp_path / "b")
    continental = "Our clicks\n\n" + log.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    (tmp_path / "c").write_bytes(continental.encode("utf-16"))
    expected = proposal_for(tmp_path, log).settings
    assert "band" in expected["columns"]["categorical"]
    assert [infer(str(tmp_path / name), Hints()).settings for name in "abc"] == [expected] * 3


def test_a_file_without_a_header_gets_names_and_keeps_its_first_row(tmp_path, log):
    proposal = proposal_for(tmp_path, log.select("clicked", "cpm", "zip").write_csv(include_header=False))
    assert proposal.settings["source"] == {"header": ["column_1", "column_2", "column_3"]}
    assert proposal.settings["columns"]["label"] == "column_1"
    assert ingested(tmp_path, proposal)[1].rows == SIZE


@pytest.mark.parametrize("pattern", ["%y%m%d%H", "%Y%m%d%H", "%d/%b/%Y:%H:%M:%S %z", "%s"])
def test_a_times_pattern_is_worked_out(tmp_path, log, pattern):
    hours = log["seen"].dt.truncate("1h")
    proposal = proposal_for(tmp_path, log.select("clicked", "cpm", hour=hours.dt.strftime(pattern)))
    assert stored(ingested(tmp_path, proposal)[0])["_time"].to_list() == hours.to_list()


def test_an_ambiguous_date_is_asked_about_and_never_guessed(tmp_path, log):
    rows = log.select("clicked", "cpm", pl.col("seen").dt.strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(InputError, match=r"source\.time_format to '%d/%m/%Y %H:%M' or"):
        proposal_for(tmp_path, rows)
    proposal = proposal_for(tmp_path, rows, source=Source(time_format="%d/%m/%Y %H:%M"))
    assert stored(ingested(tmp_path, proposal)[0])["_time"].to_list() == log["seen"].to_list()


def test_an_id_that_different_rows_share_is_not_declared(tmp_path, log):
    rows = log.select("clicked", "cpm", request_id=pl.col("row") // 2)
    assert "id" not in proposal_for(tmp_path, rows).settings["columns"]


@pytest.mark.parametrize(
    ("line", "model"),
    [("{} 3:1 {}:0.5", "fm-ftrl"), ("{} |a x{}", "fm-ftrl"), ("{} 0:3:1 1:{}:1", "deepfwfm")],
)
def test_formats_without_fields_default_to_ftrl(tmp_path, line, model):
    proposal = proposal_for(tmp_path, "".join(line.format(n % 2, n % 7) + "\n" for n in range(100)))
    assert proposal.settings["model"] == model
    assert ingested(tmp_path, proposal)[1].rows == 100


def test_a_quantity_as_the_label_means_regression(tmp_path, log):
    proposal = proposal_for(tmp_path, log, label="x2")
    assert proposal.settings["task"] == "regression"
    assert "clicked" in proposal.left_out


def test_the_margin_narrows_as_the_log_grows(tmp_path, log, monkeypatch):
    rows = log.select("clicked", "ad_id")
    margins = [proposal_for(tmp_path, pl.concat([rows] * n)).settings["gate"]["margin"] for n in (1, 100)]
    monkeypatch.setattr(sample, "COUNTED_ROWS", SIZE)
    largest = proposal_for(tmp_path, rows).settings["gate"]["margin"]
    assert 0.005 == margins[0] > margins[1] > largest == 0.001


@pytest.mark.parametrize(
    ("columns", "hints", "cause"),
    [
        (["x1", "is_purchase", "cpm"], {}, "Give --label, one of: x1, is_purchase"),
        (["clicked", "cpm"], {"label": "clik"}, "--label names 'clik'"),
        (["clicked", "cpm"], {"exclude": ["cmp"]}, "--exclude names 'cmp'"),
        (["band", "cpm"], {"label": "band"}, "not 0/1"),
        (["visits", "cpm"], {"label": "visits", "task": "binary"}, "--task regression"),
        (["clicked", "token"], {}, "no column is left"),
    ],
)
def test_what_cannot_be_inferred_is_refused_with_the_fix(tmp_path, log, columns, hints, cause):
    with pytest.raises(InputError, match=cause):
        proposal_for(tmp_path, log.select(columns), **hints)


def test_odd_names_survive_the_written_file(tmp_path, log):
    odd = ["no", "7", "a: b, [c]", "# x", "*", "naïve " * 30 + "end", 'say "hi"', "null"]
    rows = log.select(
        "clicked", *(pl.col("zip").alias(name) for name in odd), pl.col("token").alias("t\nx: 1")
    )
    proposal = proposal_for(tmp_path, rows.write_ndjson())
    assert parse_config(proposal.as_yaml()).columns.categorical == tuple(odd)


def test_init_prints_what_it_decided_and_never_overwrites(tmp_path, log, cli):
    log.write_csv(tmp_path / "log.csv")
    arguments = ["init", tmp_path / "w", "--from", tmp_path / "log.csv", "--time", "signed_up"]
    made = cli(*arguments, "--exclude", "cpm", "--exclude", "zip")
    assert made.exit_code == 0
    assert "Left out x2: it predicts the label suspiciously well" in made.stdout
    columns = Workspace.open(tmp_path / "w").config.columns
    assert columns.time == "signed_up"
    assert not {"cpm", "zip"} & {field.name for field in columns.fields}
    assert cli(*arguments).exit_code == 2


@pytest.mark.parametrize("arguments", [[], ["--preset", "nope"], ["--preset", "demo", "--label", "y"]])
def test_init_with_wrong_options_makes_nothing(tmp_path, cli, arguments):
    result = cli("init", tmp_path / "w", *arguments, "--json")
    assert (result.exit_code, "error" in json.loads(result.stdout)) == (2, True)
    assert not (tmp_path / "w").exists()
