"""Two streams through the commands: init, run, the source folder, status and doctor."""

import json
from datetime import timedelta

import polars as pl
import pytest

import clickgate
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.workflows.workspace import Workspace
from tests.labels.world import HOUR, assert_joined, hours, labels, saved, send, simulate, workspace_at

pytestmark = pytest.mark.integration

IMPRESSIONS, CLICKS = simulate()


def init(folder, impressions=IMPRESSIONS, clicks=CLICKS):
    return clickgate.init(folder / "new", source=saved(folder, impressions), clicks=saved(folder, clicks))


def test_init_finds_an_id_and_a_time_of_any_name_and_the_source_folder_joins_by_them(tmp_path, cli):
    impressions = IMPRESSIONS.rename({"impression_id": "view"})
    clicks = CLICKS.rename({"impression_id": "view_ref", "click_time": "tapped_at"}).with_row_index("id")
    files = [saved(tmp_path, rows) for rows in (impressions, clicks)]
    assert cli("init", tmp_path / "new", "--from", files[0], "--clicks", files[1]).exit_code == 0
    workspace = Workspace.open(tmp_path / "new")
    saved(workspace.root / "incoming" / "clicks", clicks)
    saved(workspace.root / "incoming", impressions)
    pulled = json.loads(cli("-C", workspace.root, "ingest", "--json").stdout)
    assert pulled["streams"]["newly_labelled"] == len(labels(workspace))
    assert_joined(workspace, IMPRESSIONS, CLICKS)


def test_init_does_not_take_the_clicks_own_numbers_or_the_impressions_time_for_the_link(tmp_path):
    impressions = IMPRESSIONS.with_columns(id=pl.col("price")).drop("impression_id")
    clicks = CLICKS.join(IMPRESSIONS, on="impression_id").select("time", "click_time", imp_id="price")
    config = Workspace.open(init(tmp_path, impressions, clicks.with_row_index("id")).workspace).config
    assert (config.columns.id, config.clicks.id, config.clicks.time) == ("id", "imp_id", "click_time")


def test_init_sees_the_header_of_files_that_hold_nothing_but_text(tmp_path):
    impressions = IMPRESSIONS.select("impression_id", "time", site="user_id")
    config = Workspace.open(init(tmp_path, impressions).workspace).config
    assert (config.columns.id, config.clicks.id, config.clicks.time) == (
        "impression_id",
        "impression_id",
        "click_time",
    )


def test_init_leaves_out_a_column_that_gives_the_click_away(tmp_path):
    leaking = IMPRESSIONS.with_columns(flag=pl.col("impression_id").is_in(CLICKS["impression_id"].implode()))
    assert "flag" in init(tmp_path, leaking).proposal.left_out


def test_init_warns_if_the_wait_would_lose_many_clicks(tmp_path):
    made = init(tmp_path, clicks=CLICKS.with_columns(pl.col("click_time") + HOUR))
    assert "100% of the clicks come more than 30m after" in made.proposal.summary()


@pytest.mark.parametrize(
    ("impressions", "clicks", "cause"),
    [
        (hours(IMPRESSIONS, 0, 1), hours(CLICKS, 4, 5), "Give files of the same hours"),
        (IMPRESSIONS, CLICKS.with_columns(click_time=pl.lit("soon")), "a click needs its time"),
        (IMPRESSIONS.drop("time"), CLICKS, "needs the time of each impression"),
        (IMPRESSIONS.with_columns(click=pl.col("price") % 2), CLICKS, "has clicks already"),
    ],
)
def test_init_names_what_stands_in_the_way_of_a_join(tmp_path, impressions, clicks, cause):
    with pytest.raises(clickgate.InputError, match=cause):
        init(tmp_path, impressions, clicks)
    assert not (tmp_path / "new").exists()


def test_status_and_doctor_show_what_waits_and_why(workspace, cli):
    def doctor():
        found = json.loads(cli("-C", workspace.root, "doctor", "--json").stdout)["findings"]
        return next((f["status"], f["detail"]) for f in found if f["subject"] == "clicks")

    send(workspace, IMPRESSIONS)
    assert "0 labelled; 1,800 wait for clicks" in cli("-C", workspace.root, "status").stdout
    assert doctor()[0] == "ok"
    assert "1,800 wait" in doctor()[1]
    send(workspace, hours(CLICKS, 4, 9))
    assert "clicks are missing" in cli("-C", workspace.root, "status").stdout
    assert doctor()[0] == "failed"
    send(workspace, hours(CLICKS, 0, 4))
    assert doctor()[0] == "ok"
    send(workspace, simulate(hours=1, first_hour=72)[0])
    assert "but clicks only up to" in doctor()[1]


def test_run_says_why_it_has_nothing_to_train_on(tmp_path, unchecked):
    workspace = workspace_at(tmp_path, {"separate": False})
    files = [saved(workspace.root, hours(rows, 0, 0.4)) for rows in (IMPRESSIONS, CLICKS)]
    with pytest.raises(clickgate.InputError, match="No impression has its label yet"):
        clickgate.run(workspace, files[0], clicks=files[1])


@pytest.mark.slow
def test_run_takes_two_streams_to_a_champion_without_any_setting(make_workspace, cli):
    workspace = make_workspace(model="lr", entities={})
    log = Simulator(0).impressions(START, timedelta(days=2), 20_000)
    clicks = log.filter(pl.col("click") == 1).select("impression_id", click_time=pl.col("time") + HOUR / 10)
    files = [saved(workspace.root / "sent", rows) for rows in (log.drop("click"), clicks)]
    ran = json.loads(cli("-C", workspace.root, "run", files[0], "--clicks", files[1], "--json").stdout)
    assert ran["champion"] == "v1"
    assert ran["streams"]["labelled"] + ran["streams"]["waiting"] == 20_000
    assert labels(workspace).items() < dict(log.select("impression_id", "click").rows()).items()
