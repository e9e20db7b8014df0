"""What each kind of feature adds to `/rank` with 200 candidates.

One service, with one compute thread, serves a version of each kind in turn. Requests never repeat.
Each ratio is a kind's time a request over the plain version's, so lower is better.
"""

import sys
import tempfile
import time
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.inputs.manifests import untrained
from benchmarks.servers.load import ONE_THREAD, Contender
from clickgate.config.loading import override
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.ingestion.values.cells import conform
from clickgate.registry import deployments, versions
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.serving.bento import process
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.workspace import Workspace

SETTINGS = """
columns: {label: click, time: time, numeric: [price], categorical: [user_id, ad_id, site, device, country]}
entities: {ad: {key: ad_id, categorical: [advertiser, ad_category]}}
serving: {store_timeout_ms: 30000}
"""
KINDS: dict[str, dict[str, Any]] = {
    "plain": {},
    "unread_column": {"serving": {"log_columns": ["bid"]}},
    "derived": {
        "derived": {"hour": "extract(hour from time)", "log_price": "ln(price + 1)"},
        "columns": {"numeric": ["price", "hour", "log_price"]},
    },
    "counts_by_side_column": {"entities": {"advertiser": {"key": "advertiser", "counts": {}}}},
    "counts_by_user_and_ad": {"entities": {"pair": {"key": ["user_id", "ad_id"], "counts": {}}}},
    "recent": {"entities": {"user": {"key": "user_id", "recent": {"of": "ad_id"}}}},
    "vectors": {"entities": {"ad": {"vectors": ["embedding"]}}},
}
CANDIDATES, REQUESTS, ROUNDS = 200, 150, 5


def build(folder: Path) -> tuple[Workspace, dict[str, str], pl.DataFrame]:
    """A workspace with a day's log and a version of each kind, their names, and the log."""
    workspace, world, random = Workspace.create(folder, SETTINGS), Simulator(), np.random.default_rng(0)
    log = world.impressions(datetime.now(UTC) - timedelta(hours=27), timedelta(days=1), 50_000)
    ads = world.ads().with_columns(pl.lit(START).alias(TIME))
    vectors = pl.Series("embedding", random.normal(size=(ads.height, 32)), pl.Array(pl.Float32, 32))
    partitions.append(workspace.storage, partitions.side_table("ad"), ads.with_columns(vectors.arr.to_list()))
    schema = workspace.config.log_schema
    reserved: dict[str, Any] = {
        ID: "impression_id",
        TIME: "time",
        LABEL: pl.col("click").cast(pl.Float32),
        WEIGHT: 1.0,
    }
    rows = log.select(*conform(log.schema, schema.log_fields, schema), **reserved)
    partitions.append(workspace.storage, partitions.LOG, rows)
    names = {}
    for kind, changes in KINDS.items():
        schema = override(workspace.config, changes).log_schema
        joined = FeastStore(workspace.storage, workspace.config).join(rows.tail(5_000), schema)
        encoder, fields = (
            Encoder.fit(joined.lazy(), schema.fields, workspace.config.encoding),
            len(schema.fields),
        )
        tables = (
            random.normal(0, 0.1, shape)
            for shape in ((encoder.feature_count, 10), (fields, 10), (fields, fields))
        )
        weights = DeepFwFMWeights(-2.0, None, next(tables), next(tables), next(tables), [], None)
        write_deepfwfm(folder / MODEL_FILE, schema, encoder, weights, family="fwfm")
        manifest = untrained("fwfm", schema, START)
        names[kind] = versions.register(
            workspace.storage, {MODEL_FILE: folder / MODEL_FILE}, manifest, kind
        ).name
    FeastStore(workspace.storage, workspace.config).publish()
    return workspace, names, log


def requests(log: pl.DataFrame, seed: int, *, with_unread: bool) -> list[bytes]:
    random, bodies = np.random.default_rng(seed), []
    for context in log["user_id", "site", "device", "country"].sample(REQUESTS, seed=seed).to_dicts():
        ads, unread = random.choice(800, CANDIDATES, replace=False), {"bid": 0.25} if with_unread else {}
        candidates = [{"ad_id": f"ad-{ad}", "price": 1.5 + int(ad), **unread} for ad in ads]
        bodies.append(msgspec.json.encode({"context": context, "candidates": candidates, "top_k": 10}))
    return bodies


def serve(workspace: Workspace, name: str) -> None:
    state = deployments.State(champion=name)
    deployments.change(
        workspace.storage,
        deployments.current(workspace.ledger),
        "promote",
        state,
        actor="benchmark",
        reason="",
    )


def main() -> None:
    options = harness.options(__doc__).parse_args()
    spent: dict[str, list[float]] = {kind: [] for kind in KINDS}
    with tempfile.TemporaryDirectory(prefix="clickgate-bench-") as folder, redirect_stdout(sys.stderr):
        workspace, names, log = build(Path(folder))
        serve(workspace, names["plain"])
        with process.started(workspace.storage, workspace.config.serving, variables=ONE_THREAD) as server:
            harness.check(process.wait_until_ready(server), "the service did not start")
            client = Contender(server, connections=1)
            for turn in range(ROUNDS + 1):
                for kind, name in names.items():
                    bodies = requests(log, turn, with_unread=kind == "unread_column")
                    serve(workspace, name)
                    while msgspec.json.decode(client.send(bodies[:1])[0][1])["version"] != name:
                        time.sleep(0.1)
                    answers = client.send(bodies[1:])
                    spent[kind] += [1e3 * seconds for seconds, _ in answers] if turn else []
    medians = {kind: median(found) for kind, found in spent.items()}
    ratios = {kind: found / medians["plain"] for kind, found in medians.items() if kind != "plain"}
    harness.report(ratios, {"median_ms": medians}, as_json=options.json)


if __name__ == "__main__":
    main()
