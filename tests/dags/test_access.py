"""Who may see and do what, in a real Airflow under the simple auth manager and under FAB's.

This Airflow also has `dag_run_conf_overrides_params = False`, under which forms must still work.
"""

import json
from types import SimpleNamespace

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from clickgate.cli.stack.airflow import USER, Airflow, Client
from clickgate.runtime.children import free_port
from clickgate.storage import batches, journal, partitions
from clickgate.workflows import erasing, ingesting, status
from tests.dags.hosting import airflow_for, ended
from tests.dags.prepared import chromium, sign_in
from tests.registry.ledgers import promote
from tests.serving import rig
from tests.simulated import stored_rows

pytestmark = pytest.mark.integration

RAW_ROW = "ann@example.org"
FAB = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
USERS = {"vera": "viewer", "nobody": "viewer", "adam": "viewer"}
"""`nobody` and `adam` are listed only to get passwords: the fixtures give them other roles."""
PAGES = ("overview", "monitoring", "versions", "checks", "erasures", "experiment", "evidently")


def add_fab_users(api, airflow):
    def post(path, body):
        reply = api.http.post(f"/auth/fab/v1/{path}", json=body)
        assert reply.is_success, reply.text

    of_ads = [f"DAG:{dag}" for dag in api.dags() if dag.startswith("ads_")]
    rights = [{"action": {"name": "can_read"}, "resource": {"name": dag}} for dag in of_ads]
    post("roles", {"name": "ads", "actions": rights})
    for name, role in {"vera": "Viewer", "nobody": "Public", "adam": "ads"}.items():
        person = {"username": name, "email": f"{name}@example.org", "first_name": name, "last_name": name}
        post("users", person | {"password": airflow.passwords[name], "roles": [{"name": role}]})


@pytest.fixture(scope="module", params=["simple", pytest.param("fab", marks=pytest.mark.slow)])
def site(request, make_workspace):
    quiet = {"schedules": {"ingest": None, "train": None, "monitor": None}, "entities": {}}
    ads = make_workspace(name="ads", airflow={"port": free_port(), "users": USERS}, **quiet)
    feed = make_workspace(name="feed", promotion={"approval": "automatic"}, **quiet)
    (ads.root / "incoming" / "bad.csv").write_text(f"who,what\n{RAW_ROW},a,b\n")
    (batch,) = ingesting.ingest(ads).batches
    settings, prepare = {"AIRFLOW__CORE__DAG_RUN_CONF_OVERRIDES_PARAMS": "False"}, []
    if request.param == "fab":
        settings["AIRFLOW__CORE__AUTH_MANAGER"] = FAB
        prepare = f"users create -u {USER} -f a -l a -e a@example.org -r Admin -p".split()
        prepare.append(Airflow.of(ads).passwords[USER])
    else:
        roles = Airflow.of(ads).environment["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS"]
        settings["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS"] = roles.replace("nobody:viewer", "nobody:")
    with airflow_for(ads, feed, settings=settings, prepare=prepare) as (airflow, api):
        if request.param == "fab":
            add_fab_users(api, airflow)
        users = {name: Client(airflow, name).http for name in airflow.passwords}
        yield SimpleNamespace(
            manager=request.param, ads=ads, feed=feed, batch=batch.id, airflow=airflow, api=api, users=users
        )


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        expect.set_options(timeout=300_000)
        yield browser


def decoded(path):
    return pl.read_parquet(path).write_ndjson().encode() if path.suffix == ".parquet" else path.read_bytes()


def visit(site, browser, user, path):
    page = browser.new_page()
    page.set_default_timeout(180_000)
    page.goto(f"{site.airflow.url}/clickgate/ads/{path}")
    sign_in(page, user, site.airflow.passwords[user])
    return page


@pytest.mark.parametrize(("user", "code"), [(USER, 200), ("vera", 200), ("nobody", 403)])
def test_the_pages_answer_as_airflow_s_own_api_does(site, user, code):
    get = site.users[user].get
    assert get("/api/v2/dags/ads_ingest_logs").status_code == code
    assert {page: get(f"/clickgate/ads/{page}").status_code for page in PAGES} == dict.fromkeys(PAGES, code)
    reply = get(f"/clickgate/ads/batches/{site.batch}")
    assert (reply.status_code, RAW_ROW in reply.text) == (code, code == 200)


def test_without_a_role_or_a_login_nothing_says_which_reports_exist(site):
    for page in ("windows/1", "files/x", "reports/x.html", "batches/x"):
        assert site.users["nobody"].get(f"/clickgate/ads/{page}").status_code == 403
        assert httpx.get(f"{site.airflow.url}/clickgate/ads/{page}", trust_env=False).status_code == 401


def test_the_right_to_one_workspace_s_dags_opens_no_other_workspace(site):
    if site.manager == "simple":
        pytest.skip("the simple auth manager has no rights to single DAGs")
    replies = [site.users["adam"].get(f"/clickgate/{name}/checks") for name in ("ads", "feed")]
    assert [reply.status_code for reply in replies] == [200, 403]


def test_a_browser_without_a_role_is_told_what_it_lacks(site, browser):
    page = visit(site, browser, "nobody", f"batches/{site.batch}")
    expect(page.get_by_text("need the right to read the DAGs")).to_be_visible()
    assert RAW_ROW not in page.content()


def test_a_viewer_is_offered_no_button_and_may_start_nothing(site, browser):
    page = visit(site, browser, "vera", f"batches/{site.batch}")
    expect(page.get_by_text(RAW_ROW)).to_be_visible()
    assert page.locator("form").count() == 0
    run = {"logical_date": None, "conf": {"action": "dismiss", "batch": site.batch}}
    assert site.users["vera"].post("/api/v2/dags/ads_manage_batch/dagRuns", json=run).status_code == 403


def test_an_admin_s_button_does_what_it_says_and_not_the_form_s_default(site, browser):
    page = visit(site, browser, USER, f"batches/{site.batch}")
    page.locator("summary", has_text="Dismiss").click()
    page.get_by_label("Reason").fill("a stray file")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator(".notice, output.fail")).to_contain_text("Done")
    assert [(it.actor, it.reason) for it in journal.recent(site.ads.ledger, "dismissal")] == [
        (USER, "a stray file")
    ]


def test_the_ingest_form_reads_nothing_outside_the_allowed_folders(site, tmp_path):
    (tmp_path / "private.csv").write_text("a secret\n")
    run = ended(site.api, site.api.trigger("ads_ingest_logs", files=[str(tmp_path / "private.csv")]))
    assert "outside the folders that Airflow may read" in run["errors"]
    assert [batch.id for batch in batches.recent(site.ads.ledger)] == [site.batch]


def test_a_misspelt_field_is_refused_rather_than_left_at_its_default(site):
    run = ended(site.api, site.api.trigger("ads_promote_model", versoin="v2"))
    assert "The form has no field versoin" in run["errors"]


def test_only_who_may_start_the_dag_can_ask_for_an_erasure_and_only_from_our_own_page(site):
    asked, address = {"column": "user_id", "values": RAW_ROW, "reason": "a test"}, "/clickgate/ads/erasures"
    for user in ("vera", "nobody", "adam"):
        assert site.users[user].post(address, json=asked).status_code == 403
    for headers in ({}, {"Content-Type": "text/plain"}):
        assert site.users[USER].post(address, content=json.dumps(asked), headers=headers).is_client_error
    assert erasing.history(site.ads) == []


def test_an_erased_value_is_in_no_file_of_the_workspace_airflow_s_own_included(site, browser):
    def holding():
        files = (path for path in site.ads.root.rglob("*") if path.is_file())
        return [path for path in files if RAW_ROW.encode() in decoded(path)]

    rows = stored_rows(site.ads.config.log_schema, 50).with_row_index()
    hers = pl.when(pl.col("index") < 3).then(pl.lit(RAW_ROW)).otherwise("user_id")
    partitions.append(site.ads.storage, partitions.LOG, rows.with_columns(user_id=hers).drop("index"))
    assert holding()
    page = visit(site, browser, USER, "erasures")
    page.locator("summary", has_text="Erase").click()
    page.get_by_label("Values").fill(f" {RAW_ROW}\n\n")
    page.get_by_label("Reason").fill("she asked")
    page.get_by_label("Column").fill("no_such_column")
    page.get_by_role("button", name="Erase").click()
    expect(page.locator("output.fail")).to_contain_text("No stored row has that column")

    page.get_by_label("Column").fill("user_id")
    page.get_by_role("button", name="Erase").click()

    expect(page.locator(".notice")).to_contain_text("Erased 3 rows", timeout=600_000)
    expect(page.locator("#erasures")).to_contain_text("By admin: she asked")
    assert "Erased 1 value of user_id" in site.users["vera"].get("/clickgate/ads/overview").text
    assert holding() == []


@pytest.mark.slow
def test_v2_as_a_1_percent_canary_does_not_become_the_newest_as_champion(site):
    rows = stored_rows(site.feed.config.log_schema, 500)
    rig.add_version(site.feed, rows)
    promote(site.feed, "v1")
    rig.add_version(site.feed, rows), rig.add_version(site.feed, rows)
    site.api.call("PATCH", "dags/feed_monitor_drift", {"is_paused": True})

    run = ended(
        site.api,
        site.api.trigger("feed_promote_model", version="v2", role="canary", canary_share=0.01),
        1_500,
    )

    served = status.status(site.feed)
    assert (run["errors"], served.champion, served.canary, served.canary_share) == ("", "v1", "v2", 0.01)
