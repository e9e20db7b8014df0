"""A person runs several workspaces from a browser, through a real scheduler behind a proxy with a prefix.

One Airflow serves all the tests. `ads` asks for approval, and `feed` has `approval: automatic` and a webhook;
the tests share those two, in this order. Each of the other workspaces belongs to one incident, which its test
prepares through the workflows. A DAG runs only where the test is about that DAG.
"""

import gzip
import io
import json
import re
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock
from uuid import uuid4

import httpx
import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from clickgate.cli.stack.airflow import USER
from clickgate.cli.stack.servers import is_free
from clickgate.config.schema import LABEL, TIME
from clickgate.health import history, training_runs
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY
from clickgate.monitoring import dashboard
from clickgate.registry import verdicts
from clickgate.runtime.children import child, free_port
from clickgate.storage import batches, partitions
from clickgate.workflows import approving, ingesting, promoting, status, training
from clickgate.workflows import batches as managing
from tests.dags.hosting import (
    PREFIX,
    TRAINING_STEPS,
    airflow_for,
    ended,
    hosted,
    patiently,
    question_of,
    webhook,
)
from tests.dags.person import A_PAGE, A_RUN, Person
from tests.dags.prepared import (
    MARKUP,
    challenger,
    chromium,
    judge,
    judged_world,
    live_through_a_month,
    new_champion,
    sign_in,
    variant,
)
from tests.health.world import HOUR, LAUNCH, WAIT, add_version, deploy, with_hour_and_constant
from tests.registry import ledgers
from tests.registry.ledgers import promote
from tests.serving.rig import serving
from tests.simulated import stored_rows

pytestmark = pytest.mark.integration
slow = pytest.mark.slow

RUNNING = {
    "ads": ("ingest_logs", "promote_model", "rollback_model", "manage_batch"),
    "feed": ("promote_model", "monitor_drift"),
    "drifting": ("monitor_drift",),
    "removal": ("manage_batch", "rollback_model"),
    "tuned": ("tune_model",),
    "trained": ("train_model", "promote_model"),
}
"""The DAGs that are not paused."""


@pytest.fixture(scope="module")
def site(make_workspace, tmp_path_factory):
    messages, folder = [], tmp_path_factory.mktemp("site")
    with hosted(webhook(messages)) as hook, chromium() as browser:
        settings = {
            "ads": {"airflow": {"port": free_port()}},
            "feed": {"promotion": {"approval": "automatic"}, "monitoring": {"webhook": hook}},
            "drifting": {"monitoring": {"retraining": {"windows": 2, "min_train_rows": 4_000}}},
            "price": {"monitoring": {"port": free_port()}},
            "month": {"monitoring": {"history": "60d"}},
            "live": {
                "clock": "wall",
                "schedules": {"monitor": "45s"},
                "monitoring": {"window": "20s"},
                "clicks": {"wait": "5s"},
            },
            **{name: {} for name in ("chance", "returned", "thin", "canary", "removal")},
        }
        original = judged_world(make_workspace)
        report = judge(original, "v1").report
        worlds = {name: variant(original, folder / name, **changes) for name, changes in settings.items()}
        tuned = make_workspace(name="tuned", model="fm-ftrl", entities={}, clock="simulated")
        small = {"training": {"hidden": [16], "epochs": 2}, "pruning": {"epochs": 1}}
        trained = make_workspace(name="trained", model="fwfm", entities={}, **small)
        workspaces = [*(world.workspace for world in worlds.values()), tuned, trained]
        paused = {"AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "True"}
        with airflow_for(*workspaces, settings=paused) as (airflow, api), serving(workspaces[0]) as service:
            for dag in (f"{name}_{dag}" for name, dags in RUNNING.items() for dag in dags):
                api.call("PATCH", f"dags/{dag}", {"is_paused": False})
            page = browser.new_page(viewport={"width": 1400, "height": 1100})
            page.set_default_timeout(A_PAGE)
            expect.set_options(timeout=A_PAGE)
            asked_for = f"{airflow.url}/clickgate/ads/{report}"
            page.goto(asked_for)
            login = page.url
            sign_in(page, USER, airflow.passwords[USER])
            signing_in = SimpleNamespace(asked_for=asked_for, login=login, arrived=page.url)
            person = Person(page, airflow.url, api)
            yield SimpleNamespace(
                **worlds,
                tuned=tuned,
                trained=trained,
                person=person,
                service=service,
                messages=messages,
                signing_in=signing_in,
            )


@pytest.fixture
def person(site):
    yield site.person
    site.person.page.goto("about:blank")  # Airflow's own pages would go on polling


@pytest.fixture(scope="module")
def month(site):
    return live_through_a_month(site.month)


@pytest.fixture(scope="module")
def lost_price(site):
    """Three windows: a good one, one with a mild shift in `price`, and one in which it is missing."""
    for price in (pl.col("price"), pl.col("price") * 1.25, pl.lit(None, site.price.history["price"].dtype)):
        site.price.hour(lambda rows, price=price: rows.with_columns(price=price))
    return site.price.monitor().windows


@pytest.fixture
def agree(site, cli):
    """The pages, `status`, `history` and the service all say that this is what `ads` serves."""

    def check(champion, canary=None, shadow=None, *, last):
        expected, root = {"champion": champion, "canary": canary, "shadow": shadow}, site.ads.workspace.root
        state = json.loads(cli("-C", root, "status", "--json").stdout)
        change = json.loads(cli("-C", root, "history", "--json").stdout)["history"][-1]
        assert (
            {role: state[role] for role in expected} == {role: change[role] for role in expected} == expected
        )
        assert change["text"] == last
        for name in ("monitoring", "versions", "overview"):
            page = site.person.ours(name)
            assert page.locator("#health").inner_text() == state["health"]["headline"]
            if name == "versions":
                for role, version in expected.items():
                    badged = page.locator("tr").filter(has=page.locator(".badge", has_text=role))
                    assert [row.get_attribute("id") for row in badged.all()] == [*filter(None, [version])]
        assert page.locator("#serving b").all_inner_texts()[:3] == [v or "none" for v in expected.values()]
        expect(page.locator("#timeline")).to_contain_text(last)
        patiently(lambda: served(site.service) == expected)

    return check


def served(service):
    loaded = service.server.follower.lineup
    return {role: getattr(getattr(loaded, role), "name", None) for role in ("champion", "canary", "shadow")}


def log_file(world, name, hours_before):
    rows = world.simulator.impressions(LAUNCH - hours_before * HOUR, HOUR, 500)
    path = world.workspace.root / "incoming" / name
    with_hour_and_constant(rows).drop(TRUE_PROBABILITY).write_ndjson(path)
    return path


def batch_of(world, path):
    return next(batch for batch in batches.recent(world.workspace.ledger) if batch.source == str(path))


def test_a_report_opened_while_signed_out_leads_through_the_login_page_back_to_it(site):
    assert f"{PREFIX}/auth/login" in site.signing_in.login
    assert site.signing_in.arrived == site.signing_in.asked_for
    assert httpx.get(site.signing_in.asked_for).status_code == 401, "a program still gets the status"


def test_each_workspace_s_overview_leads_the_navigation_and_follows_airflow_s_theme(person):
    page = person.page
    page.goto(person.url + "/")
    ours = page.locator("a[href*='/plugin/']")
    expect(ours.first).to_have_text("ads: Overview")
    page.get_by_role("link", name="feed: Overview").click()
    expect(person.inside.locator("nav b")).to_have_text("feed")
    expect(person.inside.locator("#nothing-waits")).to_have_text("Nothing.")
    expect(person.inside.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    icon = page.get_by_role("link", name="feed: Overview").locator("img").screenshot()
    assert np.ptp(imread(io.BytesIO(icon))[3:-3, 3:-3, :3].mean(axis=2)) > 0.5, "it shows while selected"
    page.get_by_role("button", name="User").click()
    page.get_by_text("Appearance").hover()
    page.get_by_text("Dark Mode").click()
    expect(person.inside.locator("body")).to_have_css("background-color", "rgb(16, 20, 27)")
    page.evaluate("localStorage.removeItem('theme')")


# Health and alerts


def test_a_champion_at_chance_is_not_healthy_although_its_latest_verdict_was_as_bad(site, person):
    world = site.chance
    new_champion(world)
    ledgers.judge(world.workspace, "v1", "fail")
    promoting.rollback(world.workspace)
    world.hour(lambda rows: rows.with_columns(pl.col(LABEL).shuffle(0)))
    world.monitor()

    expect(person.alerts("chance").filter(has_text="AUC")).to_contain_text("(v1,")
    expect(person.page.locator("header.fail #health")).to_contain_text("open alert")


def test_an_alert_follows_its_latest_reading(person, lost_price):
    assert [window.state for window in lost_price] == ["good", "alerting", "alerting"]
    alert = person.alerts("price").filter(has_text="price")
    expect(alert).to_contain_text(re.compile("missing.*100|100.*missing"))
    alert.get_by_role("link", name="Evidence").click()
    person.page.wait_for_url(f"**/windows/{lost_price[-1].end.timestamp():.0f}")
    expect(person.page.locator("tr", has_text="price")).to_contain_text("100.0%")


def test_after_a_return_the_alerts_and_figures_are_those_of_the_version_that_serves(site, person):
    world = site.returned

    def drifting_hour(version):
        world.serve(rows := world.impressions(1_500, drift=True), version)
        world.report(rows)
        world.monitor(at=world.time + WAIT)

    drifting_hour(new_champion(world))
    expect(person.alerts("returned").filter(has_text="device")).to_contain_text("(v2,")
    promoting.rollback(world.workspace)
    expect(person.alerts("returned")).to_have_count(0)
    expect(person.page.locator("#serving")).not_to_contain_text("Live AUC")

    drifting_hour("v1")

    expect(person.alerts("returned").filter(has_text="device")).to_contain_text("(v1,")
    raised = person.page.locator("#timeline li.fail", has_text="device has drifted")
    expect(raised).to_contain_text(["(v1,", "(v2,"])


def test_a_window_with_too_few_rows_or_labels_is_not_judged_and_ends_no_alert(site, person):
    world = site.thin
    world.hour(lambda rows: rows.with_columns(price=pl.col("price") * 100), rows=150)
    (thin,) = world.monitor().windows
    header = person.ours(f"windows/{thin.end.timestamp():.0f}", "thin").locator("header.inconclusive")
    expect(header).to_contain_text("served 150 rows")
    expect(header).not_to_contain_text("Nothing was out of line")

    world.hour()
    world.serve(world.impressions())
    world.monitor()
    for _ in range(2):
        world.serve(rows := world.impressions())
        world.report(rows.gather_every(150))
    world.monitor()

    expect(person.alerts("thin")).to_contain_text("The click stream has stopped")
    assert not re.search("Healthy|Live AUC|Over:", person.page.locator("main").inner_text())
    page = person.ours("monitoring", "thin")
    states = [row.get_attribute("data-state") for row in page.locator("tr[data-state]").all()]
    assert (states[2:], "good" in states[:2]) == (["alerting", "good", "not judged"], False)


def test_monitoring_at_a_terminal_leaves_the_retraining_to_airflow_and_a_training_shows(site, person, cli):
    world, api = site.drifting, person.api
    world.hour(drift=True), world.hour(drift=True)
    world.workspace.storage.set_clock(world.time + WAIT)
    assert json.loads(cli("-C", world.workspace.root, "monitor", "--json").stdout)["retrain"]
    page = person.ours("overview", "drifting")
    expect(page.locator("header")).to_contain_text("Retraining is due")
    expect(page.locator("#timeline")).not_to_contain_text("Asked for retraining")

    person.ours("monitoring", "drifting")
    person.press("Run monitoring now", reason="")

    assert person.ended("drifting_monitor_drift")["tasks"]["request_retraining"] == "success"
    (asset,) = api.call("GET", "assets", name_pattern="drifting_drift")["assets"]
    assert [dag["dag_id"] for dag in asset["scheduled_dags"]] == ["drifting_train_model"]
    assert api.call("GET", "assets/events", asset_id=asset["id"])["total_entries"] == 1
    with training_runs.running(world.workspace.storage):
        page = person.ours("overview", "drifting")
    expect(page.locator("#training")).to_contain_text("A training has been running")
    expect(page.locator("#timeline")).to_contain_text("Asked for retraining")


def test_a_canary_that_monitoring_withdrew_keeps_its_experiment_and_its_evidence(site, person):
    world = site.canary
    deploy(world.workspace, canary=add_version(world.workspace, world.history, noise=1.0), canary_share=0.5)
    with world.service() as send:
        send(world.impressions(8_000), requests=40)
    world.monitor()

    page = person.ours("overview", "canary")
    expect(page.locator("#experiment")).to_contain_text("It was ended by monitoring")
    page.locator("#timeline li", has_text="The canary v2 ended").get_by_role("link", name="Evidence").click()
    expect(page.locator("header.fail")).to_contain_text("The canary was withdrawn: its AUC is")


def test_monitoring_runs_on_its_schedule_by_the_wall_clock(site, person):
    world, api, now = site.live, person.api, datetime.now(UTC)
    rows = world._stored(world.simulator.impressions(LAUNCH, HOUR, 3_000)).with_columns(
        pl.lit(now).alias(TIME)
    )
    world.serve(rows)
    world.report(rows, after=0 * HOUR)

    def closed_through():
        return max((window.end for window in history.recent(world.workspace.ledger)), default=now)

    api.call("PATCH", "dags/live_monitor_drift", {"is_paused": False})
    try:
        patiently(lambda: closed_through() > now and len(api.runs("live_monitor_drift")) > 1)
    finally:
        api.call("PATCH", "dags/live_monitor_drift", {"is_paused": True})

    runs = api.runs("live_monitor_drift")
    assert ({run["run_type"] for run in runs}, runs[0]["state"]) == ({"scheduled"}, "success")
    expect(person.ours("monitoring", "live").locator("tr[data-state=good]")).to_contain_text("3,000")


# Charts


def drawn(page, title):
    """The chart, and what Plotly has drawn in it."""
    chart = page.get_by_role("group", name=title, exact=True)
    expect(chart.locator(".legend")).to_be_visible()
    return chart, chart.evaluate("chart => ({traces: chart.data, marks: chart.layout.annotations})")


def test_charts_have_time_to_scale_gaps_limits_promotions_values_and_periods(person, month):
    page = person.ours("monitoring", "month")
    chart, found = drawn(page, "AUC")
    first, second = (chart.locator(".trace").filter(has=page.locator(".point")).nth(n) for n in (0, 1))
    places = first.locator(".point").evaluate_all("points => points.map(p => p.getBoundingClientRect().x)")
    steps = np.diff(places) / np.median(np.diff(places))
    assert steps[steps > 2] == pytest.approx([21, 41], rel=0.05), "an outage, and the hours of v2"
    assert (first.locator(".js-line").count(), second.locator(".js-line").count()) == (3, 1)
    limits = {y for trace in found["traces"] if trace.get("meta") == "limit" for y in trace["y"] if y}
    assert [*limits] == [pytest.approx(month[-1].champion.limits["auc"], abs=1e-5)]
    assert [mark["hovertext"].split(" in place")[0] for mark in found["marks"]] == [
        f"{version} became the champion" for version in ("v2", "v1")
    ]
    assert chart.locator(".xtick").count() > 2
    expect(chart.locator(".xtitle, .ytitle")).to_have_text(["end of the window, UTC", "AUC"])
    expect(drawn(page, "Feature drift")[0].locator(".legend")).to_contain_text(MARKUP)

    page.get_by_role("link", name="All", exact=True).click()
    expect(page.locator("tr[data-state]")).to_have_count(720)
    page.get_by_role("link", name="Day", exact=True).click()
    expect(page.locator("tr[data-state]")).to_have_count(24)
    chart, _ = drawn(page, "AUC")
    chart.locator(".point").last.hover(force=True)
    expect(chart.locator(".hoverlayer")).to_contain_text(f"{month[-1].end:%F %R} UTC")
    expect(chart.locator(".hoverlayer")).to_contain_text(f"v1: {month[-1].champion.quality.auc:.3f} (limit")
    chart.locator(".point").last.click(force=True)
    page.wait_for_url(f"**/windows/{month[-1].end.timestamp():.0f}")


def test_evidently_charts_each_column_and_downloads_inside_airflow_s_frame(site, person, lost_price):
    workspace, page, last = site.price.workspace, person.page, lost_price[-1]
    port, evidently = workspace.config.monitoring.port, person.inside.frame_locator("iframe")
    with child(dashboard.ui_command(workspace.storage, port)):
        patiently(lambda: not is_free(port))
        page.goto(f"{person.url}/plugin/price_monitoring")
        person.inside.get_by_role("link", name=f"{lost_price[1].end:%F %R} UTC").click()
        person.inside.locator("iframe").scroll_into_view_if_needed()
        for column in lost_price[1].champion.columns:
            expect(evidently.get_by_text(f"'{column.name}'").first).to_be_attached()

        person.inside.get_by_role("link", name="Monitoring").click()
        person.inside.get_by_role("link", name="Evidently's dashboard").click()
        evidently.get_by_text("Reports", exact=True).click()
        expect(evidently.get_by_text(f"{last.end:%F %R}").first).to_be_visible()
        evidently.get_by_text("Download", exact=True).first.click()
        with page.expect_download() as download:
            evidently.get_by_text("Download HTML").click()
        assert "Findings" in download.value.path().read_text()


@slow
@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("width", [1400, 390])
def test_no_page_overflows_or_has_a_script_fail(site, person, month, lost_price, theme, width, tmp_path):
    """It leaves a screenshot of each page in its folder."""
    looks = {"viewport": {"width": width, "height": 900}, "color_scheme": theme}
    with person.page.context.browser.new_context(
        storage_state=person.page.context.storage_state(), **looks
    ) as it:
        page, errors = it.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        for name, path in (
            *(("price", path) for path in ("overview", "monitoring", "checks", "erasures")),
            ("price", f"windows/{lost_price[-1].end.timestamp():.0f}"),
            ("price", f"batches/{batches.recent(site.price.workspace.ledger)[0].id}"),
            *(("month", path) for path in ("overview", "monitoring?period=all", "versions")),
            ("month", verdicts.latest(site.month.workspace.ledger, "v2").report),
        ):
            page.goto(f"{person.url}/clickgate/{name}/{path}", timeout=A_PAGE)
            expect(page.locator(".chart:not(:has(.legend))")).to_have_count(0)
            expect(page.get_by_text("Asking Airflow")).to_have_count(0)
            page.screenshot(path=tmp_path / f"{name}-{re.split('[/?]', path)[0]}.png", full_page=True)
            assert (page.evaluate("document.documentElement.scrollWidth"), errors) == (width, []), path


# Approvals


@slow
def test_a_rejection_is_recorded_and_the_old_run_keeps_its_own_report(site, person, agree):
    name = challenger(site.ads)
    first = verdicts.latest(site.ads.workspace.ledger, name)
    form = person.ours("overview").locator("#waiting")
    person.press(f"Promote {name}", form).get_by_role("button").click()
    expect(form.locator("output")).to_contain_text("Running")
    person.question(f"Serve {name} as champion?")

    run = person.answer("Reject", "ads_promote_model", "not <b>this</b> week")

    assert (run["state"], run["tasks"]["promote"]) == ("success", "skipped")
    agree("v1", last=f"{name} was rejected")
    expect(person.page.locator("#nothing-waits")).to_have_text("Nothing.")
    row = person.ours("versions").locator(f"#{name}")
    expect(row).to_contain_text("Rejected by admin: not <b>this</b> week")
    expect(row.locator(".badge.pass")).to_have_count(0)
    person.api.trigger("ads_promote_model")
    assert person.ended("ads_promote_model")["tasks"]["package"] == "skipped"

    new_champion(site.ads)
    assert judge(site.ads, name).report != first.report
    person.follow_button(run, "package", "Gate report")
    assert person.page.url.endswith(first.report)
    expect(person.page.get_by_text("There is a later verdict")).to_be_visible()


def waiting_in(site, run):
    return question_of(site.person.api, run, site.ads.workspace)


def ask(site, version, **form):
    """A run of `promote_model` that waits for its answer. Its Bento is tried only on approval."""
    run, asked = {"dag_run_id": uuid4().hex, "logical_date": None}, datetime.now(UTC).replace(microsecond=0)
    with mock.patch.object(promoting, "prove"):
        approving.propose(site.ads.workspace, f"{asked.timestamp()} {run['dag_run_id']}", version, **form)
    run |= {"run_after": asked.isoformat(), "conf": form}
    return site.person.api.call("POST", "dags/ads_promote_model/dagRuns", run)


def test_a_rejection_has_no_borrowed_reason_and_closes_the_version_s_other_questions(site, person):
    api, page, name = person.api, person.page, challenger(site.ads)
    runs = [ask(site, name, reason="the requester's") for _ in range(2)]
    for run in runs:
        waiting_in(site, run)
    page.route("**/hitlDetails?*", lambda route: route.continue_(url=f"{route.request.url}&limit=1"))
    expect(person.ours("overview").get_by_role("link", name=f"Serve {name}")).to_have_count(2)
    page.unroute_all(behavior="wait")

    page.goto(
        f"{person.url}/dags/ads_promote_model/runs/{runs[0]['dag_run_id']}/tasks/approve/required_actions"
    )
    person.answer("Reject", "ads_promote_model")

    assert [ended(api, run)["tasks"]["approve"] for run in runs] == ["success", "skipped"]
    last = status.history(site.ads.workspace)[-1]
    assert (last.text, last.reason, api.awaiting_approval()) == (f"{name} was rejected", "", [])
    expect(person.ours("overview").locator("#nothing-waits")).to_have_text("Nothing.")


@slow
def test_an_approval_that_the_rules_refuse_changes_nothing_and_is_not_in_the_timeline(site, person):
    api, name = person.api, challenger(site.ads)
    question = waiting_in(site, run := ask(site, name))
    api.call("PATCH", "dags/ads_promote_model", {"is_paused": True})  # so that the changes below come first
    api.approve(question, "it looks fine")
    promote(site.ads.workspace, name, role="shadow")
    promoting.withdraw(site.ads.workspace, name)
    before = status.history(site.ads.workspace)
    api.call("PATCH", "dags/ads_promote_model", {"is_paused": False})

    assert f"is closed: {name} became the shadow" in ended(api, run)["errors"]
    assert status.history(site.ads.workspace) == before
    expect(person.ours("overview").locator("#waiting")).to_contain_text("Nothing was changed")
    assert f"Approved: Serve {name}" not in person.page.locator("#timeline").inner_text()


@slow
def test_rejecting_a_running_canary_says_so_and_ends_it(site, person, agree):
    champion, name = status.status(site.ads.workspace).champion, challenger(site.ads)
    promote(site.ads.workspace, name, role="canary", canary_share=0.1)
    waiting_in(site, ask(site, name))
    person.question(f"Serve {name} as champion?")
    expect(person.page.get_by_text(f"Rejecting {name} also ends it as the canary")).to_be_visible()

    person.answer("Reject", "ads_promote_model")

    agree(champion, last=status.history(site.ads.workspace)[-1].text)
    expect(person.page.locator("#timeline li").first).to_contain_text(
        re.compile("rejected.*canary|canary.*rejected")
    )


def test_a_question_outlasts_a_cleared_run_and_promotes_the_version_that_it_names(site, person, agree):
    api, earlier, name = person.api, status.status(site.ads.workspace).champion, challenger(site.ads)
    asked = waiting_in(site, run := ask(site, None))
    challenger(site.ads)

    api.call("POST", f"dags/ads_promote_model/dagRuns/{run['dag_run_id']}/clear", {"dry_run": False})
    assert waiting_in(site, run)["try_number"] > asked["try_number"]
    person.question(f"Serve {name} as champion?")

    assert person.answer("Approve", "ads_promote_model")["state"] == "success"
    logs = site.ads.workspace.storage.state("airflow").glob(
        f"logs/*/run_id={run['dag_run_id']}/*/*.trigger.*"
    )
    of_triggers = "".join(path.read_text() for path in logs)
    # No trigger need have fired: on an answer Airflow resumes the task itself, and cancels its trigger.
    assert ") starting" in of_triggers and "Dependent tasks will be failed" not in of_triggers
    agree(name, last=f"{name} became the champion in place of {earlier}")


@slow
def test_mistakes_in_the_promotion_form_are_named_by_their_fields(site, person):
    name = challenger(site.ads, noise=0.5)
    for form, message in (
        ({"role": "canary", "canary_share": 5}, '"Canary\'s share" lies between 0 and 1'),
        ({}, 'switch on "Override the verdict" and fill in "Reason"'),
    ):
        person.api.trigger("ads_promote_model", version=name, **form)
        assert person.ended("ads_promote_model")["state"] == "failed"
        expect(person.ours("overview").locator("#waiting")).to_contain_text(message)


@slow
def test_a_canary_s_approval_names_its_share_and_override_and_a_button_ends_it(site, person, agree):
    champion, name = status.status(site.ads.workspace).champion, challenger(site.ads, noise=0.5)
    form = person.press(f"Promote {name}", person.ours("versions").locator(f"#{name}"))
    form.get_by_label("Serve as").select_option("canary")
    form.get_by_label("Canary's share").fill("0.4")
    form.get_by_label("Override the verdict").check()
    form.get_by_label("Reason").fill("a small trial")
    form.get_by_role("button").click()
    expect(form.locator("output")).to_contain_text("Running")
    person.question(f"Serve {name} as canary on 0.4% of traffic, overriding its verdict of fail?")
    expect(person.page.get_by_text("The reason given: a small trial")).to_be_visible()

    assert person.answer("Approve", "ads_promote_model")["state"] == "success"

    agree(champion, canary=name, last=f"{name} became the canary, on 0.4% of traffic, by an override")
    expect(person.page.locator("#serving")).to_contain_text("on 0.4% of traffic")
    expect(person.page.locator("#timeline")).to_contain_text(f"Approved: Serve {name} as canary")
    person.press(f"End the canary {name}", reason="seen enough")
    agree(champion, last=f"The canary {name} ended")


@slow
def test_the_rollback_form_shows_what_is_served_and_ends_only_the_shadow(site, person, agree):
    new_champion(site.ads)
    champion, shadow = new_champion(site.ads), challenger(site.ads)
    promote(site.ads.workspace, shadow, role="shadow")
    person.submit(person.form("ads_rollback_model"), "ads_rollback_model")
    person.question("What is to be undone?")
    expect(person.page.get_by_text(f"Champion: {champion}; shadow: {shadow}")).to_be_visible()

    # Airflow shows more than four choices as a list.
    person.page.get_by_role("combobox", name="Options").fill("End the shadow")
    person.page.get_by_role("option", name=f"End the shadow {shadow}").click()
    assert person.answer("Respond", "ads_rollback_model")["state"] == "success"

    agree(champion, last=f"The shadow {shadow} ended")


@slow
def test_a_person_returns_to_a_chosen_version_and_lifts_the_pause(site, person, agree):
    new_champion(site.ads)
    champion = new_champion(site.ads)
    person.press("to v1", person.ours("versions").locator("#v1"), reason="an incident")
    agree("v1", last=f"v1 became the champion in place of {champion}; automatic promotion was paused")
    expect(person.page.locator("#waiting")).to_contain_text("Automatic promotion is paused")
    assert site.service.post("/predict", json={"rows": [{}]}).json()["version"] == "v1"

    person.press("Lift the pause", reason="")
    agree("v1", last="Automatic promotion was resumed")
    assert {change.actor for change in status.history(site.ads.workspace)[-2:]} == {USER}


def test_a_program_s_rollback_that_does_not_say_what_to_undo_asks(site, person, agree):
    before, champion = status.status(site.ads.workspace).champion, new_champion(site.ads)
    question = waiting_in(site, run := person.api.trigger("ads_rollback_model", reason="from a script"))
    assert status.status(site.ads.workspace).champion == champion

    path = f"dags/ads_rollback_model/dagRuns/{run['dag_run_id']}/taskInstances/{question['task_id']}/-1"
    person.api.call(
        "PATCH", f"{path}/hitlDetails", {"chosen_options": [f"Return from {champion} to {before}"]}
    )

    assert ended(person.api, run)["state"] == "success"
    agree(before, last=f"{before} became the champion in place of {champion}; automatic promotion was paused")
    promoting.unfreeze(site.ads.workspace)


# Batches


def test_a_removed_batch_marks_versions_everywhere_and_a_return_to_one_needs_an_override(
    site, person, without_checks
):
    world = site.removal
    (batch,) = ingesting.ingest(world.workspace, log_file(world, "bots.jsonl", 1.5)).batches
    earlier, _, candidate = new_champion(world), new_champion(world), challenger(world)
    person.ours(f"batches/{batch.id}", "removal")
    person.press("Remove", reason="bots")

    marked = f"was judged on batch {batch.id}, which admin removed"
    page = person.ours("versions", "removal")
    for name in (earlier, candidate):
        expect(page.locator(f"#{name}")).to_contain_text(f"{name} {marked}")
        expect(page.locator(f"#{name} .badge.pass")).to_have_count(0)
    page.get_by_role("link", name=candidate, exact=True).click()
    expect(page.locator("header.fail")).to_contain_text(f"{candidate} {marked}")
    expect(person.ours("overview", "removal").locator("header.inconclusive")).to_contain_text(marked)
    form = person.press(f"to {earlier}, marked by a removed batch")
    form.get_by_role("button").click()
    expect(form.locator("[name=override]:invalid")).to_be_focused()
    form.get_by_label("Override the verdict").check()
    form.get_by_role("button").click()
    expect(page.locator(".notice, output.fail")).to_contain_text("Done", timeout=A_RUN)
    assert status.status(world.workspace).champion == earlier


@slow
def test_training_again_gives_a_clean_champion_and_a_tuning_is_in_the_timeline(site, person, without_checks):
    workspace, delivered = site.tuned, []
    for day in range(3):
        rows = site.ads.simulator.impressions(START + 24 * day * HOUR, 24 * HOUR, 6_000)
        rows.drop(TRUE_PROBABILITY).write_parquet(path := workspace.root / f"day{day}.parquet")
        workspace.storage.set_clock(START + 24 * (day + 1) * HOUR + WAIT)
        delivered += ingesting.ingest(workspace, path).batches
    promote(workspace, training.train(workspace).version)
    managing.remove(workspace, delivered[-1].id, reason="bots")
    expect(person.ours("overview", "tuned").locator("#health")).to_have_text("Rests on a removed batch")

    promote(workspace, training.train(workspace).version)

    expect(person.ours("overview", "tuned").locator("header")).not_to_contain_text("removed")
    expect(person.ours("versions", "tuned").locator("#v2 .badge")).to_have_text(["champion", "pass"])
    assert (
        ended(person.api, person.api.trigger("tuned_tune_model", trials=3, apply=True))["state"] == "success"
    )
    expect(person.ours("overview", "tuned").locator("#timeline")).to_contain_text("Tuned fm-ftrl in 3 trials")


@slow
def test_a_file_that_is_cut_off_shows_in_data_checks_and_an_empty_replay_gives_its_counts(
    site, person, without_checks
):
    workspace, path = site.ads.workspace, log_file(site.ads, "growing.jsonl", 11)
    whole = path.read_bytes()
    path.write_bytes(whole[:-40])
    ingesting.ingest(workspace, path)
    header = person.ours("checks").locator("header:not(.pass)")
    expect(header).to_contain_text(re.compile(r"growing\.jsonl .*middle of line"))

    path.write_bytes(whole + b"not a row\n")
    ingesting.ingest(workspace, path)
    expect(person.ours("checks").locator("header.pass")).not_to_contain_text("growing")
    person.ours(f"batches/{batch_of(site.ads, path).id}")
    person.press("Replay", reason="")
    expect(person.page.locator(".notice")).to_contain_text("Stored 0 rows")


@slow
def test_a_good_file_beside_a_truncated_one_is_announced_and_each_can_be_dealt_with(site, person):
    good, cut = log_file(site.ads, "good.jsonl", 5), site.ads.workspace.root / "incoming" / "cut.jsonl.gz"
    cut.write_bytes(gzip.compress(log_file(site.ads, "whole.jsonl", 6).read_bytes())[:3_000])
    form = person.form("ads_ingest_logs")
    form.locator("[name=element_files]").fill(f"{good}\n\n{cut} \n")
    person.submit(form, "ads_ingest_logs")

    run = person.ended("ads_ingest_logs")

    assert (run["state"], run["tasks"]["announce_partitions"]) == ("failed", "success")
    assert [batch_of(site.ads, file).status for file in (good, cut)] == ["stored", "quarantined"]
    waiting = person.ours("overview").locator("#waiting")
    expect(waiting).to_contain_text(
        re.compile(
            r"cut\.jsonl\.gz was quarantined\. Stored 500 rows.*cut\.jsonl\.gz: It cannot be read", re.S
        )
    )
    person.follow_button(run, "ingest", "Data checks")
    expect(person.page.locator("header.fail #health")).to_have_text("1 quarantined batch waits")

    person.page.locator("header").get_by_role("link", name="cut.jsonl.gz").click()
    person.press("Dismiss", reason="sent again by the source")
    expect(person.ours("checks").locator("header.pass #health")).to_have_text("No batch waits")

    person.api.trigger("ads_ingest_logs", files=[str(good), ""])
    assert person.ended("ads_ingest_logs")["state"] == "success"
    expect(person.ours("checks").locator("#redeliveries")).to_contain_text("good.jsonl")

    person.ours(f"batches/{batch_of(site.ads, good).id}")
    person.press("Remove", reason="test traffic")
    expect(person.page.locator(".notice")).to_contain_text("500 rows")
    assert batch_of(site.ads, good).status == "removed"
    # The clock has stood still, so all the earlier tests' entries are as new as this one.
    expect(person.ours("overview?events=1000").locator("#timeline")).to_contain_text("By admin: test traffic")


@slow
def test_a_quarantined_batch_is_replayed_once_the_settings_are_mended(site, person):
    path, config = log_file(site.ads, "renamed.jsonl", 7), site.ads.workspace.root / "clickgate.yaml"
    settings = config.read_text()
    config.write_text(settings.replace("- scroll_depth", "- scroll_depth\n  - not_in_any_log", 1))
    person.api.trigger("ads_ingest_logs", files=[str(path)])
    person.ended("ads_ingest_logs")
    config.write_text(settings)
    assert batch_of(site.ads, path).status == "quarantined"

    person.ours(f"batches/{batch_of(site.ads, path).id}")
    person.press("Replay", reason="")

    assert (batch_of(site.ads, path).status, batch_of(site.ads, path).rows) == ("stored", 500)
    assert person.ended("ads_manage_batch")["tasks"]["announce_partitions"] == "success"


# Automatic approval


@slow
def test_automatic_approval_promotes_and_the_monitoring_that_follows_calls_the_webhook(site, person):
    feed, before = site.feed, status.history(site.ads.workspace)
    name = challenger(feed)
    feed.hour(rows=1_500, drift=True)
    feed.workspace.storage.set_clock(feed.time + WAIT)
    (asset,) = person.api.call("GET", "assets", name_pattern="feed_challenger")["assets"]

    person.api.call("POST", "assets/events", {"asset_id": asset["id"], "extra": {"version": name}})

    assert person.ended("feed_promote_model")["tasks"] == {"package": "success", "promote": "success"}
    assert person.ended("feed_monitor_drift")["state"] == "success"
    last = status.history(feed.workspace)[-1]
    assert (last.champion, last.actor, status.history(site.ads.workspace)) == (name, "airflow", before)
    (message,) = site.messages
    assert message.startswith("clickgate feed:") and "device has drifted" in message
    page = person.ours("overview", "feed")
    expect(page.locator("#health")).to_have_text("Not measured yet")
    page.locator("#timeline li", has_text="device has drifted").get_by_role("link", name="Evidence").click()
    expect(page.locator("tr", has_text="device")).to_contain_text("drifted")


@slow
def test_monitoring_a_file_links_to_its_report_which_has_a_way_back(site, person):
    person.api.trigger("feed_monitor_drift", file=str(log_file(site.feed, "today.jsonl", 9)))
    person.follow_button(person.ended("feed_monitor_drift"), "monitor", "Drift report")
    expect(person.inside.get_by_text("Findings: today.jsonl")).to_be_visible()
    person.page.get_by_role("link", name="Overview").click()
    expect(person.page.locator("#serving")).to_be_visible()


# Training


@slow
def test_a_person_trains_reads_the_report_approves_and_the_served_version_changes(site, person):
    workspace, api = site.trained, person.api
    partitions.append(
        workspace.storage, partitions.LOG, stored_rows(workspace.config.log_schema, 12_000, days=1)
    )
    form = person.form("trained_train_model")
    form.locator("[name=element_since]").fill(START.isoformat())
    form.get_by_role("combobox", name="Model").fill("deepfwfm")
    person.page.get_by_role("option", name="deepfwfm", exact=True).click()

    run = ended(api, person.submit(form, "trained_train_model"), 1_800)

    assert run["state"] == "success"
    assert api.result(run, "build_dataset") == {"train_rows": 8_400, "validation_rows": 1_200}
    assert api.result(run, "train")["dense_auc"] > 0.6
    assert "alive_neurons" in api.result(run, "prune")
    assert api.result(run, "compile_model")["weight_bytes"] > 0
    judged = verdicts.latest(workspace.ledger, "v1")
    assert (api.result(run, "gate")["verdict"], workspace.files.find("runs")) == (judged.outcome, [])
    logs = site.ads.workspace.storage.state("airflow") / "logs" / "dag_id=trained_train_model"
    logged = "".join(path.read_text() for path in logs.rglob("*.log"))
    assert {line: logged.count(line) for line in TRAINING_STEPS} == dict.fromkeys(TRAINING_STEPS, 1)
    person.follow_button(run, "gate", "Gate report")
    assert person.page.url.endswith(f"/clickgate/trained/{judged.report}")
    expect(person.page.get_by_role("heading", name="v1 · deepfwfm")).to_be_visible()

    with serving(workspace) as service:
        person.question("Serve v1 as champion?", "trained")
        expect(person.page.get_by_role("cell", name="challenger")).to_be_visible()
        assert not service.post("/predict", json={"rows": [{}]}).is_success
        assert person.answer("Approve", "trained_promote_model")["state"] == "success"
        patiently(lambda: service.post("/predict", json={"rows": [{}]}).json().get("version") == "v1")
    assert [(change.action, change.actor) for change in status.history(workspace)] == [("promote", USER)]
