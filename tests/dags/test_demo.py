"""The demo through a real scheduler, and then its workspace in a real browser."""

import json
import re
import signal
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from clickgate.cli.stack.airflow import Airflow, Client
from clickgate.registry import deployments
from clickgate.runtime.children import clickgate_command
from clickgate.workflows.workspace import Workspace
from tests.dags.prepared import chromium, sign_in
from tests.processes import family, marked_environment, survivors

pytestmark = pytest.mark.integration

MINUTES = 60_000
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def signed_in(root, printed):
    """A client of the demo's Airflow, as soon as that has printed its address."""
    if any(line.startswith("Airflow ") for line in printed):
        return Client(Airflow.of(Workspace.open(root)))
    return None


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root, environment = tmp_path_factory.mktemp("demo"), marked_environment()
    command = clickgate_command("-C", root, "demo", "--exit", "--json")
    with subprocess.Popen(command, env=environment, text=True, **PIPES) as running:
        # A newcomer presses things before there is a champion, and leaves a question unanswered.
        if visitor := signed_in(root, running.stderr):
            visitor.trigger("monitor_drift")
            visitor.trigger("rollback_model")
        result, progress = running.communicate(timeout=2_400)
    assert running.returncode == 0, result + progress
    return SimpleNamespace(root=root, result=json.loads(result), left=survivors(environment))


@pytest.fixture(scope="module")
def page(demo):
    """A browser that is logged in to `up`, with what `up` printed. Ctrl-C must then stop everything."""
    environment, command = marked_environment(), clickgate_command("-C", demo.root, "up")
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as up:
        try:
            login = next(line for line in up.stdout if line.startswith("Airflow"))
            url, user, password = re.search(r"(http\S+) +\(user (\w+), password (\w+)\)", login).groups()
            listening = {
                connection.laddr.ip
                for process in family(environment)
                if process.is_running()
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            }
            assert listening == {"127.0.0.1"}
            # The first request loads the pages' code.
            assert httpx.get(f"{url}/clickgate/demo/versions", timeout=120).status_code in (401, 403)
            with chromium() as browser:
                page = browser.new_page(base_url=url, viewport={"width": 1400, "height": 1000})
                page.set_default_timeout(2 * MINUTES)
                expect.set_options(timeout=2 * MINUTES)
                page.goto("/")
                sign_in(page, user, password)
                page.get_by_role("link", name="Dags").first.wait_for()
                yield page
        finally:
            up.send_signal(signal.SIGINT)
            up.communicate(timeout=180)
    assert (up.returncode, survivors(environment)) == (0, [])


def test_the_demo_drives_four_dags_and_leaves_no_process(demo):
    assert demo.result["runs"] == {"ingest_logs": 1, "train_model": 2, "promote_model": 2, "monitor_drift": 6}
    assert demo.left == []
    history = deployments.history(Workspace.open(demo.root).ledger)
    assert [(event.state.champion, event.actor) for event in history] == [("v1", "admin"), ("v2", "admin")]


def test_the_demo_s_quality_falls_with_the_shift_and_recovers_with_retraining(demo):
    before, shifted, mended = demo.result["traffic"].values()
    assert before["drifted"] == []
    assert {"price", "device"} <= set(shifted["drifted"])
    assert shifted["auc"] < min(before["auc"], mended["auc"]) - 0.05


@pytest.mark.slow
def test_the_servers_stay_when_a_visitor_takes_the_story_off_its_course(tmp_path):
    command = clickgate_command("-C", tmp_path, "demo")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        try:
            visitor = signed_in(tmp_path, running.stdout)
            visitor.call("PATCH", "dags/train_model", {"is_paused": True})
            assert any("The story stops here" in line for line in running.stdout)
            assert visitor.call("PATCH", "dags/train_model", {"is_paused": False})["is_paused"] is False
            assert running.poll() is None
        finally:
            running.send_signal(signal.SIGINT)
            running.communicate(timeout=180)
    assert running.returncode == 0


def test_the_demo_never_clears_a_workspace_that_is_not_its_own(make_workspace, cli):
    workspace = make_workspace("criteo")
    done = cli("-C", workspace.root, "demo", "--exit")
    assert done.exit_code == 2
    assert Workspace.open(workspace.root).config == workspace.config


def test_the_panels_inside_airflow_hold_the_demo_s_values(page, demo):
    page.get_by_role("link", name="Overview").click()
    ours = page.frame_locator("iframe")
    expect(ours.get_by_text("Asked for retraining").first).to_be_visible()
    page.get_by_role("link", name="Monitoring").click()
    expect(ours.get_by_role("group", name="AUC").locator(".scatterlayer .point")).to_have_count(7)
    ours.get_by_role("link", name="Evidently's dashboard").click()
    inside = ours.frame_locator("iframe")
    expect(inside.get_by_role("listitem").filter(has_text="price").first).to_be_visible()
    panel = inside.get_by_role("heading", name="AUC", exact=True).locator(
        "xpath=ancestor::*[.//*[name()='circle']][1]"
    )
    points = panel.locator("circle")
    expect(points).to_have_count(7)  # two calm hours, three shifted ones and two after retraining
    for point, act in zip((0, 3, 6), demo.result["traffic"].values(), strict=True):
        points.nth(point).hover(force=True)
        expect(inside.get_by_role("tooltip")).to_contain_text(f"0{point + 1}:00:00")
        shown = re.search(r"0\.\d+", inside.get_by_role("tooltip").inner_text())
        assert float(shown[0]) == pytest.approx(act["auc"], abs=0.03)

    page.get_by_role("link", name="Versions").click()
    ours.get_by_role("link", name="v2").first.click()
    expect(ours.get_by_text("AUC against the champion").first).to_be_visible()

    page.get_by_role("link", name="Data checks").click()
    expect(ours.get_by_text("impressions.parquet").first).to_be_visible()
