"""A Criteo-shaped model with fields from a request's context, its candidates, side tables and counts."""

import uuid
from collections.abc import Sequence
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
USER, ITEM, BID = "C7", "C26", "I9"
SMALL = 12_000, 45_000
"""The users and the items that the model has embeddings for."""
ENTITIES: dict[str, dict[str, Any]] = {
    "user": {"key": USER, "numeric": ["I7", "I8"], "categorical": ["C1", "C2", "C3", "C5"]},
    "item": {
        "key": ITEM,
        "numeric": ["I10", "I11", "I12", "I13"],
        "categorical": ["C18", "C19", "C20", "C21", "C22", "C23", "C24", "C25"],
    },
}
PEER_GRAPH, PEER_ENCODING, PEER_VOCABULARY = "peer.onnx", "peer.safetensors", "peer.parquet"
_STORED = [name for entity in ENTITIES.values() for name in (*entity["numeric"], *entity["categorical"])]
_LOGGED_ROWS, _CHANGED_ROWS, _ROWS_AT_ONCE = 80_000, 10_000, 500_000
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


class ServedWorld:
    """A workspace with a champion at D-99 R-95 F-40 and a filled Feast, and the traffic that it gets."""

    def __init__(self, folder: Path, sizes: Sequence[int], redis: str | None = None) -> None:
        """`sizes` are the numbers of users and items. The model knows the first `SMALL` of them."""
        self.workspace = workspace = Workspace.create(folder, yaml.safe_dump(_settings(redis)))
        self._random, values = np.random.default_rng(0), shaped_logs.every_value(CRITEO)
        self._keys: dict[str, pl.Series] = {}
        for (name, entity), size in zip(ENTITIES.items(), sizes, strict=True):
            known = values[entity["key"]].unique(maintain_order=True)
            others = pl.int_range(len(known), size, eager=True).cast(pl.String).str.zfill(8) + "x"
            self._keys[name] = known.append(others)
            for keys in self._keys[name].to_frame().iter_slices(_ROWS_AT_ONCE):
                self._deliver_side_rows(name, keys.to_series(), _BEGINNING)
        log = self._deliver_log(_LOGGED_ROWS, workspace.now() - timedelta(hours=27))
        store, schema = FeastStore(workspace.storage, workspace.config), workspace.config.log_schema
        store.publish()
        counted = store.join(log.tail(5_000), schema).drop(*log.columns, *_STORED)
        values = values.hstack(counted.sample(values.height, with_replacement=True, seed=0))
        encoder = Encoder.fit(values.lazy(), schema.fields, Encoding(min_count=1))
        weights = World.around(encoder, CRITEO, 1).masked(0.99, 0.95, 0.4)
        write_deepfwfm(folder / MODEL_FILE, schema, encoder, weights, family="deepfwfm")
        self.promote(self.register())
        _export_for_peer(folder, encoder, weights, values)

    def register(self) -> str:
        """Register the model as a new version."""
        manifest = untrained("deepfwfm", self.workspace.config.log_schema, _BEGINNING)
        files = {MODEL_FILE: self.workspace.root / MODEL_FILE}
        return versions.register(self.workspace.storage, files, manifest, uuid.uuid4().hex).name

    def promote(self, name: str) -> None:
        seen, state = deployments.current(self.workspace.ledger), deployments.State(champion=name)
        deployments.change(self.workspace.storage, seen, "promote", state, actor="benchmark", reason="")

    def deliver_changes(self) -> None:
        """Store more of the log, and new side rows for some users and items, so that every view changes."""
        self._deliver_log(_CHANGED_ROWS, self.workspace.now() - timedelta(hours=6))
        for name in ENTITIES:
            self._deliver_side_rows(name, self._drawn(name, _CHANGED_ROWS).unique(), self.workspace.now())

    def requests(self, count: int) -> list[bytes]:
        """Users and items follow Zipf's law; no item is a candidate twice in one request."""
        own = [name for name, _ in self.workspace.config.log_schema.log_fields if name not in (ITEM, BID)]
        contexts, bodies = self._rows(count).select(own).with_columns(self._drawn("user", count)), []
        for context in contexts.iter_rows(named=True):
            items = dict.fromkeys(self._drawn("item", 4 * CANDIDATES).to_list())
            bids = self._random.lognormal(2, 1, CANDIDATES).round(2).tolist()
            candidates = [{ITEM: item, BID: bid} for item, bid in zip(items, bids, strict=False)]
            bodies.append(msgspec.json.encode({"context": context, "candidates": candidates, "top_k": TOP_K}))
        return bodies

    def _rows(self, count: int) -> pl.DataFrame:
        return shaped_logs.rows(CRITEO, count, seed=int(self._random.integers(2**32)))

    def _drawn(self, entity: str, count: int) -> pl.Series:
        return self._keys[entity].gather(
            shaped_logs.long_tailed(self._random, len(self._keys[entity]), count)
        )

    def _deliver_side_rows(self, entity: str, keys: pl.Series, since: datetime) -> None:
        rows = self._rows(len(keys)).select(*ENTITIES[entity]["numeric"], *ENTITIES[entity]["categorical"])
        rows = rows.with_columns(keys, pl.lit(since).alias(TIME))
        partitions.append(self.workspace.storage, partitions.side_table(entity), rows)

    def _deliver_log(self, count: int, since: datetime) -> pl.DataFrame:
        """One row a second."""
        log = self._rows(count).drop(_STORED).with_columns(self._drawn(name, count) for name in ENTITIES)
        log = log.with_columns(pl.col(TIME) + (since - _BEGINNING))
        partitions.append(self.workspace.storage, partitions.LOG, log)
        return log


def _settings(redis: str | None) -> dict[str, Any]:
    whole = CRITEO.schema.columns
    columns = {
        "label": "label",
        "user": USER,
        "item": ITEM,
        "numeric": [name for name in whole.numeric if name not in _STORED],
        "categorical": [name for name in whole.categorical if name not in _STORED],
    }
    return {
        "columns": columns,
        "entities": {name: entity | {"counts": {}} for name, entity in ENTITIES.items()},
        "stores": {"online": redis},
        # A reply without its features would be cheaper and void the run, so the store is always waited for.
        "serving": {"store_timeout_ms": 30_000},
    }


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
