"""The plugin's pages, served without a scheduler, at each stage of one incident."""

import html
import re
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest
from starlette.testclient import TestClient

from clickgate.registry import verdicts, versions
from clickgate.storage import batches, journal
from clickgate.workflows import data_checks, promoting, status, timeline
from clickgate.workflows.live_experiment import experiment
from tests.dags.hosting import ADMIN, hosted
from tests.dags.prepared import MARKUP, challenger, chromium, judge, judged_world
from tests.registry.ledgers import promote

pytestmark = pytest.mark.integration

PAGES = ("overview", "monitoring", "versions", "checks")


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """`plugin(workspace)` is the pages' application, for a user who has signed in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_HOME", str(tmp_path_factory.mktemp("airflow")))
        from clickgate.dags.pages import routes
        from clickgate.dags.workspace import AirflowWorkspace
    from fastapi import FastAPI

    def make(workspace, signed_in=True):
        pages, outer = routes.application(AirflowWorkspace.all([workspace.root])), FastAPI()
        pages.dependency_overrides.update({routes.Visitor: lambda: ADMIN} if signed_in else {})
        outer.mount("/clickgate", pages)
        return outer

    return make


def record(workspace, name, status, source, **facts):
    batch = batches.Batch(
        id=name, kind="log", source=source, place=source, status=status, created=workspace.now(), **facts
    )
    with workspace.ledger.transaction() as connection:
        batches.record(connection, batch)


def shifted(rows):
    return rows.with_columns(
        site=pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.lit(MARKUP)).otherwise("site")
    )


def live_through_an_incident(world, look):
    """`look(stage)` is called at each stage."""
    workspace = world.workspace
    judge(world, "v1")
    for day in (1, 2):
        record(workspace, f"day{day}", "stored", f"/logs/day{day}.csv", rows=3_000)
    challenger(world), challenger(world, noise=0.5), challenger(world)
    promoting.reject(workspace, "v4", reason="no better than v1", actor="ann")
    look("launched")
    world.hour(rows=1_500), world.hour(rows=1_500)
    world.monitor()
    look("healthy")
    world.hour(shifted, rows=1_500, drift=True), world.hour(shifted, rows=1_500, drift=True)
    world.monitor()
    record(workspace, "bad", "quarantined", f"/logs/{MARKUP}.csv", reason="It has no clicks.", quarantined=9)
    promote(workspace, "v3", role="canary", canary_share=0.004, override=True, reason="a trial")
    look("incident")
    promote(workspace, "v2")
    look("promoted")
    promoting.rollback(workspace, reason="v2 is slow", actor="ann")
    look("rolled back")


@pytest.fixture(scope="module")
def story(make_workspace, plugin):
    world = judged_world(make_workspace)
    client, stages = TestClient(plugin(world.workspace), base_url="http://test/clickgate/demo/"), {}

    def look(stage):
        shown = {page: client.get(page).raise_for_status().text for page in PAGES}
        stages[stage] = SimpleNamespace(health=status.status(world.workspace).health, **shown)

    live_through_an_incident(world, look)
    return SimpleNamespace(world=world, workspace=world.workspace, client=client, stages=stages)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page[page.index("<main>") :])).split())


@pytest.mark.parametrize(
    ("stage", "tone", "headline"),
    [
        ("launched", "inconclusive", "No window has closed yet"),
        ("healthy", "pass", "Healthy"),
        ("incident", "fail", r"\d open alerts"),
        ("promoted", "inconclusive", "Not measured yet"),
        ("rolled back", "fail", r"\d open alerts"),
    ],
)
def test_every_page_shows_the_health_that_status_gives_in_its_colour(story, stage, tone, headline):
    seen = story.stages[stage]
    assert re.fullmatch(headline, seen.health.headline)
    for page in (seen.overview, seen.monitoring, seen.versions):
        assert f'<header class="{tone}">' in page
        assert f"{seen.health.headline} {seen.health.explanation}" in text_of(page)


def test_a_rollback_says_how_its_target_last_did_before_and_after(story):
    measured = r"v1 was last measured at [^,]+, with AUC 0\.5\d"
    assert re.search(f"Return from v2 to v1 .*{measured}", text_of(story.stages["promoted"].overview))
    assert "Live AUC" not in story.stages["promoted"].overview
    assert re.search(measured, story.stages["rolled back"].health.explanation)


def test_the_timeline_holds_everything_in_order(story):
    happenings = timeline.timeline(story.workspace, 100)[::-1]
    kinds = [*dict.fromkeys(happening.kind for happening in happenings)]
    assert kinds == ["ingest", "verdict", "promotion", "rejection", "alert", "quarantine", "rollback"]
    assert happenings[0].text.startswith("Stored 6,000 rows of 2 files")
    assert [happening.kind for happening in happenings[-3:]] == ["promotion", "promotion", "rollback"]


def test_versions_shows_gains_on_the_same_rows_and_no_green_pass_for_a_rejected_one(story):
    rows = {
        m[1]: m[2] for m in re.finditer(r'<tr id="(v\d)">(.*?)</tr>', story.stages["healthy"].versions, re.S)
    }
    assert re.search(r"<b>-0\.\d+</b> AUC over v1", rows["v3"])
    assert "Rejected by ann: no better than v1" in rows["v4"]
    assert "badge pass" in rows["v2"] and "badge pass" not in rows["v4"]


def test_overview_has_the_experiment_while_a_canary_runs(story):
    assert 'id="experiment"' in story.stages["incident"].overview
    assert 'id="experiment"' not in story.stages["promoted"].overview
    assert story.client.get("experiment").json()[0] == experiment(story.workspace).summary


def test_every_link_opens_and_log_text_stays_text(story):
    pages = [getattr(story.stages["incident"], page) for page in PAGES]
    links = {link for page in pages for link in re.findall(r'href="(/clickgate/[^"]+)"', page)}
    assert {link.split("/")[3] for link in links} >= {"windows", "reports", "batches", "evidently"}
    opened = [story.client.get(f"http://test{link}").raise_for_status().text for link in links]
    assert all("<nav" in page and MARKUP not in page for page in opened)
    assert all(html.escape(MARKUP) in page for page in pages)


def test_a_pruned_version_s_report_says_what_its_sparsity_means(story, monkeypatch):
    found = versions.get(story.workspace.ledger, "v2")
    pruned = found.manifest.model_copy(update={"sparsity": {"D": 0.99, "R": 0.95}})
    monkeypatch.setattr(versions, "get", lambda *_: replace(found, manifest=pruned))
    page = text_of(story.client.get(verdicts.latest(story.workspace.ledger, "v2").report).text)
    assert "Pruned away: 99% of the deep network (D), 95% of field pairs (R). Checks" in page


def test_an_earlier_verdict_s_report_stays_and_points_to_the_later_one(story):
    first = verdicts.latest(story.workspace.ledger, "v4")
    later = judge(story.world, "v4")
    assert later.report != first.report
    assert "There is a later verdict" in story.client.get(first.report).text
    assert "This is the latest verdict" in story.client.get(later.report).text


def test_a_quarantined_batch_waits_until_it_is_dismissed_or_mended(make_workspace):
    workspace = make_workspace(clock="simulated")

    def waiting():
        workspace.storage.set_clock(workspace.now() + timedelta(minutes=1))
        return sorted(batch.id for batch in data_checks.data_checks(workspace, 10).waiting)

    for name in "ab":
        record(workspace, name, "quarantined", f"{name}.csv", reason="It is cut short.")
    assert waiting() == ["a", "b"]
    data_checks.dismiss(workspace, "a", actor="ann")
    record(workspace, "c", "stored", "b.csv")
    assert waiting() == []
    record(workspace, "a", "quarantined", "a.csv", reason="It is cut short.")
    assert waiting() == ["a"], "it was refused again"
    assert [entry.actor for entry in journal.recent(workspace.ledger, "dismissal")] == ["ann"]


def test_an_empty_workspace_says_what_to_do_and_a_missing_report_says_so(make_workspace, plugin):
    client = TestClient(plugin(make_workspace()), base_url="http://test/clickgate/demo/")
    assert all(client.get(page).is_success for page in PAGES)
    assert "No champion yet" in (overview := text_of(client.get("overview").text))
    assert "Store logs with ingest_logs" in overview
    for page in (
        "monitoring?period=x",
        "reports/x.html",
        "reports/%2e%2e/x.html",
        "batches/x",
        "windows/1",
        "files/x",
    ):
        reply = client.get(page)
        assert (reply.status_code, "<nav" in reply.text) == (404, True), page


def test_a_browser_that_is_signed_out_is_sent_to_the_login_page(story, plugin):
    client = TestClient(plugin(story.workspace, signed_in=False), follow_redirects=False)
    reply = client.get("/clickgate/demo/batches/b1", headers={"Accept": "text/html"})
    assert reply.headers["location"] == "/api/v2/auth/login?next=%2Fclickgate%2Fdemo%2Fbatches%2Fb1"
    assert client.get("/clickgate/demo/batches/b1").status_code == 401


def test_no_page_or_badge_runs_off_a_phone_s_screen(story, plugin):
    widest = """() => Math.max(document.documentElement.scrollWidth,
        ...[...document.querySelectorAll('.badge')].map(badge => badge.getBoundingClientRect().right))"""
    with hosted(plugin(story.workspace)) as address, chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        for path in (*PAGES, "erasures", "batches/bad", verdicts.latest(story.workspace.ledger, "v3").report):
            page.goto(f"{address}/clickgate/demo/{path}")
            assert page.evaluate(widest) <= 390, path


def test_an_erasure_that_no_run_has_finished_waits_on_overview(make_workspace, plugin):
    client = TestClient(plugin(make_workspace()), base_url="http://test/clickgate/demo/")
    asked = {"column": "user_id", "values": "u1\r\nu2\n", "reason": MARKUP}
    blank = client.post("erasures", json=asked | {"values": " \n"})
    assert (blank.status_code, "0 were given" in blank.json()["detail"]) == (400, True)

    client.post("erasures", json=asked).raise_for_status()

    overview, erasures = (client.get(page).text for page in ("overview", "erasures"))
    assert "An erasure has not finished" in text_of(overview)
    assert "unfinished 2 values of user_id" in text_of(erasures)
    assert all("Finish erasing" in page and MARKUP not in page for page in (overview, erasures))
