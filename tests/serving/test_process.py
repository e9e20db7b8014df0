"""The real service: `clickgate serve` under BentoML, over sockets."""

import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import bentoml
import httpx
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from clickgate.registry import deployments, promotion
from clickgate.runtime.children import clickgate_command, free_port
from clickgate.serving.access import TOKEN_VARIABLE, RequireToken
from clickgate.serving.bento import process
from clickgate.storage import partitions
from tests.serving import rig
from tests.simulated import as_stored

pytestmark = pytest.mark.integration


@contextmanager
def serve_command(workspace, **variables):
    port = free_port()
    command = clickgate_command("-C", workspace.root, "serve", "--port", port)
    with (
        subprocess.Popen(command, env=os.environ | variables) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            rig.eventually(lambda: answers(client, "/livez"))
            yield server, client
        finally:
            server.terminate()


def answers(client, path):
    try:
        return client.get(path).is_success
    except httpx.TransportError:
        return False


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_serve_waits_for_a_champion_demands_its_token_and_stops_cleanly(make_workspace):
    workspace = make_workspace("demo", entities={})
    with serve_command(workspace, **{TOKEN_VARIABLE: "sesame"}) as (server, client):
        assert client.get("/readyz").status_code == 503
        for path in ("/predict", "/rank", "/feedback", "/metrics", "/", "/docs.json"):
            assert client.post(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        client.headers["Authorization"] = "Bearer sesame"
        relayed = {"X-Forwarded-For": "203.0.113.9", "Host": "ctr.example", "Origin": "https://app.example"}
        assert client.post("/predict", json={"rows": [{}]}, headers=relayed).status_code == 503

        rows = as_stored(rig.raw_rows(500), workspace.config.log_schema)
        rig.deploy(workspace, champion=rig.add_version(workspace, rows)[0])
        rig.eventually(lambda: answers(client, "/readyz"))
        assert "<b>v1</b>" in client.get("/").text
        assert "/rank" in client.get("/docs.json").json()["paths"]
        # Alert rules need these series before there is any traffic.
        before = client.get("/metrics").text
        assert 'clickgate_rows_total{role="champion",version="v1"} 0.0' in before
        assert 'clickgate_feedback_total{event="clicked"} 0.0' in before
        client.post("/predict", json={"rows": [{"site": "unseen"}] * 3}).raise_for_status()

        value = partial(metric, client)
        rig.eventually(lambda: value("clickgate_unknown_values_total", field="site") == 3)
        assert value("clickgate_score_count", version="v1") == 3
        assert value("clickgate_version", version="v1", role="champion") == 1
        assert value("clickgate_request_seconds_count", route="/predict", status="200") == 1

        family = psutil.Process(server.pid).children(recursive=True)
        listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        last = client.post("/predict", json={"rows": [{}]}).json()["impression_ids"]
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
        assert not alive(family)
    assert rig.stored(workspace)["_id"][3:].to_list() == last


def test_bentomls_own_client_calls_all_three_routes(make_plain):
    plain = make_plain()
    rows, expected = rig.as_json(plain.raw.head(5)), plain.model.score(plain.rows.head(5))
    with (
        rig.running(
            plain.workspace.storage, plain.workspace.config.serving, variables={TOKEN_VARIABLE: "sesame"}
        ) as url,
        bentoml.SyncHTTPClient(url, token="sesame") as client,
    ):
        predicted = client.predict(rows=rows)
        best = client.rank(context={"site": "overridden"}, candidates=rows, top_k=2)["candidates"]
        ids = predicted["impression_ids"]
        assert client.feedback(shown=ids, clicked=ids[:1]) == {"shown": 5, "clicked": 1}
        with pytest.raises(bentoml.exceptions.BentoMLException, match="'dear' is not a number"):
            client.predict(rows=[{"price": "dear"}])
    np.testing.assert_allclose(predicted["scores"], expected, atol=1e-6)
    assert [c["candidate"] for c in best] == [rows[index] for index in np.argsort(-expected)[:2]]
    assert rig.stored(plain.workspace, partitions.FEEDBACK).filter("clicked")["_id"].to_list() == ids[:1]


def test_a_killed_serve_leaves_no_server_behind(make_workspace):
    with serve_command(make_workspace("demo", entities={})) as (server, _):
        family = psutil.Process(server.pid).children(recursive=True)
        server.kill()
        rig.eventually(lambda: not alive(family))


def test_twenty_promotions_and_rollbacks_under_load_fail_no_request_and_mix_no_scores(make_plain):
    plain = make_plain()
    workspace, models = plain.workspace, {"v1": plain.model}
    models.update(rig.add_version(workspace, plain.rows, seed=seed) for seed in (2, 3, 4))
    expected = {name: model.score(plain.rows.head(20)) for name, model in models.items()}
    body = {"rows": rig.as_json(plain.raw.head(20).drop("impression_id"))}
    replies, done = [], threading.Event()

    def load(url):
        with httpx.Client(trust_env=False, timeout=60) as client:
            while not done.is_set():
                replies.append(client.post(f"{url}/predict", json=body).raise_for_status().json())

    with rig.running(workspace.storage, workspace.config.serving) as url, ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load, url) for _ in range(3)]
        try:
            for turn in range(40):
                if turn % 2:
                    promotion.rollback(workspace.storage, actor="test", reason="")
                else:
                    request = promotion.Request(f"v{2 + turn % 3}", actor="test")
                    promotion.promote(workspace.storage, request, prove=lambda _: None)
                champion, since = deployments.current(workspace.ledger).state.champion, len(replies)
                rig.eventually(lambda: champion in (r["version"] for r in replies[since:]), 30)  # noqa: B023
        finally:
            done.set()
        for each in loads:
            each.result()

    assert {reply["version"] for reply in replies} == set(models)
    for reply in replies:
        np.testing.assert_allclose(reply["scores"], expected[reply["version"]], atol=1e-6)
    assert rig.stored(workspace)["_id"].n_unique() == 20 * len(replies)


def test_serve_refuses_to_listen_beyond_loopback_without_a_token(make_workspace, cli, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(process, "_claim", lambda *_: pytest.fail("it went on to listen"))
    result = cli("-C", make_workspace("demo").root, "serve", "--host", "0.0.0.0")
    assert (result.exit_code, TOKEN_VARIABLE in result.stderr) == (2, True)


def test_serve_says_when_its_port_is_taken(make_workspace, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("-C", make_workspace("demo").root, "serve", "--port", taken.getsockname()[1])
    assert (result.exit_code, "in use" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("address", "path", "status"),
    [("127.0.0.1", "/predict", 200), ("192.0.2.1", "/predict", 403), ("192.0.2.1", "/readyz", 200)],
)
def test_a_server_without_a_token_answers_only_on_loopback(address, path, status):
    # The test client calls the application directly; the address is only a label in the request.
    client = TestClient(RequireToken(PlainTextResponse(""), token=None), base_url=f"http://{address}")
    assert client.get(path).status_code == status


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def series(client):
    return {line.rpartition(" ")[0] for line in client.get("/metrics").text.splitlines()}


@pytest.fixture(scope="module")
def without_token(make_plain):
    plain = make_plain()
    with serve_command(plain.workspace) as (plain.server, plain.client):
        rig.eventually(lambda: answers(plain.client, "/readyz"))
        yield plain


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-For": "203.0.113.9"},
        {"Forwarded": "for=203.0.113.9"},
        {"X-Real-IP": "203.0.113.9"},
        {"Via": "1.1 proxy"},
        {"Host": "rebound.example:3000"},
        {"Host": "127.0.0.1.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Origin": "https://other.example", "Content-Type": "text/plain"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_without_a_token_a_request_from_elsewhere_is_refused_and_stores_nothing(without_token, headers):
    client = without_token.client
    for path, body in (("/feedback", {"clicked": ["made-up"]}), ("/rank", {"candidates": [{}]})):
        refusal = client.post(path, json=body, headers=headers)
        assert (refusal.status_code, TOKEN_VARIABLE in refusal.json()["error"]) == (403, True)
    assert {client.get(path, headers=headers).status_code for path in ("/", "/metrics")} == {403}
    assert client.get("/readyz", headers=headers).is_success
    assert partitions.stored(without_token.workspace.ledger, partitions.FEEDBACK) == []


@pytest.mark.parametrize("host", ["localhost:3000", "LOCALHOST", "127.0.0.1:3000", "[::1]:3000"])
def test_without_a_token_the_services_own_page_is_answered(without_token, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert without_token.client.post("/predict", json={"rows": []}, headers=headers).is_success


def test_the_page_shows_only_the_outcome_of_its_newest_request(without_token):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.goto(str(without_token.client.base_url), timeout=120_000)
        form = page.locator("form").first

        def send(body, outcome):
            form.locator("textarea").fill(body)
            form.get_by_role("button").click()
            expect(form.locator("pre")).to_have_text(re.compile(outcome), timeout=60_000)

        send('{"rows": []}', '^200 {"scores"')
        page.context.set_offline(True)
        send('{"rows": []}', "^The service did not answer")
        page.context.set_offline(False)
        send('{"rows": []}', '^200 {"scores"')

        held = []
        page.route("**/predict", lambda route: route.continue_() if held else held.append(route))
        send('{"rows": []}', "^Sending")
        send("{", '^400 {"error"')
        with page.expect_response(lambda reply: reply.status == 200) as late:
            held[0].continue_()
        late.value.finished()
        page.wait_for_timeout(200)
        assert form.locator("pre").inner_text().startswith("400")


def test_unknown_paths_and_refusals_add_no_series_to_the_metrics(without_token):
    client = without_token.client
    before = series(client)
    for number in range(20):
        assert client.get(f"/unknown-{number}").status_code == 404
        assert client.get(f"/refused-{number}", headers={"Via": "proxy"}).status_code == 403
    assert series(client) == before


def worker_of(pid):
    family = psutil.Process(pid).children(recursive=True)
    [worker] = [member for member in family if "--worker-id" in member.cmdline()]
    return worker


def test_a_killed_workers_version_goes_and_its_waiting_rows_count_as_dropped(without_token):
    client, workspace = without_token.client, without_token.workspace
    later, _ = rig.add_version(workspace, without_token.rows, seed=2)
    with workspace.ledger.transaction():  # While it is open, the worker cannot store its log.
        client.post("/predict", json={"rows": [{}] * 7}).raise_for_status()
        assert metric(client, "clickgate_waiting_log_rows") == 7
        worker_of(without_token.server.pid).kill()
    rig.deploy(workspace, champion=later)
    rig.eventually(lambda: answers(client, "/readyz"), 300)
    assert metric(client, "clickgate_version") == metric(client, "clickgate_version", version=later) == 1
    assert metric(client, "clickgate_dropped_log_rows_total") == 7
    assert metric(client, "clickgate_waiting_log_rows") == rig.stored(workspace).height == 0
