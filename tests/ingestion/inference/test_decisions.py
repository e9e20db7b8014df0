"""`init` decides where the evidence is strong, and otherwise asks."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.inference import Hints, infer, sample
from clickgate.workflows.workspace import Workspace
from tests.ingestion.samples import (
    CLICKS,
    LISTS,
    LOG,
    SITES,
    SIZE,
    TIMES,
    columns_of,
    drawn,
    lines,
    log_with,
    proposed,
    read,
    saved,
)

FLAGS = drawn(lambda chance: chance.randrange(2), seed=2)
USERS = drawn(lambda chance: chance.randrange(30), seed=3)
EARLIER = [TIMES[0] - timedelta(days=40 * user, hours=user) for user in USERS]
SHUFFLED = LOG.sample(fraction=1, shuffle=True, seed=0)


def test_a_click_in_an_events_name_is_asked_about_and_can_be_spelled_out(tmp_path):
    events = ["select_promotion" if click else "view_promotion" for click in CLICKS]
    path = saved(tmp_path, log_with(event_name=events, is_active_user=FLAGS).drop("click").write_ndjson())
    with pytest.raises(InputError, match="Give --label, one of: event_name, is_active_user"):
        proposed(path)
    with pytest.raises(InputError, match=r"source\.labels"):
        proposed(path, label="event_name")
    source = {"labels": {"select_promotion": 1, "view_promotion": 0}}
    assert read(path, label="event_name", source=source)["_label"].to_list() == CLICKS


@pytest.mark.parametrize("name", ["is_mobile", "has_image", "gender", "logged_in"])
def test_the_only_flag_is_not_the_label_if_it_describes_the_row(tmp_path, name):
    with pytest.raises(InputError, match=f"Give --label, one of: .*{name}"):
        proposed(saved(tmp_path, LOG.rename({"click": name})))


@pytest.mark.parametrize(("name", "warnings"), [("is_attributed", 0), ("response", 0), ("z", 1)])
def test_otherwise_the_only_flag_is_the_label(tmp_path, name, warnings):
    proposal = proposed(saved(tmp_path, LOG.rename({"click": name})))
    assert (proposal.settings["columns"]["label"], len(proposal.warnings)) == (name, warnings)


@pytest.mark.parametrize("other", ["signup_time", "t0"])
def test_a_users_own_time_is_never_taken_for_the_impressions(tmp_path, other):
    log = log_with(user_id=USERS, **{other: EARLIER})
    days = log.with_columns(date=pl.col("time").dt.date()).drop("time")
    with pytest.raises(InputError, match=f"Give --time.*{other}, date"):
        proposed(saved(tmp_path, days))
    assert columns_of(tmp_path / "log", time="date")["time"] == "date"
    assert "time" not in columns_of(tmp_path / "log", exclude=[other])
    assert columns_of(saved(tmp_path, log.rename({"time": "shown"}).reverse()))["time"] == "shown"


def test_the_only_time_needs_neither_a_usual_name_nor_an_order(tmp_path):
    assert columns_of(saved(tmp_path, SHUFFLED.rename({"time": "shown"})))["time"] == "shown"


def test_a_busy_log_has_a_time_though_its_first_rows_span_few_hours(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_SAMPLE_ROWS", 3_000)
    hours = [f"260301{number // 1_000:02}" for number in range(12_000)]
    log = pl.DataFrame({"click": CLICKS * 50, "hour": hours, "site": SITES * 50})
    assert columns_of(saved(tmp_path, log))["time"] == "hour"


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (lambda time: time.replace(year=1997, tzinfo=UTC).timestamp(), "1997-03-01 00:00"),
        (lambda time: int(time.replace(year=1997, tzinfo=UTC).timestamp() * 1_000), "1997-03-01 00:00"),
        (lambda time: f"{time:%Y%m%d%H%M%S}250", "2026-03-01 00:00:00.25"),
        (lambda time: f"{time}.000 America/New_York", "2026-03-01 05:00"),
        (lambda time: f"{time:%FT%T}+01:00[Europe/Paris]", "2026-02-28 23:00"),
    ],
    ids=["seconds of the 1990s", "milliseconds of the 1990s", "17 digits", "Athena", "Java"],
)
def test_more_forms_of_time_are_read(tmp_path, text, first):
    rows = read(saved(tmp_path, log_with(timestamp=map(text, TIMES)).drop("time")))
    assert rows["_time"][0] == datetime.fromisoformat(first).replace(tzinfo=UTC)
    assert rows["_time"].count() == SIZE


@pytest.mark.parametrize("pattern", ["%d %b %Y", "%b %d, %Y"])
def test_a_reports_dates_in_words_are_read(tmp_path, pattern):
    days = pl.Series([time.replace(tzinfo=UTC) for time in TIMES[:1] * SIZE]) + pl.Series(
        map(timedelta, USERS)
    )
    rows = read(saved(tmp_path, log_with(day=days.dt.strftime(pattern)).drop("time")))
    assert rows["_time"].to_list() == days.to_list()


def test_an_unknown_form_of_time_is_asked_about(tmp_path):
    path = saved(tmp_path, LOG.with_columns(pl.col("time").dt.strftime("%B %d %Y %Hh%M")))
    with pytest.raises(InputError, match=r"time holds 'March 01 2026 00h00'\. Set source\.time_format"):
        proposed(path)
    assert columns_of(path, source={"time_format": "%B %d %Y %Hh%M"})["time"] == "time"


def test_a_strong_id_is_kept_with_a_warning_and_an_outcome_is_not(tmp_path):
    random = np.random.default_rng(0)
    app = random.integers(20, size=4_000)
    click = random.random(4_000) < np.where(app == 7, 0.65, 0.0005)
    log = {
        "click": click,
        "app": app,
        "unnamed": [f"a{code}" for code in app],
        "landing_id": [f"p{code}" if clicked else None for code, clicked in zip(app, click, strict=True)],
        "seen_for": np.where(click, random.integers(6, 12, 4_000), random.integers(7, size=4_000)),
        "flag": click ^ (random.random(4_000) < 0.03),
    }
    proposal = proposed(saved(tmp_path, pl.DataFrame(log)))
    assert proposal.settings["columns"]["categorical"] == ["app", "unnamed"]
    assert [warning.split(" (")[0] for warning in proposal.warnings] == [
        "app is very strong",
        "unnamed is very strong",
    ]
    assert set(proposal.left_out) == {"landing_id", "seen_for", "flag"}


def test_integer_codes_are_categories_and_counts_are_not(tmp_path):
    random = np.random.default_rng(0)
    # Numbered in the order of first appearance, so that the common ones come first.
    codes = pl.Series(random.zipf(1.2, 20_000) % 100).to_frame("code").with_row_index()
    log = codes.select(
        click=pl.Series(random.random(20_000) < 0.2),
        c1=pl.col("index").min().over("code").rank("dense"),
        country=pl.Series(random.geometric(0.1, 20_000)),
        c2=pl.Series(random.geometric(0.1, 20_000)),
    )
    columns = columns_of(saved(tmp_path, log))
    assert (columns["categorical"], columns["numeric"]) == (["c1", "country"], ["c2"])


@pytest.mark.integration
@pytest.mark.parametrize("renamed", [False, True])
def test_frappes_ten_fields_are_categories(shared_data, tmp_path, renamed):
    log = pl.read_csv(shared_data / "frappe/train.csv.gz")
    log.columns = ["label", *(f"c{n}" for n in range(10))] if renamed else log.columns
    assert columns_of(saved(tmp_path, log, "log.parquet"))["categorical"] == log.columns[1:]


def test_names_tell_history_from_outcomes_and_find_the_position(tmp_path):
    log = log_with(
        click_sequence=map("|".join, LISTS), total_conversions=FLAGS, showPos=[n % 4 for n in USERS]
    )
    proposal = proposed(saved(tmp_path, log))
    columns = proposal.settings["columns"]
    assert (columns["multi"], columns["position"]) == (["click_sequence"], "showPos")
    assert list(proposal.left_out) == ["total_conversions"]


def test_the_wait_for_a_click_is_as_long_as_the_files_show_that_clicks_take(tmp_path):
    log = log_with(impression_id=[f"i{number}" for number in range(SIZE)])
    clicks = log.filter(click=1).select("impression_id", click_time=pl.col("time") + timedelta(hours=3))
    proposal = infer(str(saved(tmp_path, log.drop("click"))), Hints(), str(saved(tmp_path, clicks, "clicks")))
    assert proposal.settings["clicks"]["wait"] == "6h"


def test_recboles_types_do_not_hide_a_columns_name(tmp_path):
    log = pl.DataFrame(
        {"user_id:token": USERS, "item_id:token": SITES, "label:float": CLICKS, "is_new:token": FLAGS}
    )
    columns = columns_of(saved(tmp_path, log.write_csv(separator="\t")))
    assert [columns[role] for role in ("user", "item", "label")] == log.columns[:3]


def test_every_source_setting_can_be_given_to_init(tmp_path, cli):
    given = {
        "folder": "drop",
        "format": "csv",
        "encoding": "cp1251",
        "separator": "\\t",
        "quotes": "none",
        "header": "when,no,site",
        "decimal": ",",
        "labels": "{on: 1, off: 0}",
        "time_format": "%d.%m.%Y %H:%M",
        "time_zone": "Europe/Moscow",
        "max_bad_share": "0.2",
        "duplicate_window": "2d",
        "keep_copies": "true",
        "max_time_gap": "null",
        "kafka": "{servers: 'localhost:9092', impressions: shown}",
    }
    path = saved(
        tmp_path, lines("{time:%d.%m.%Y %H:%M}\t{state}\t{site}", state=[("off", "on")[c] for c in CLICKS])
    )
    options = [part for name, value in given.items() for part in ("--set", f"source.{name}={value}")]
    made = cli("init", tmp_path / "w", "--from", path, "--label", "no", "--json", *options)
    assert set(json.loads(made.stdout)["settings"]["source"]) == set(Source.model_fields)
    parsed = {
        "separator": "\t",
        "header": ["when", "no", "site"],
        "labels": {"on": 1, "off": 0},
        "max_time_gap": None,
        "kafka": {"servers": "localhost:9092", "impressions": "shown"},
    }
    assert Workspace.open(tmp_path / "w").config.source == Source(**given | parsed)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("source.encodin=x", "did you mean 'encoding'"), ("encoding", "NAME=VALUE"), ("labels={a", "labels=")],
)
def test_a_wrong_setting_makes_nothing(tmp_path, cli, setting, cause):
    result = cli("init", tmp_path / "w", "--from", saved(tmp_path, LOG), "--set", setting)
    assert (result.exit_code, cause in result.stderr, (tmp_path / "w").exists()) == (2, True, False)
