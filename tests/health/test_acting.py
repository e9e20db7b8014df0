"""Alerts, the webhook, retraining and the canary."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest

from clickgate.config.schema import LABEL, TIME
from clickgate.health import training_runs
from clickgate.health.acting import webhook
from clickgate.health.readings import Alert
from clickgate.health.state import MonitorState, load_state
from clickgate.monitoring import dashboard
from clickgate.registry import deployments
from clickgate.storage import partitions
from clickgate.training.data.onset import recorded_onset
from clickgate.workflows import overview, status, timeline
from clickgate.workflows.live_experiment import experiment
from tests.health.world import HOUR, LAUNCH, WAIT, add_version, deploy

pytestmark = pytest.mark.integration
QUICK = {"retraining": {"windows": 2, "min_train_rows": 4_000}}


def new_market(rows):
    return rows.with_columns(
        market=pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.lit("us")).otherwise("market")
    )


def without_clicks(rows):
    return rows.with_columns(pl.col(LABEL) * 0)


@pytest.fixture
def slack(monkeypatch):
    """A server of the test's own. It answers with `statuses` first, then accepts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.statuses.pop(0) if server.statuses else 200
            server.taken += [body["text"]] if status == 200 else []
            server.times.append(time.monotonic())
            self.send_response(status)
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.statuses, server.taken, server.times, server.retry_after = [], [], [], None
    threading.Thread(target=server.serve_forever).start()
    monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/secret-path")
    monkeypatch.setattr(webhook, "PAUSE", lambda _: 0)
    yield server
    server.shutdown()
    server.server_close()


def test_an_episode_is_announced_once_and_a_later_one_again(make_world, slack):
    world = make_world(monitoring={"webhook": "${HOOK}"})
    sent = []
    for drifting in (True, True, False, True, False, False, True):
        world.hour(new_market if drifting else lambda rows: rows, rows=500)
        world.monitor()
        sent.append(len(slack.taken))
    assert sent == [1, 1, 1, 1, 1, 1, 2]
    for part in ("market has drifted (distance 0.27", "v1, 2026-01-04 00:00 to 01:00 UTC"):
        assert part in slack.taken[0]


def test_a_failing_webhook_is_retried_now_and_in_the_next_run(make_world, slack, caplog):
    caplog.set_level("INFO", "clickgate")
    world = make_world(monitoring={"webhook": "${HOOK}"})
    world.hour(
        lambda rows: rows.with_columns(
            user_id=pl.when(pl.col(TIME).dt.second() < 15).then(pl.lit("<!channel>")).otherwise("user_id")
        )
    )
    slack.statuses = [500] * 4
    assert world.monitor().stored_rows == 3_000
    assert (slack.statuses, slack.taken) == ([500], [])
    log = caplog.text
    assert "ALERT user_id has drifted" in log
    assert "HTTP 500" in log
    assert "secret-path" not in log
    world.monitor()
    world.monitor()
    [text] = slack.taken
    assert "&lt;!channel&gt;" in text


@pytest.fixture
def with_an_alert(make_workspace):
    workspace = make_workspace(monitoring={"webhook": "${HOOK}"})
    alert = Alert(kind="traffic", detail="No traffic", version=None, start=LAUNCH, end=LAUNCH + HOUR)
    MonitorState(undelivered=(alert,)).save(workspace.ledger)
    return workspace


@pytest.mark.parametrize(("header", "seconds"), [("1", 1), ("soon", 0)])
def test_a_short_retry_after_is_waited_out_in_the_same_run(with_an_alert, slack, header, seconds):
    slack.statuses, slack.retry_after = [429], header
    state = webhook.deliver(with_an_alert.ledger, with_an_alert.config, load_state(with_an_alert.ledger))
    assert state.undelivered == ()
    assert slack.times[1] - slack.times[0] >= seconds


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_holds_back_later_runs_until_it_has_passed(with_an_alert, slack, as_date):
    until = datetime.now(UTC) + HOUR
    slack.statuses, slack.retry_after = [429], format_datetime(until, usegmt=True) if as_date else "3600"
    for _ in range(2):
        state = webhook.deliver(with_an_alert.ledger, with_an_alert.config, load_state(with_an_alert.ledger))
    assert (len(slack.times), len(state.undelivered)) == (1, 1)
    assert abs(state.webhook_paused_until - until) < timedelta(minutes=1)
    webhook.deliver(with_an_alert.ledger, with_an_alert.config, state.but(webhook_paused_until=until - HOUR))
    assert len(slack.taken) == 1


def test_retraining_waits_for_windows_then_rows_then_cools_down(make_world):
    world = make_world(monitoring=QUICK)
    world.hour(rows=9_000)
    onset, runs = world.time, []
    for rows in (1_000, 1_000, 3_000, 1_000):
        world.hour(new_market, rows=rows)
        runs.append(world.monitor(starts_training=True))
    assert [run.retrain for run in runs] == [False, False, True, False]
    for run, reason in zip(
        runs, ("1 of 2 windows", "1,600 of 4,000 training rows", "", "cooling"), strict=True
    ):
        assert reason in (run.waiting or "")
    assert onset <= recorded_onset(world.workspace.ledger) < onset + timedelta(minutes=1)

    for _ in range(5):
        world.hour(new_market, rows=300)
    assert world.monitor().retrain


def test_a_run_that_starts_no_training_leaves_the_request_for_one_that_does(make_world, tmp_path):
    world = make_world(monitoring=QUICK)
    world.hour(new_market), world.hour(new_market)

    def asked(world):
        return [e for e in timeline.timeline(world.workspace, 100) if e.kind == "retraining"]

    assert (world.monitor().retrain, world.monitor().retrain, asked(world)) == (True, True, [])
    assert "Retraining is due" in status.status(world.workspace).health.retraining
    by_hand = world.copy(tmp_path / "by-hand")
    assert (world.monitor(starts_training=True).retrain, len(asked(world))) == (True, 1)
    assert "cooling down" in world.monitor(starts_training=True).waiting

    with pytest.raises(KeyboardInterrupt), training_runs.running(by_hand.workspace.storage):
        raise KeyboardInterrupt
    assert by_hand.monitor().retrain, "a training that failed answers nothing"
    with training_runs.running(by_hand.workspace.storage):
        assert by_hand.monitor(starts_training=True).waiting == "a training is running"
    assert status.status(by_hand.workspace).health.retraining is None
    assert "cooling down" in by_hand.monitor(starts_training=True).waiting
    assert asked(by_hand) == []


def test_without_timestamps_the_onset_is_found_on_the_synthetic_clock(make_world):
    world = make_world(monitoring=QUICK, columns={"time": None})
    world.hour()
    world.hour(new_market), world.hour(new_market)
    assert world.monitor().retrain
    since = recorded_onset(world.workspace.ledger)
    assert world.log().filter(pl.col(TIME) >= since)["market"].value_counts(sort=True).rows() == [
        ("eu", 4_800),
        ("us", 1_200),
    ]


def test_drift_that_passes_does_not_retrain(make_world):
    world = make_world(monitoring=QUICK)
    world.hour(new_market), world.hour(), world.hour(new_market)
    assert not world.monitor().retrain


@pytest.mark.parametrize(
    ("outage", "kind"),
    [
        (lambda world: world.impressions(), "traffic"),
        (lambda world: world.serve(new_market(world.impressions())), "clicks"),
        (lambda world: world.hour(without_clicks), "clicks"),
    ],
    ids=["no traffic", "no feedback", "no clicks"],
)
def test_an_outage_is_its_own_alert_and_never_a_reason_to_retrain(make_world, outage, kind):
    world = make_world(monitoring={"retraining": {"windows": 1, "min_train_rows": 1}})
    world.hour()
    outage(world), outage(world)
    run = world.monitor()
    assert {alert.kind for alert in run.alerts} - {"drift"} == {kind}
    assert not run.retrain
    first = run.windows[0].tally  # Its last rows wait too if their clicks may have been lost.
    assert (first.shown + first.withheld, first.fault) == (3_000, None)
    assert (
        sum(partition.rows for partition in partitions.stored(world.workspace.ledger, partitions.LOG))
        == first.shown
    )


def test_a_service_that_never_had_feedback_has_no_dead_click_stream(world):
    world.serve(world.impressions())
    assert world.monitor().alerts == ()


def test_before_any_traffic_there_is_nothing_to_say(world):
    run = world.monitor(at=LAUNCH + 5 * HOUR + WAIT)
    assert (run.windows, run.alerts, run.reading) == ((), (), None)


@pytest.mark.parametrize(("noise", "stays"), [(0.01, True), (0.15, False)])
def test_only_a_measurably_worse_canary_is_withdrawn(world, noise, stays):
    canary = add_version(world.workspace, world.history, noise=noise)
    deploy(world.workspace, canary=canary, canary_share=0.5)
    with world.service() as send:
        for _ in range(2):
            send(world.impressions(8_000), requests=40)
    run = world.monitor()

    readings = run.windows[0].readings
    assert [(r.role, r.quality.rows == r.rows) for r in readings] == [("champion", True), ("canary", True)]
    deployment = deployments.current(world.workspace.ledger)
    assert deployment.state.canary == (canary if stays else None)
    assert [alert.kind for alert in run.alerts] == ([] if stays else ["canary"])
    assert [window.state for window in run.windows] == ["good", "good" if stays else "alerting"]
    assert overview.overview(world.workspace).experiment_of == canary
    if stays:
        return
    assert (deployment.actor, deployment.state.champion, run.health) == ("monitoring", "v1", "Healthy")
    [entry] = [one for one in timeline.timeline(world.workspace, 10) if one.kind == "withdrawal"]
    [alert] = overview.window(world.workspace, entry.window).alerts
    assert (alert.version, "its AUC is" in entry.reason, entry.reason in alert.detail) == (canary, True, True)
    assert entry.reason in experiment(world.workspace).ending
    report = dashboard.report_id(alert.start.isoformat())
    [path] = dashboard.folder(world.workspace.storage).glob(f"*/snapshots/{report}.json")
    assert "The canary was withdrawn" in path.read_text()


def test_a_shadow_is_measured_beside_the_champion_on_the_same_rows_and_slices(make_world):
    world = make_world(gate={"slices": ["device"]})
    shadow = add_version(world.workspace, world.history, noise=0.5)
    deploy(world.workspace, shadow=shadow)
    with world.service() as send:
        send(world.impressions())
    run = world.monitor()
    ours, theirs = run.windows[0].readings
    assert ours.quality.clicks == theirs.quality.clicks
    assert ours.quality.auc > theirs.quality.auc + 0.03
    assert list(ours.slices) == list(theirs.slices) == [f"device = device-{n}" for n in range(4)]
    assert run.alerts == ()
