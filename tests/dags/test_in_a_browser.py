"""A person runs two workspaces from a browser: through a real scheduler, behind a proxy with a path prefix.

`ads` asks for approval. `feed` has `approval: automatic`, and a webhook. The tests share them, in this order.
"""

import gzip
import json
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from clickgate.cli.stack.airflow import USER
from clickgate.ingest.sources.simulator import TRUE_PROBABILITY
from clickgate.registry import verdicts
from clickgate.runtime.children import free_port
from clickgate.storage import batches
from clickgate.workflows import promoting, status
from tests.dags.hosting import PREFIX, airflow_for, ended, hosted, patiently, webhook
from tests.dags.prepared import challenger, chromium, judge, judged_world, new_champion, sign_in
from tests.health.world import HOUR, LAUNCH, WAIT, with_hour_and_constant
from tests.registry.ledgers import promote
from tests.serving.rig import serving

pytestmark = pytest.mark.slow

A_RUN, A_PAGE = 420_000, 90_000


class Person:
    """What someone does in Airflow's own pages."""

    def __init__(self, page, url, api):
        self.page, self.url, self.api = page, url, api
        self.inside = page.frame_locator("iframe")

    def ours(self, page, workspace="ads"):
        self.page.goto(f"{self.url}/clickgate/{workspace}/{page}")
        return self.page

    def form(self, dag):
        self.page.goto(f"{self.url}/dags/{dag}")
        self.page.get_by_role("button", name="Trigger").first.click()
        return self.page.get_by_role("dialog")

    def submit(self, form, dag):
        self.page.keyboard.press("Tab")
        self.page.wait_for_timeout(1_500)  # the form copies its fields into the run's JSON a moment later
        form.get_by_role("button", name="Trigger").click()
        self.page.wait_for_url("**/runs/**")
        self.page.goto("about:blank")  # the run's page would keep polling
        return self.api.runs(dag)[-1]

    def press(self, title, within=None, *, reason=None):
        """One of our pages' buttons. Returns its form, still unsent if `reason` is None."""
        action = (within or self.page).locator("details.action").filter(has_text=title).first
        action.locator("summary").click()
        if reason is not None:
            if reason:
                action.get_by_label("Reason").fill(reason)
            action.get_by_role("button").click()
            expect(self.page.locator(".notice, output.fail")).to_be_visible(timeout=A_RUN)
            assert self.page.locator("output.fail").all_inner_texts() == []
        return action

    def question(self, subject):
        """Follow it from Overview, inside Airflow."""
        patiently(lambda: [t for t in self.api.awaiting_approval() if t["state"] == "awaiting_input"])
        self.page.goto(f"{self.url}/plugin/ads_overview")
        self.inside.get_by_role("link", name=subject).click()
        self.page.wait_for_url("**/required_actions")
        expect(self.page.get_by_text(subject).first).to_be_visible()

    def answer(self, button, dag, reason=None):
        if reason:
            self.page.locator("[name=element_reason]").fill(reason)
            self.page.wait_for_timeout(1_000)
        with self.page.expect_response(lambda reply: reply.request.method == "PATCH"):
            self.page.get_by_role("button", name=button, exact=True).click()
        self.page.goto("about:blank")
        return self.ended(dag)

    def ended(self, dag):
        """The DAG's newest run, once it has ended, with its tasks' states."""
        run = patiently(lambda: [r for r in self.api.runs(dag)[-1:] if r["state"] in ("success", "failed")])[
            0
        ]
        found = self.api.call("GET", f"dags/{dag}/dagRuns/{run['dag_run_id']}/taskInstances")
        return run | {"tasks": {task["task_id"]: task["state"] for task in found["task_instances"]}}

    def follow_button(self, run, task, name):
        self.page.goto(f"{self.url}/dags/{run['dag_id']}/runs/{run['dag_run_id']}/tasks/{task}/details")
        self.page.goto(self.page.get_by_role("link", name=name, exact=True).get_attribute("href"))


@pytest.fixture(scope="module")
def site(make_workspace):
    messages = []
    with hosted(webhook(messages)) as hook, chromium() as browser:
        ads = judged_world(make_workspace, name="ads", airflow={"port": free_port()})
        automatic = {"promotion": {"approval": "automatic"}, "monitoring": {"webhook": hook}}
        feed = judged_world(make_workspace, name="feed", **automatic)
        with airflow_for(ads.workspace, feed.workspace) as (airflow, api), serving(ads.workspace) as service:
            api.call("PATCH", "dags/ads_monitor_drift", {"is_paused": True})
            page = browser.new_page(viewport={"width": 1400, "height": 1100})
            page.set_default_timeout(A_PAGE)
            expect.set_options(timeout=A_PAGE)
            asked_for = f"{airflow.url}/clickgate/ads/{judge(ads, 'v1').report}"
            page.goto(asked_for)
            login = page.url
            sign_in(page, USER, airflow.passwords[USER])
            signing_in = SimpleNamespace(asked_for=asked_for, login=login, arrived=page.url)
            person = Person(page, airflow.url, api)
            yield SimpleNamespace(
                ads=ads, feed=feed, person=person, service=service, messages=messages, signing_in=signing_in
            )


@pytest.fixture
def person(site):
    return site.person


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
    page.get_by_role("button", name="User").click()
    page.get_by_text("Appearance").hover()
    page.get_by_text("Dark Mode").click()
    expect(person.inside.locator("body")).to_have_css("background-color", "rgb(16, 20, 27)")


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


def waiting_in(api, run):
    """The run's question, once it waits for an answer."""
    asked = lambda: [t for t in api.awaiting_approval() if t["dag_run_id"] == run["dag_run_id"]]  # noqa: E731
    return patiently(asked)[0]


def let_five_minutes_pass(site):
    with closing(
        sqlite3.connect(site.ads.workspace.storage.state("airflow") / "airflow.db", timeout=60)
    ) as database:
        database.execute(
            "UPDATE task_instance SET trigger_timeout = '2000-01-01 00:00:00' WHERE state = 'awaiting_input'"
        )
        database.commit()


def test_a_rejection_has_no_borrowed_reason_and_closes_the_version_s_other_questions(site, person):
    api, name = person.api, challenger(site.ads)
    runs = [api.trigger("ads_promote_model", version=name, reason="the requester's") for _ in range(3)]
    _, second, _ = (waiting_in(api, run) for run in runs)
    expect(person.ours("overview").get_by_role("link", name=f"Serve {name}")).to_have_count(3)

    person.page.goto(
        f"{person.url}/dags/ads_promote_model/runs/{runs[0]['dag_run_id']}/tasks/approve/required_actions"
    )
    with person.page.expect_response(lambda reply: reply.request.method == "PATCH"):
        person.page.get_by_role("button", name="Reject", exact=True).click()
    person.page.goto("about:blank")
    ended(api, runs[0])

    before = status.history(site.ads.workspace)
    assert (before[-1].text, before[-1].reason) == (f"{name} was rejected", "")
    expect(person.ours("overview").locator("#nothing-waits")).to_have_text("Nothing.")
    api.approve(second, "it looks fine")
    assert f"is closed: {name} was rejected" in ended(api, runs[1])["errors"]
    let_five_minutes_pass(site)
    assert ended(api, runs[2])["tasks"]["approve"] == "skipped"
    assert (status.history(site.ads.workspace), api.awaiting_approval()) == (before, [])
    assert f"Approved: Serve {name}" not in person.ours("overview").locator("#timeline").inner_text()


def test_a_question_outlasts_a_wait_and_a_cleared_run_and_promotes_the_version_that_it_names(
    site, person, agree
):
    api, earlier, name = person.api, status.status(site.ads.workspace).champion, challenger(site.ads)
    run = api.trigger("ads_promote_model")
    asked = waiting_in(api, run)
    let_five_minutes_pass(site)
    patiently(lambda: waiting_in(api, run)["scheduled_when"] != asked["scheduled_when"])
    challenger(site.ads)

    api.call("POST", f"dags/ads_promote_model/dagRuns/{run['dag_run_id']}/clear", {"dry_run": False})
    person.question(f"Serve {name} as champion?")

    assert person.answer("Approve", "ads_promote_model")["state"] == "success"
    agree(name, last=f"{name} became the champion in place of {earlier}")


def test_mistakes_in_the_promotion_form_are_named_by_their_fields(site, person):
    name = challenger(site.ads, noise=0.5)
    for form, message in (
        ({"role": "canary", "canary_share": 5}, '"Canary\'s share" lies between 0 and 1'),
        ({}, 'switch on "Override the verdict" and fill in "Reason"'),
    ):
        person.api.trigger("ads_promote_model", version=name, **form)
        assert person.ended("ads_promote_model")["state"] == "failed"
        expect(person.ours("overview").locator("#waiting")).to_contain_text(message)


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


def test_a_program_s_rollback_with_only_a_reason_restores_the_previous_champion(site, person, agree):
    before, champion = status.status(site.ads.workspace).champion, new_champion(site.ads)
    person.api.trigger("ads_rollback_model", reason="from a script")
    assert person.ended("ads_rollback_model")["state"] == "success"
    agree(before, last=f"{before} became the champion in place of {champion}; automatic promotion was paused")
    promoting.set_frozen(site.ads.workspace, False)


def test_a_good_file_beside_a_truncated_one_is_announced_and_each_can_be_dealt_with(site, person):
    good, cut = log_file(site.ads, "good.jsonl", 5), site.ads.workspace.root / "incoming" / "cut.jsonl.gz"
    cut.write_bytes(gzip.compress(log_file(site.ads, "whole.jsonl", 6).read_bytes())[:3_000])
    form = person.form("ads_ingest_logs")
    form.locator("[name=element_files]").fill(f"{good}\n\n{cut} \n")
    person.submit(form, "ads_ingest_logs")

    run = person.ended("ads_ingest_logs")

    assert (run["state"], run["tasks"]["announce_partitions"]) == ("failed", "success")
    assert {batch.source for batch in batches.recent(site.ads.workspace.ledger)} == {str(good), str(cut)}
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
    expect(person.ours("overview").locator("#timeline")).to_contain_text("By admin: test traffic")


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


def test_monitoring_a_file_links_to_its_report_which_has_a_way_back(site, person):
    person.api.trigger("feed_monitor_drift", file=str(log_file(site.feed, "today.jsonl", 9)))
    person.follow_button(person.ended("feed_monitor_drift"), "monitor", "Drift report")
    expect(person.inside.get_by_text("Findings: today.jsonl")).to_be_visible()
    person.page.get_by_role("link", name="Overview").click()
    expect(person.page.locator("#serving")).to_be_visible()
