"""In a real browser, text from a log stays text: in a report's file, the plugin, the UI and its download."""

import shutil
import threading
from contextlib import contextmanager

import httpx
import polars as pl
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from clickgate.errors import ClickgateError
from clickgate.health.measuring.assessment import Assessor
from clickgate.monitoring import content_policy, dashboard
from clickgate.monitoring.project import EvidentlyProject
from clickgate.runtime.children import child, free_port
from tests.dags.hosting import ADMIN
from tests.health.world import World
from tests.serving.rig import eventually

SCRIPT = "</script><script>ran=1</script><b>x</b>"
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def with_script(rows):
    return rows.with_columns(
        site=pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit(SCRIPT)).otherwise("site")
    )


@pytest.fixture(scope="module")
def world(make_workspace):
    """`world.file_report` and the report of its one window both quote `SCRIPT`."""
    world = World(make_workspace)
    rows = world.hour(with_script, rows=600)
    world.monitor()
    file, project = (
        world.workspace.root / "today.parquet",
        EvidentlyProject(world.workspace.storage, world.workspace.config),
    )
    rows.write_parquet(file)
    found = Assessor(
        world.workspace.storage, world.workspace.config, world.features, project.distance
    ).on_file(file, "v1")
    world.file_report = project.show_file(file, found)
    return world


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 2000})
    page.set_default_timeout(120_000)
    yield page
    page.close()


def assert_drawn_as_text(page):
    for place in ("td", "svg text"):
        expect(page.locator(place).filter(has_text=SCRIPT).first).to_be_visible(timeout=120_000)
    assert page.evaluate("window.ran") is None
    # Even if some text did become a script, the policy would not let it run.
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran=1'}))")
    assert page.evaluate("window.ran") is None


def as_the_release_stored_it(report):
    lines = report.read_text().split("\n")
    lines = ["<head>" if "<head><meta" in line else line for line in lines]
    return "\n".join(line.replace(r"\u003c", "<") if "var metric_" in line else line for line in lines)


@contextmanager
def plugin(workspace, monkeypatch):
    """The address of the plugin's pages, for a user who has logged in to Airflow."""
    monkeypatch.setenv("AIRFLOW_HOME", str(workspace.storage.state("airflow")))
    from clickgate.dags.pages import routes
    from clickgate.dags.workspace import AirflowWorkspace

    app, port = routes.application(AirflowWorkspace.all([workspace.root])), free_port()
    app.dependency_overrides[routes.Visitor] = lambda: ADMIN
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{port}/{workspace.config.name}"
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.integration
def test_a_report_holds_no_tag_from_the_log_and_one_of_another_layout_is_refused(world):
    assert SCRIPT in as_the_release_stored_it(world.file_report)
    assert "ran=1</script>" not in world.file_report.read_text()
    with pytest.raises(ClickgateError, match="cannot be made safe"):
        content_policy.safe_report(world.file_report.read_text().replace("var metric_", "let metric_"))


@pytest.mark.integration
def test_a_report_opened_as_a_file_runs_no_log_text(world, page):
    page.goto(world.file_report.as_uri())
    assert_drawn_as_text(page)


@pytest.mark.integration
def test_the_plugin_makes_even_a_report_of_the_release_safe(world, page, monkeypatch):
    old = world.file_report.with_name("old.html")
    old.write_text(as_the_release_stored_it(world.file_report))
    page.goto(old.as_uri())
    assert page.evaluate("window.ran") == 1, "the fault that this guards against"

    world.workspace.files.write("reports/other.html", f"<h1>Other</h1>{SCRIPT}".encode())
    with plugin(world.workspace, monkeypatch) as address:
        page.goto(f"{address}/reports/monitoring/old.html")
        assert_drawn_as_text(page)
        assert page.evaluate("window.origin") == "null"
        for path, text in (("versions", SCRIPT), ("checks", "data checks"), ("reports/other.html", "Other")):
            assert content_policy.HEADER.lower() in page.goto(f"{address}/{path}").headers
            expect(page.locator("body")).to_contain_text(text)
            assert page.evaluate("window.ran") is None


@pytest.mark.integration
def test_the_ui_and_its_download_run_no_log_text(world, page, tmp_path):
    port = free_port()
    address, api = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/api{dashboard.PROJECT_PATH}"

    def reports():
        try:
            return httpx.get(f"{api}/reports", timeout=60).json()
        except httpx.TransportError:
            return None

    with child(dashboard.ui_command(world.workspace.storage, port)):
        [report] = [report["id"] for report in eventually(reports, seconds=300) if "closed" in report["tags"]]
        page.goto(address + dashboard.PROJECT_PATH)
        expect(page.locator("body")).to_contain_text("Drift in site", timeout=120_000)
        assert page.evaluate("window.ran") is None
        page.goto(f"{address}{dashboard.PROJECT_PATH}/reports/{report}")
        assert_drawn_as_text(page)
        (tmp_path / "saved.html").write_bytes(httpx.get(f"{api}/{report}/download", timeout=60).content)
    page.goto((tmp_path / "saved.html").as_uri())
    assert_drawn_as_text(page)
