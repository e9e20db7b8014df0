"""The two promises: what a release stored still opens, and what its manual showed still works."""

import inspect
import re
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


def shown(release, offered):
    """Those of the flags, settings or JSON paths of which the release's manual showed every name."""
    found = {
        one for one in offered if set(re.findall(r"[\w-]+", one.split(" ")[0])) <= {*release.shown, "NAME"}
    }
    return {re.sub(r" time .*", " time", one) for one in found}  # No manual showed how a time is spelled.


def test_every_command_flag_and_setting_that_the_manual_showed_is_still_offered(release):
    flags = tour.flags()
    for command, offered in release.offered["flags"].items():
        arguments = {one for one in offered if one.startswith("argument ")}
        assert shown(release, offered) | arguments <= set(flags[command]), command
    settings = shown(release, release.offered["settings"])
    assert "gate.margin" in settings
    assert settings - set(tour.settings()) <= {"serving.unread_columns"}  # CHANGELOG.md has its upgrade step.


def test_every_command_still_prints_the_json_keys_that_the_manual_showed(release, second_day):
    # These are null unless a verdict is inconclusive, as the snapshot's happened to be in the release, or a
    # training continues the champion, which the first one after an upgrade never does.
    may_be_null = {".rows_needed number", ".continued_from text"}
    assert {".model text", ".reason text"} <= shown(release, release.offered["json"]["train"])
    for command, keys in release.offered["json"].items():
        assert shown(release, keys) - shown(release, second_day.keys[command]) <= may_be_null, command


def test_every_route_that_the_manual_showed_answers_and_refuses_as_it_did(release, served):
    for name, released in release.offered["replies"].items():
        if shown(release, [tour.REQUESTS[name][1]]):
            today = served.replies[name]
            assert released["status"] == today["status"], name
            assert shown(release, released.get("keys", ())) <= set(today.get("keys", ())), name
            assert ("error" in released, released.get("field")) == ("error" in today, today.get("field")), (
                name
            )
    assert set(release.offered["metrics"]) <= set(served.metrics)


def test_python_still_takes_every_name_and_argument_that_a_manual_showed():
    calls = {
        "init": "folder preset source clicks entities label time exclude task impressions source_settings",
        "ingest": "workspace files entity clicks clicks_complete",
        "train": "workspace model profile since full",
        "verdict": "workspace version",
        "judge": "workspace version",
        "run": "workspace files clicks model",
        "promote": "workspace version shadow canary override automatic reason actor",
        "withdraw": "workspace version reason actor",
        "rollback": "workspace to reason actor",
        "status": "workspace",
        "try_settings": "workspace changes dense",
        "tune": "workspace trials minutes apply",
        "explain": "workspace file version",
        "evaluate": "workspace file version",
        "monitor": "workspace",
        "experiment": "workspace margin",
        "export": "workspace version file",
        "load": "workspace version",
        "airflow_dags": "workspaces",
        "airflow_plugin": "workspaces",
    }
    for name, arguments in calls.items():
        assert set(arguments.split()) <= set(inspect.signature(getattr(clickgate, name)).parameters), name
    assert {*calls, "Model", "ClickgateError", "InputError", "RefusedError"} <= set(clickgate.__all__)
    assert clickgate.__version__
