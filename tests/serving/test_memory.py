"""No request within the default limits takes a real worker's memory, or loses a row without counting it."""

import resource
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.serving.bento import process
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.ftrl.fit import fit
from tests.serving import rig
from tests.serving.test_process import metric, worker_of
from tests.serving.worst_requests import ANSWERED, REFUSED, encoded
from tests.simulated import as_stored

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

MOST_ADDED_BYTES = 300_000_000
CAP_BYTES = 1 << 30
"""On the address space that one request may add, which allocators reserve far ahead of its use."""
SETTINGS = {
    "model": "fm-ftrl",
    "ftrl": {"choose": False},
    "derived": {"is_liked": "array_contains(seen, placement || ad_id)", "cross": "device || price"},
    "columns": {
        "numeric": ["price", "is_liked"],
        "categorical": ["user_id", "ad_id", "site", "cross"],
        "multi": ["interests", "seen"],
        "vectors": ["look"],
        "sparse": ["pairs"],
        "multi_separator": "|",
    },
    "entities": {"ad": {"categorical": []}, "pair": {"key": ["country", "price_band"], "counts": {}}},
    "serving": {"log_columns": ["note"]},
}
QUICK = ["tiny values", "a long cell in the context", "many values in the context", "millions of empty lists"]
"""The costliest comes first, while the worker has no freed memory to use again."""


def with_both_kinds_of_model(make_workspace):
    """Hashed v1 and deep v2, with every kind of field, derived ones, and counts by a key of two columns."""
    derived = SETTINGS["derived"] | {"price_band": "floor(price)"}
    workspace = make_workspace("demo", **SETTINGS | {"derived": derived})
    schema = workspace.config.log_schema
    raw = rig.raw_rows(1_000).with_columns(
        look=pl.concat_list("price", "price"), pairs=pl.lit("a:1 b"), seen="ad_id"
    )
    log = as_stored(raw, schema).drop(TRUE_PROBABILITY)
    partitions.append(workspace.storage, partitions.LOG, log)
    rows = FeastStore(workspace.storage, workspace.config).join(log, schema)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fit(Dataset.write(folder / "data", schema, [rows[:800]], [rows[800:]]), workspace.config, folder)
        rig.register(workspace, folder / MODEL_FILE, rows)
    rig.add_version(
        workspace, rows, schema=override(workspace.config, {"columns": {"sparse": []}}).log_schema
    )
    return workspace


@contextmanager
def capped(workspace):
    with (
        process.started(workspace.storage, workspace.config.serving) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=600) as client,
    ):
        assert process.wait_until_ready(server)
        for row in ({"ad_id": "ad-1"}, {"ad_id": "ad-1", "time": rig.START.isoformat()}):
            client.post("/predict", json={"rows": [row]}).raise_for_status()  # Feast's tools load once.
        settle(client)
        worker = worker_of(server.process.pid)
        yield SimpleNamespace(client=client, worker=worker, workspace=workspace, server=server)


def settle(client):
    client.post("/predict", json={"rows": []})  # A shadow scores after the reply, and before this.
    rig.eventually(lambda: metric(client, "clickgate_waiting_log_rows") == 0, 600)


def accounted_rows(service):
    logged = sum(
        partition.rows for partition in partitions.stored(service.workspace.ledger, partitions.PREDICTIONS)
    )
    return logged + metric(service.client, "clickgate_dropped_log_rows_total")


def check(service, case):
    """The peak counts from just before the request until its rows are stored."""
    path, content = encoded((ANSWERED | REFUSED)[case])
    assert len(content) <= service.workspace.config.serving.max_body_bytes
    status, rows_before = Path(f"/proc/{service.worker.pid}/status"), accounted_rows(service)
    status.with_name("clear_refs").write_text("5")  # The peak starts again from the present.
    before, reserved = service.worker.memory_info().rss, service.worker.memory_info().data
    service.worker.rlimit(resource.RLIMIT_DATA, (reserved + CAP_BYTES, resource.RLIM_INFINITY))
    reply = service.client.post(path, content=content)
    assert reply.status_code in ((200,) if case in ANSWERED else (400, 413)), reply.text[:300]
    rows = len(reply.json().get("scores") or reply.json().get("candidates") or ())
    rig.eventually(lambda: accounted_rows(service) - rows_before >= 2 * rows, 600)  # with the shadow's
    settle(service.client)
    assert accounted_rows(service) - rows_before == 2 * rows
    added = 1_024 * int(status.read_text().partition("VmHWM:")[2].split()[0]) - before
    print(f"{case}: {reply.status_code}, {len(content) / 1e6:.1f} MB sent, {added / 1e6:.0f} MB added")
    assert added < MOST_ADDED_BYTES


@pytest.fixture(scope="module")
def workspace(make_workspace):
    workspace = with_both_kinds_of_model(make_workspace)
    rig.deploy(workspace, champion="v1", shadow="v2")
    return workspace


@pytest.fixture(scope="module")
def service(workspace):
    with capped(workspace) as service:
        yield service


@pytest.mark.parametrize("case", QUICK)
def test_a_worst_request_adds_under_300_mb_and_each_row_is_logged_or_counted(service, case):
    check(service, case)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in ANSWERED | REFUSED if case not in QUICK])
def test_so_does_every_other(service, case):
    check(service, case)
