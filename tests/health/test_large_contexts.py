"""Rows that were logged from large contexts are labelled, monitored and merged in bounded parts."""

import polars as pl
import pytest

from clickgate.health.measuring import assessment
from clickgate.ingestion.intake import writer
from clickgate.serving.worker import prediction_log
from clickgate.storage import merging, partitions
from clickgate.storage.frame_size import bytes_in_memory
from tests.health.world import HOUR
from tests.serving import rig

PART = 4 << 20
"""Every limit is scaled down to this, so that a few small requests pass it."""


@pytest.mark.integration
def test_no_reader_of_the_log_takes_all_the_copies_of_large_contexts_at_once(world, monkeypatch):
    monkeypatch.setattr(prediction_log, "MAX_COPIED_BYTES", PART)
    monkeypatch.setattr(prediction_log, "_PARTITION_BYTES", PART)
    monkeypatch.setattr(merging, "FULL_BYTES", 2 * PART)
    monkeypatch.setattr(writer, "_PARTITION_BYTES", 2 * PART)
    monkeypatch.setattr(assessment, "_SAMPLE_BYTES", 2 * PART)
    samples, measure = [], assessment.measure_drift
    monkeypatch.setattr(
        assessment, "measure_drift", lambda *given: samples.append(given[2]) or measure(*given)
    )
    contexts = [{"interests": ["a"] * 10_000}] * 10 + [{"site": "x" * 2**20}] * 2
    with rig.serving(world.workspace) as client:
        for context in contexts:
            body = {"context": context, "candidates": [{"ad_id": f"ad-{n}"} for n in range(100)]}
            ids = [one["impression_id"] for one in client.post("/rank", json=body).json()["candidates"]]
            client.post("/feedback", json={"shown": ids, "clicked": ids[:2]}).raise_for_status()
    logged = rig.stored(world.workspace)["_id"].sort()
    world.time += HOUR
    world.monitor()

    assert world.log()["_id"].sort().equals(logged)
    assert samples and all(0 < bytes_in_memory(sample) <= 3 * PART for sample in samples)
    sizes = [
        bytes_in_memory(partitions.scan(world.workspace.storage, p).collect())
        for p in partitions.every(world.workspace.ledger)
    ]
    assert max(sizes) <= 4 * PART < sum(sizes) / 4


def test_the_size_of_a_frame_counts_each_text_however_short():
    assert bytes_in_memory(pl.DataFrame({"letters": [["a"] * 1_000], "word": ["abc"]})) > 17_000
