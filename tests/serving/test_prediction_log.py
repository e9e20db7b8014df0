"""What was served is recorded, and recording never holds a reply up."""

import threading
from contextlib import closing
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prometheus_client import REGISTRY, Histogram

from clickgate.ingestion.erasure import erasures
from clickgate.serving import metrics
from clickgate.serving.worker import housekeeping, prediction_log
from clickgate.storage import partitions
from tests.serving import rig

pytestmark = pytest.mark.integration


def test_rows_are_logged_as_served_and_only_returned_candidates_are(make_plain):
    plain = make_plain()
    with rig.serving(plain.workspace) as client:
        predicted = client.post("/predict", json={"rows": rig.as_json(plain.raw.head(30))}).json()
        candidates = plain.raw.select("ad_id", "interests").head(20).to_dicts()
        body = {"context": {"user_id": 7}, "candidates": candidates, "top_k": 3}
        before = plain.workspace.now()
        best = client.post("/rank", json=body).json()["candidates"]
    log = rig.stored(plain.workspace)

    kept = ["_id", "_time", *(field.name for field in plain.model.schema.fields)]
    assert_frame_equal(log.head(30).select(kept), plain.rows.head(30).select(kept))
    assert log["_score"].to_list() == predicted["scores"] + [c["score"] for c in best]
    np.testing.assert_allclose(plain.model.score(log), log["_score"], atol=1e-6)
    ranked = log.filter(_route="rank")
    assert ranked.select("_id", "ad_id", "user_id").rows() == [
        (c["impression_id"], c["candidate"]["ad_id"], "7") for c in best
    ]
    assert (ranked["_time"] >= before).all()
    assert log.select("_version", "_role", "_degraded", "_feature_age").unique().rows() == [
        ("v1", "champion", False, None)
    ]


def test_rows_are_converted_as_they_come_and_stored_together_in_order(make_plain, monkeypatch):
    workspace, ids = make_plain().workspace, []
    monkeypatch.setattr(prediction_log, "FLUSH_SECONDS", 3_600)

    def converted():
        return REGISTRY.get_sample_value("clickgate_rows_total", {"version": "v1", "role": "champion"}) or 0

    before = converted()
    with rig.serving(workspace) as client:
        for _ in range(2):
            ids += client.post("/predict", json={"rows": [{}] * 600}).json()["impression_ids"]
            rig.eventually(lambda sent=ids: converted() == before + len(sent))
        ids += client.post("/predict", json={"rows": [{}] * 5}).json()["impression_ids"]
        assert not partitions.stored(workspace.ledger, partitions.PREDICTIONS)
    assert rig.stored(workspace)["_id"].to_list() == ids
    assert len(partitions.stored(workspace.ledger, partitions.PREDICTIONS)) == 1


def test_a_stuck_store_delays_no_reply_and_overflow_is_counted(make_plain, monkeypatch):
    workspace = make_plain().workspace
    stuck, released, append = threading.Event(), threading.Event(), partitions.append

    def slow_append(*arguments):
        stuck.set()
        released.wait()
        append(*arguments)

    monkeypatch.setattr(partitions, "append", slow_append)
    monkeypatch.setattr(prediction_log, "MAX_WAITING_ROWS", 30)
    dropped = REGISTRY.get_sample_value("clickgate_dropped_log_rows_total")
    with rig.serving(workspace) as client:
        try:
            client.post("/predict", json={"rows": [{}] * 10})
            assert stuck.wait(60)
            assert all(client.post("/predict", json={"rows": [{}] * 10}).is_success for _ in range(4))
        finally:
            released.set()
    assert rig.stored(workspace).height == 30
    assert REGISTRY.get_sample_value("clickgate_dropped_log_rows_total") == dropped + 20


def test_rows_that_failed_to_be_stored_are_stored_once_later(make_plain, monkeypatch):
    workspace = make_plain().workspace
    failed = threading.Event()

    def full(*_):
        failed.set()
        raise OSError("no space left")

    with rig.serving(workspace) as client, monkeypatch.context() as patch:
        patch.setattr(partitions, "append", full)
        ids = client.post("/predict", json={"rows": [{}] * 5}).json()["impression_ids"]
        assert failed.wait(60)
    assert rig.stored(workspace)["_id"].to_list() == ids


def test_while_the_store_is_down_large_rows_wait_only_up_to_a_limit_in_bytes(make_plain, monkeypatch):
    workspace, attempts = make_plain().workspace, []

    def full(*_):
        attempts.append(None)
        raise OSError("no space left")

    monkeypatch.setattr(prediction_log, "MAX_WAITING_BYTES", 50_000)
    monkeypatch.setattr(prediction_log, "FLUSH_SECONDS", 0.02)
    dropped = REGISTRY.get_sample_value("clickgate_dropped_log_rows_total")
    with rig.serving(workspace) as client, monkeypatch.context() as patch:
        patch.setattr(partitions, "append", full)
        client.post("/predict", json={"rows": [{"site": "x" * 100_000}]})
        rig.eventually(lambda: len(attempts) > 1)
        assert client.post("/predict", json={"rows": [{"site": "y"}]}).is_success
    assert rig.stored(workspace).height == 1
    assert REGISTRY.get_sample_value("clickgate_dropped_log_rows_total") == dropped + 1


def test_of_a_large_context_the_best_candidates_are_logged_and_the_others_counted(make_plain):
    plain, dropped = make_plain(), REGISTRY.get_sample_value("clickgate_dropped_log_rows_total")
    context = {"site": "x" * 2**20, "interests": ["interest-1", "interest-2"]}
    candidates = [{"ad_id": f"ad-{n}"} for n in range(99)] + [{"ad_id": "ad-0", "site": "site-1"}]
    with rig.serving(plain.workspace) as client:
        ranked = client.post("/rank", json={"context": context, "candidates": candidates}).json()[
            "candidates"
        ]
    expected = plain.model.score(pl.DataFrame([context | one["candidate"] for one in ranked]))
    np.testing.assert_allclose([one["score"] for one in ranked], expected, atol=1e-6)
    assert rig.stored(plain.workspace)["_id"].to_list() == [one["impression_id"] for one in ranked[:31]]
    assert REGISTRY.get_sample_value("clickgate_dropped_log_rows_total") == dropped + 69


def test_ten_thousand_candidates_of_an_ordinary_context_are_all_scored_and_logged(make_plain):
    plain = make_plain()
    context = rig.as_json(plain.raw.head(1))[0] | {"interests": [f"interest-{n}" for n in range(100)]}
    candidates = [{"ad_id": f"ad-{n % 900}", "price": n / 100} for n in range(10_000)]
    with rig.serving(plain.workspace) as client:
        ranked = client.post("/rank", json={"context": context, "candidates": candidates}).json()[
            "candidates"
        ]
    log = rig.stored(plain.workspace)
    assert log["price"].to_list() == [one["candidate"]["price"] for one in ranked]
    np.testing.assert_allclose(plain.model.score(log), [one["score"] for one in ranked], atol=1e-6)


def test_a_value_that_was_erased_while_the_service_runs_is_scored_and_not_logged(make_plain):
    workspace, erased = make_plain().workspace, REGISTRY.get_sample_value("clickgate_erased_rows_total")
    notes = {"id": "1", "column": "user_id", "actor": "", "reason": "", "time": workspace.now()}
    with rig.serving(workspace) as client:
        with workspace.ledger.transaction() as connection:
            erasures.record(connection, erasures.Erasure(**notes, **erasures.digests_of(["ann"], [])))
        for users in (["ann"], ["ann", "bob"]):
            client.post("/predict", json={"rows": [{"user_id": user} for user in users]}).raise_for_status()
            client.server.log.flush()
    assert rig.stored(workspace)["user_id"].to_list() == ["bob"]
    assert REGISTRY.get_sample_value("clickgate_erased_rows_total") == erased + 2


def test_a_pinned_bento_deletes_its_own_log_after_the_retention(make_plain, monkeypatch):
    workspace = make_plain(clock="simulated").workspace
    with rig.serving(workspace) as client:
        for day in (0, 10):
            workspace.storage.set_clock(rig.START + timedelta(days=day))
            client.post("/predict", json={"rows": [{"impression_id": day}]})
            client.post("/feedback", json={"shown": [day]})
            client.server.log.flush()
    workspace.storage.set_clock(rig.START + timedelta(days=91))
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.01)
    with closing(housekeeping.Housekeeper(workspace.storage, workspace.config.retention, is_pinned=True)):
        rig.eventually(lambda: len(workspace.files.find("partitions")) == 2)
    for kind in (partitions.PREDICTIONS, partitions.FEEDBACK):
        assert rig.stored(workspace, kind)["_id"].to_list() == ["10"]


def test_a_pinned_bento_merges_its_own_log_again_and_again_and_keeps_every_row(make_plain, monkeypatch):
    workspace, sent = make_plain(clock="simulated").workspace, []
    workspace.storage.set_clock(rig.START)
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.01)
    with rig.serving(workspace) as client:
        for _ in range(2):
            for _ in range(3):
                sent += (ids := client.post("/predict", json={"rows": [{}]}).json()["impression_ids"])
                client.post("/feedback", json={"shown": ids}).raise_for_status()
                client.server.log.flush()
            assert len(workspace.files.find("partitions")) >= 6  # Monitoring merges an ordinary service's.
            with closing(
                housekeeping.Housekeeper(workspace.storage, workspace.config.retention, is_pinned=True)
            ):
                rig.eventually(lambda: len(workspace.files.find("partitions")) == 2)
            for kind in (partitions.PREDICTIONS, partitions.FEEDBACK):
                assert rig.stored(workspace, kind)["_id"].to_list() == sent


def test_unknown_values_are_counted_by_field(make_plain):
    def unknown(field):
        labels = {"version": "v1", "field": field}
        return REGISTRY.get_sample_value("clickgate_unknown_values_total", labels) or 0

    before = unknown("site"), unknown("device")
    with rig.serving(make_plain().workspace) as client:
        client.post("/predict", json={"rows": [{"site": "never seen", "device": "device-0"}] * 4})
    assert (unknown("site"), unknown("device")) == (before[0] + 4, before[1])


def test_scores_observed_together_fill_the_histogram_as_they_would_one_by_one():
    scores = np.array([0.0, 0.001, 0.0011, 0.3, 0.3, 1.0, 7.5, -2.0])
    metrics.observe_scores("v0", "shadow", scores[:3])
    metrics.observe_scores("v0", "shadow", scores[3:])
    singly = Histogram(
        "clickgate_score", "", ["version", "role"], buckets=metrics._SCORE_BOUNDS, registry=None
    )
    for score in scores:
        singly.labels("v0", "shadow").observe(score)
    found, expected = (
        {
            (family.type, sample.name, *sorted(sample.labels.items())): sample.value
            for family in source.collect()
            for sample in family.samples
            if sample.labels.get("version") == "v0" and not sample.name.endswith("_created")
        }
        for source in (metrics.Exposition(REGISTRY.collect()), singly)
    )
    assert found == pytest.approx(expected) and len(scores) in found.values()
