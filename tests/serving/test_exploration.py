"""`serving.explore` through the real service: its propensities, its log, and the estimate from that log."""

import json
from collections import Counter
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

import clickgate
from benchmarks import exploration
from clickgate.config.schema import ID
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import START
from clickgate.labels.served import traffic
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.scoring.model import load
from clickgate.serving.worker.exploration import chances_of
from tests.serving import rig
from tests.simulated import as_stored, plain_config, stored_rows

RATES = {"a": 0.3, "b": 0.25, "c": 0.5}
CANDIDATES = [{"ad_id": ad, "bid": 1} for ad in RATES]


def add_version(workspace, folder, **believed):
    """A version that gives each ad the score that it is told, and has seen much of all but `c`."""
    schema, path = workspace.config.log_schema, folder / "model"
    rows = as_stored(rig.raw_rows(300).with_columns(ad_id=pl.Series([*RATES] * 100)), schema)
    encoder, fields = Encoder.fit(rows.lazy(), schema.fields, workspace.config.encoding), len(schema.fields)
    ids = encoder.encode_columns({"ad_id": [*RATES]}, 3).ids[:, [*dict(schema.fields)].index("ad_id")]
    linear, information = np.zeros((2, encoder.feature_count))
    linear[ids], information[ids] = logit([believed[ad] for ad in RATES]), [500, 500, 1]
    nothing = np.zeros((encoder.feature_count, 0)), np.zeros((fields, 0)), np.zeros((fields, fields))
    weights = DeepFwFMWeights(0.0, linear, *nothing, [], None)
    write_deepfwfm(path, schema, encoder, weights, family="lr", information=information)
    return rig.register(workspace, path, rows)[0]


def launched(make_workspace, folder, **settings):
    workspace = make_workspace("demo", entities={}, clock="simulated", **settings)
    workspace.storage.set_clock(START + timedelta(hours=1))
    rig.deploy(workspace, champion=add_version(workspace, folder, a=0.3, b=0.25, c=0.2))
    return workspace


def rank(client, **more):
    return (
        client.post("/rank", json={"candidates": CANDIDATES, **more}).raise_for_status().json()["candidates"]
    )


def test_chances_are_those_of_sampling_each_value_from_its_uncertainty():
    random, information = np.random.default_rng(0), np.array([0, 0, 3, 10, 100, np.inf])
    values, scales = random.lognormal(-3, 0.5, 6), np.sqrt((0.04 + 1 / (1 + information)) * 6) / np.pi
    sampled = np.log(values) + scales * (random.gumbel(size=(200_000, 6)) - np.euler_gamma)
    np.testing.assert_allclose(
        chances_of(values, information), np.bincount(sampled.argmax(1)) / 200_000, atol=0.01
    )
    assert chances_of(np.array([-2.0, -1, -3]), np.zeros(3)).tolist() == [0, 1, 0]
    assert chances_of(np.array([0, 1e-300, 1e300]), np.zeros(3)) == pytest.approx([0, 0, 1], abs=1e-9)


def test_ftrl_knows_most_about_the_item_that_it_has_seen_most(tmp_path):
    config = plain_config(model="fm-ftrl")
    rows, machine = (
        stored_rows(config.log_schema, 5_000),
        FactorizationMachine(config.log_schema, config.ftrl, 0),
    )
    machine.learn(rows)
    machine.export(tmp_path / "model")
    ads = rows["ad_id"].value_counts(sort=True)["ad_id"]
    common, rarer, new = load(tmp_path / "model").information({"ad_id": [ads[0], ads[10], "new"]}, 3)
    assert common > rarer > new == 0


@pytest.mark.integration
def test_it_is_off_by_default(make_workspace, tmp_path):
    workspace = launched(make_workspace, tmp_path)
    with rig.serving(workspace) as client:
        assert [one["propensity"] for one in rank(client)] == [1, 0, 0]
    assert "Set serving.explore" in clickgate.estimate(workspace.root, "v1").summary


@pytest.mark.integration
def test_propensities_are_how_often_each_comes_first_and_the_log_tells_another_versions_rate(
    make_workspace, tmp_path, cli
):
    workspace = launched(make_workspace, tmp_path, serving={"explore": 0.6}, rank_by="click * bid")
    better, random = add_version(workspace, tmp_path, a=0.3, b=0.25, c=0.5), np.random.default_rng(0)
    with rig.serving(workspace) as client:
        whole = {one["candidate"]["ad_id"]: one for one in rank(client)}
        firsts = [rank(client, top_k=1, context={"user_id": number})[0] for number in range(2_500)]
        clicked = [one for one in firsts if random.random() < RATES[one["candidate"]["ad_id"]]]
        shown, clicks = ([one["impression_id"] for one in some] for some in (firsts, clicked))
        client.post("/feedback", json={"shown": shown, "clicked": clicks}).raise_for_status()
    counts = Counter(one["candidate"]["ad_id"] for one in firsts)
    assert [whole[ad]["score"] for ad in RATES] == pytest.approx([0.3, 0.25, 0.2])
    assert [counts[ad] / 2_500 for ad in RATES] == pytest.approx(
        [whole[ad]["propensity"] for ad in RATES], abs=0.045
    )
    logged = dict(rig.stored(workspace).select(ID, traffic.PROPENSITY).rows())
    assert all(logged[one["impression_id"]] == one["propensity"] for one in firsts)
    # The candidates that were logged only because their request explored are no traffic.
    assert len(logged) > traffic.read(workspace.storage, workspace.config, START).impressions == 2_503

    assert "longer ago than the click wait" in clickgate.estimate(workspace.root, better).summary
    workspace.storage.set_clock(workspace.now() + timedelta(hours=1))
    found = json.loads(cli("-C", workspace.root, "experiment", better, "--json").stdout)
    assert found["requests"] == pytest.approx(1_500, abs=120)
    assert [found[key]["value"] for key in ("click_rate", "served_click_rate")] == pytest.approx(
        [0.5, 0.3], abs=0.12
    )
    assert found["lift"]["low"] > 0
    assert clickgate.estimate(workspace.root, "v1").lift.value == 0


@pytest.mark.integration
def test_it_says_so_if_a_versions_first_candidates_were_hardly_ever_drawn(make_workspace, tmp_path):
    workspace = launched(make_workspace, tmp_path, serving={"explore": 1})
    other = add_version(workspace, tmp_path, a=0.001, b=0.9, c=0.001)
    with rig.serving(workspace) as client:
        candidates = [{"ad_id": "a", "bid": 10}, {"ad_id": "b", "bid": 1}]
        ids = [rank(client, candidates=candidates, multiply_by="bid")[0]["impression_id"] for _ in range(100)]
        client.post("/feedback", json={"shown": ids, "clicked": ids[:30]})
    workspace.storage.set_clock(workspace.now() + timedelta(hours=1))
    found = clickgate.estimate(workspace.root, other)
    assert (found.click_rate, found.uncovered) == (None, 1)
    assert found.summary.startswith("The logs cannot tell the click rate of v2: in 100% of 100 exploring")


def test_the_interval_holds_the_truth_in_about_95_of_100_simulations():
    found = exploration.coverage([*map(exploration.simulated_run, range(200))])
    assert found["runs that could tell"] == 200
    assert 0.92 <= found["click rate"] <= found["lift"] < 1


def test_the_interval_holds_hillstroms_truth(shared_data):
    assert exploration.coverage(exploration.hillstrom_runs())["click rate"] == pytest.approx(0.95, abs=0.03)
