"""A Criteo-shaped model with fields from a request's context, its candidates, side tables and counts."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
import yaml
from safetensors.numpy import save_file

from benchmarks.inputs import shaped_logs
from benchmarks.inputs.manifests import untrained
from benchmarks.inputs.random_models import World
from benchmarks.inputs.shaped_logs import CRITEO
from clickgate.config.encoding import Encoding
from clickgate.config.schema import TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.registry import deployments, versions
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.workspace import Workspace

CANDIDATES, TOP_K = 200, 10
USER, ITEM, BID = "C7", "C26", "I9"  # 12,000 users and 45,000 items
ENTITIES: dict[str, dict[str, Any]] = {
    "user": {"key": USER, "numeric": ["I7", "I8"], "categorical": ["C1", "C2", "C3", "C5"]},
    "item": {
        "key": ITEM,
        "numeric": ["I10", "I11", "I12", "I13"],
        "categorical": ["C18", "C19", "C20", "C21", "C22", "C23", "C24", "C25"],
    },
}
PEER_GRAPH, PEER_ENCODING, PEER_VOCABULARY = "peer.onnx", "peer.safetensors", "peer.parquet"
_LOGGED_ROWS = 80_000
"""One a second, so nearly a day's."""
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def build(folder: Path, *, counts: bool = True) -> tuple[Workspace, dict[str, pl.Series]]:
    """A workspace with a champion at D-99 R-95 F-40 and a filled Feast, and each entity's keys by rank."""
    stored = {name for entity in ENTITIES.values() for name in (*entity["numeric"], *entity["categorical"])}
    whole = CRITEO.schema.columns
    columns = {
        "label": "label",
        "user": USER,
        "item": ITEM,
        "numeric": [name for name in whole.numeric if name not in stored],
        "categorical": [name for name in whole.categorical if name not in stored],
    }
    entities: dict[str, Any] = {
        name: entity | ({"counts": {}} if counts else {}) for name, entity in ENTITIES.items()
    }
    # A reply without its features would be cheaper and void the run, so the store is always waited for.
    settings = {"columns": columns, "entities": entities, "serving": {"store_timeout_ms": 30_000}}
    workspace = Workspace.create(folder, yaml.safe_dump(settings))
    values = shaped_logs.every_value(CRITEO)
    keys = {name: values[entity["key"]].unique(maintain_order=True) for name, entity in ENTITIES.items()}
    for name, entity in ENTITIES.items():
        side = shaped_logs.rows(CRITEO, len(keys[name])).select(*entity["numeric"], *entity["categorical"])
        side = side.with_columns(keys[name], pl.lit(_BEGINNING).alias(TIME))
        partitions.append(workspace.storage, partitions.side_table(name), side)
    schema, log = workspace.config.log_schema, shaped_logs.rows(CRITEO, _LOGGED_ROWS).drop(stored)
    log = log.with_columns(pl.col(TIME) + (workspace.now() - timedelta(hours=27) - _BEGINNING))
    partitions.append(workspace.storage, partitions.LOG, log)
    FeastStore(workspace.storage, workspace.config).publish()

    if counts:
        counted = (
            FeastStore(workspace.storage, workspace.config)
            .join(log.tail(5_000), schema)
            .drop(*log.columns, *stored)
        )
        values = values.hstack(counted.sample(values.height, with_replacement=True, seed=0))
    encoder = Encoder.fit(values.lazy(), schema.fields, Encoding(min_count=1))
    weights = World.around(encoder, CRITEO, 1).masked(0.99, 0.95, 0.4)
    _promote(workspace, encoder, weights)
    _export_for_peer(folder, encoder, weights, values)
    return workspace, keys


def requests(workspace: Workspace, keys: dict[str, pl.Series], count: int) -> list[bytes]:
    """Users and items follow Zipf's law; no item is a candidate twice in one request."""
    random = np.random.default_rng(0)
    own = [name for name, _ in workspace.config.log_schema.log_fields if name not in (ITEM, BID)]
    items, bodies = keys["item"].to_list(), []
    for context in shaped_logs.rows(CRITEO, count, seed=1).select(own).iter_rows(named=True):
        drawn = dict.fromkeys(shaped_logs.long_tailed(random, len(items), 4 * CANDIDATES).tolist())
        bids = random.lognormal(2, 1, CANDIDATES).round(2).tolist()
        candidates = [{ITEM: items[rank], BID: bid} for rank, bid in zip(drawn, bids, strict=False)]
        bodies.append(msgspec.json.encode({"context": context, "candidates": candidates, "top_k": TOP_K}))
    return bodies


def _promote(workspace: Workspace, encoder: Encoder, weights: DeepFwFMWeights) -> None:
    schema, path = workspace.config.log_schema, workspace.root / MODEL_FILE
    write_deepfwfm(path, schema, encoder, weights, family="deepfwfm")
    manifest = untrained("deepfwfm", schema, _BEGINNING)
    state = deployments.State(
        champion=versions.register(workspace.storage, {MODEL_FILE: path}, manifest, "random").name
    )
    deployments.change(
        workspace.storage, deployments.Deployment(), "promote", state, actor="benchmark", reason=""
    )


def _export_for_peer(folder: Path, encoder: Encoder, weights: DeepFwFMWeights, values: pl.DataFrame) -> None:
    """The same weights as a dense graph, and the same vocabulary as a plain table, so that scores agree."""
    from benchmarks.peers.scoring import dense_graph

    (folder / PEER_GRAPH).write_bytes(dense_graph(weights))
    tensors = {"unknown_ids": encoder.unknown_ids, "missing_ids": encoder.missing_ids}
    edges, ids, vocabulary = encoder.to_tensors()["edges"], encoder.encode(values).ids, []
    for place, (name, kind) in enumerate(encoder.fields):
        if kind == "numeric":
            buckets = encoder.offsets[place + 1] - encoder.missing_ids[place] - 1
            tensors[f"edges/{name}"], edges = np.split(edges, [buckets])
        else:
            known = pl.DataFrame({"value": values[name], "id": ids[:, place]}).unique()
            vocabulary.append(known.with_columns(field=pl.lit(name)))
    save_file(tensors, folder / PEER_ENCODING)
    pl.concat(vocabulary).write_parquet(folder / PEER_VOCABULARY)
