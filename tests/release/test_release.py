"""The two promises: what a release stored still opens, and what it offered still works."""

import time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import clickgate
from tests.release import tour

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def second_day(release):
    run = release.unpack()
    run("predict", "rows.csv")
    return SimpleNamespace(keys=run.keys, **tour.second_day(run))


@pytest.fixture(scope="module")
def served(release):
    root = release.unpack().root
    with tour.service(root) as client:
        reply = client.post("/predict", json={"rows": pl.read_csv(root / "rows.csv").to_dicts()}).json()
        replies, deadline = tour.replies(client), time.monotonic() + 60
        # Scores are counted when the prediction log is written.
        while "clickgate_unknown_values_total" not in (metrics := tour.metric_names(client)):
            assert time.monotonic() < deadline
            time.sleep(0.2)
    return SimpleNamespace(reply=reply, replies=replies, metrics=metrics)


def test_every_stored_version_gives_the_scores_that_it_gave(release):
    root = release.unpack().root
    for version in ("v1", "v2", "v3"):
        scores = clickgate.load(root, version).predict(pl.read_csv(root / "rows.csv"))
        np.testing.assert_allclose(scores, release.scores[version], atol=1e-5)


def test_the_service_gives_the_scores_that_it_gave(release, served):
    assert (served.reply["version"], served.reply["degraded"]) == ("v2", False)
    np.testing.assert_allclose(served.reply["scores"], release.scores["served"], atol=1e-5)


def test_the_stored_workspace_ingests_trains_promotes_rolls_back_and_monitors(second_day):
    day = second_day
    assert day.monitored["stored_rows"] == day.monitored["windows"][0]["tally"]["shown"] == 196
    assert day.ingested["rows"] == 12_000
    assert day.updated["total_rows"] == 26_000 + 294 + 196 + 12_000
    assert [day.trained[key] for key in ("version", "verdict", "compared_with")] == ["v4", "pass", "v2"]
    assert (day.promoted["champion"], day.rerun["version"], day.rerun["duplicates"]) == ("v4", "v4", 12_000)
    assert [state["champion"] for state in day.rolled_back] == ["v2", "v1"]
    assert [event["champion"] for event in day.history[:2]] == ["v1", "v2"]
    assert day.file["reading"]["rows"] == 12_000
    assert day.doctor["healthy"]


def test_every_command_flag_and_setting_is_still_offered(release):
    flags = tour.flags()
    for command, offered in release.offered["flags"].items():
        assert set(offered) <= set(flags[command]), command
    # CHANGELOG.md has the upgrade step for each that is gone.
    assert set(release.offered["settings"]) - set(tour.settings()) <= {"serving.unread_columns"}


def test_every_command_still_prints_the_json_keys_that_it_printed(release, second_day):
    # These are null unless a verdict is inconclusive, as the snapshot's happened to be in the release, or a
    # training continues the champion, which the first one after an upgrade never does.
    may_be_null = {".rows_needed number", ".continued_from text"}
    for command, keys in release.offered["json"].items():
        assert set(keys) - second_day.keys[command] <= may_be_null, command


def test_every_route_answers_and_refuses_as_it_did(release, served):
    for name, released in release.offered["replies"].items():
        today = served.replies[name]
        assert set(released.get("keys", ())) <= set(today.get("keys", ())), name
        assert released | {"keys": None} == today | {"keys": None}, name
    assert set(release.offered["metrics"]) <= set(served.metrics)


def test_python_still_offers_every_name():
    errors = {"ClickgateError", "InputError", "RefusedError"}
    assert errors | {"Model", "load", "airflow_dags", "airflow_plugin"} <= set(clickgate.__all__)
    assert all(hasattr(clickgate, name) for name in clickgate.__all__)
