"""`experiment` on traffic that the real service split, logged and got clicks for."""

import json
from datetime import timedelta

import pytest

import clickgate
from clickgate.ingestion.sources.simulator import START
from clickgate.registry import versions
from clickgate.storage.manifest import MODEL_FILE
from tests.serving import rig
from tests.simulated import as_stored

pytestmark = pytest.mark.integration


@pytest.fixture
def workspace(make_workspace):
    workspace = make_workspace("demo", entities={}, clock="simulated")
    workspace.storage.set_clock(START)
    rows = as_stored(rig.raw_rows(500), workspace.config.log_schema)
    for seed in range(2):
        rig.add_version(workspace, rows, seed=seed)
    rig.deploy(workspace, champion="v1")
    return workspace


def wait(workspace, minutes):
    workspace.storage.set_clock(workspace.now() + timedelta(minutes=minutes))


def visit(client, contexts, clicks=lambda number, version: number % 2):
    """Each visitor is shown the best two of three ads, and may click the first. Versions by visitor."""
    client.server.follower.poll()
    served, shown, clicked = [], [], []
    for number, context in enumerate(contexts):
        body = {"context": context, "candidates": [{"ad_id": ad} for ad in "abc"]}
        reply = client.post("/rank", json=body).json()
        ids = [candidate["impression_id"] for candidate in reply["candidates"]]
        served.append(reply["version"])
        shown += ids[:2]
        clicked += ids[:1] * bool(clicks(number, reply["version"]))
    client.post("/feedback", json={"shown": shown, "clicked": clicked}).raise_for_status()
    client.server.log.flush()
    return served


def users(count):
    return [{"user_id": number} for number in range(count)]


def totals(found):
    return {role: (arm.users, arm.impressions) for role, arm in found.arms.items()}


def test_a_canary_that_is_clicked_more_wins_and_the_result_outlasts_its_promotion(workspace, cli):
    with rig.serving(workspace) as client:
        visit(client, users(10))  # before the experiment
        wait(workspace, 10)
        rig.deploy(workspace, canary="v2", canary_share=0.5)
        served = visit(client, users(400), lambda number, version: version == "v2" or number % 4 == 0)
        assert "No impressions count yet" in clickgate.experiment(workspace.root).summary
        wait(workspace, 60)
        assert visit(client, users(20), lambda *_: False) == served[:20]
        wait(workspace, 60)
        running = clickgate.experiment(workspace.root)
        rig.deploy(workspace, champion="v2", canary=None, canary_share=0.0)
        visit(client, users(10))
        wait(workspace, 60)

    assert totals(running) == {
        role: (served.count(name), 2 * (served + served[:20]).count(name))
        for role, name in (("canary", "v2"), ("champion", "v1"))
    }
    assert [arm.clicks for arm in running.arms.values()] == [served.count("v2"), served[::4].count("v1")]
    assert (running.outcome, running.split.matches, running.ended) == ("canary wins", True, None)
    after = json.loads(cli("-C", workspace.root, "experiment", "--json").stdout)
    assert after["ended"] and after["ending"].startswith("It was ended by")
    assert after | {"ended": None, "ending": None} == running.model_dump(mode="json")
    text = cli("-C", workspace.root, "experiment").stdout
    assert text.startswith("The canary v2 beats the champion v1: the lift in click rate is +")


def test_a_new_share_starts_anew_and_a_request_without_a_user_is_one_unit(workspace):
    with rig.serving(workspace) as client:
        rig.deploy(workspace, canary="v2", canary_share=0.2)
        visit(client, users(20))
        wait(workspace, 10)
        rig.deploy(workspace, canary_share=0.5)
        served = visit(client, [{"price": number} for number in range(30)])
        wait(workspace, 10)
        rig.deploy(workspace, frozen=True)  # which changes no arm
    wait(workspace, 60)
    found = clickgate.experiment(workspace.root)
    canary, champion = served.count("v2"), served.count("v1")
    assert totals(found) == {"canary": (canary, 2 * canary), "champion": (champion, 2 * champion)}
    assert found.summary.startswith("Too early")


def test_a_canary_that_the_service_cannot_load_is_an_uneven_split_until_it_can(workspace, monkeypatch):
    monkeypatch.setattr("clickgate.serving.lineup.RETRY_SECONDS", 0)
    path = workspace.files.local(f"{versions.get(workspace.ledger, 'v2').folder}/{MODEL_FILE}")
    sound = path.read_bytes()
    path.write_bytes(b"cut short")
    rig.deploy(workspace, canary="v2", canary_share=0.5)
    with rig.serving(workspace) as client:
        visit(client, users(40))
        wait(workspace, 60)
        assert "has 0.0% of the users, and should have 50.0%" in clickgate.experiment(workspace.root).summary
        path.write_bytes(sound)
        served = visit(client, users(20))
    wait(workspace, 60)
    found = clickgate.experiment(workspace.root)
    assert (found.split.matches, found.arms["champion"].users) == (True, served.count("v1"))


def test_without_a_canary_or_with_a_senseless_margin_it_says_so(workspace, cli):
    refused, wrong = (cli("-C", workspace.root, "experiment", *more) for more in ([], ["--margin", 2]))
    assert (refused.exit_code, "as the canary" in refused.stderr) == (3, True)
    assert (wrong.exit_code, "margin" in wrong.stderr) == (2, True)
