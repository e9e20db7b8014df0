"""The peer: `/rank` as a competent team would write it with BentoML, Feast and ONNX Runtime.

It has our replicas and our cache, one Feast call for a view's misses, the context encoded once,
no data frame, no access log, and a buffered prediction log of the returned candidates only.
"""

import json
import os
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import bentoml
import numpy as np
from numpy.typing import NDArray

from clickgate.features.views import View, views
from clickgate.serving.lookup.cache import Cache
from clickgate.workflows.workspace import Workspace


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, tracing={"excluded_urls": ".*"})
class Peer:
    def __init__(self) -> None:
        import polars as pl
        from safetensors.numpy import load_file

        from benchmarks.inputs.served_workspace import PEER_ENCODING, PEER_GRAPH, PEER_VOCABULARY
        from clickgate.feature_repo.access import open_store
        from clickgate.features.published import published
        from clickgate.scoring.engines import onnx_session
        from clickgate.serving.lineup import POLL_SECONDS
        from clickgate.serving.lookup.online_state import OnlineState

        workspace = Workspace.open(Path(os.environ["CLICKGATE_WORKSPACE"]))
        schema, self.store = workspace.config.log_schema, open_store(workspace.storage, workspace.config)
        self.model = onnx_session((workspace.root / PEER_GRAPH).read_bytes())
        self.encoding = load_file(workspace.root / PEER_ENCODING)
        self.vocabulary = {
            field: dict(zip(table["value"], table["id"], strict=True))
            for (field,), table in pl.read_parquet(workspace.root / PEER_VOCABULARY).group_by("field")
        }
        self.names = [field.name for field in schema.fields]
        self.views, self.online = views(schema), OnlineState()

        def follow() -> None:
            if (new := published(workspace.ledger)) != self.online.published:
                self.online = self.online.after(new, workspace.files, workspace.config.serving)

        def keep_following() -> None:
            while True:
                time.sleep(POLL_SECONDS)
                follow()

        follow()
        threading.Thread(target=keep_following, daemon=True).start()
        self.log = (workspace.root / "peer-predictions.jsonl").open("a")

    @bentoml.api
    async def rank(
        self, context: dict[str, Any], candidates: list[dict[str, Any]], top_k: int
    ) -> dict[str, Any]:
        columns: dict[str, Any] = {name: [cell] for name, cell in context.items()}
        columns |= {name: [candidate[name] for candidate in candidates] for name in candidates[0]}
        for view in self.views:
            keys, held, width = columns[view.keys[0]], self.online.held[view.name], 1 + len(view.fields)
            if isinstance(held, Cache):
                cells: Any = zip(*self._features(view, held, keys), strict=True)
            else:
                flat = held.cells(keys)
                cells = [flat[first::width] for first in range(1, width)]
            columns |= zip((field.name for field in view.fields), cells, strict=True)
        ids = np.empty((len(candidates), len(self.names)), np.int32)
        for place, name in enumerate(self.names):
            ids[:, place] = self._ids(place, name, columns[name])
        scores = 1 / (1 + np.exp(-self.model.run(None, {"ids": ids})[0]))

        best = []
        for index in np.argsort(-scores)[:top_k].tolist():
            answer = {"index": index, "score": float(scores[index]), "impression_id": uuid.uuid4().hex}
            row = {name: cells[index % len(cells)] for name, cells in columns.items()}
            self.log.write(json.dumps(row | answer) + "\n")
            best.append(answer | {"candidate": candidates[index]})
        return {"candidates": best, "version": "v1"}

    def _features(self, view: View, cache: Cache, keys: list[str]) -> list[Any]:
        entries, read = cache.get(keys), {}
        if missing := [key for key, entry in zip(keys, entries, strict=True) if entry is None]:
            wanted = [f"{view.name}:{name}" for name in view.stored_names]
            found = self.store.get_online_features(wanted, {view.join_key: missing}).to_dict()
            read = dict(zip(missing, zip(*map(found.get, view.stored_names), strict=True), strict=True))
            cache.put(read)
        return [entry or read[key] for key, entry in zip(keys, entries, strict=True)]

    def _ids(self, place: int, name: str, cells: Any) -> NDArray[Any] | list[int]:
        unknown, missing = (int(self.encoding[kind][place]) for kind in ("unknown_ids", "missing_ids"))
        if name in self.vocabulary:
            known = self.vocabulary[name]
            return [missing if cell is None else known.get(cell, unknown) for cell in cells]
        numbers = np.asarray(cells, np.float64)
        buckets = missing + 1 + np.searchsorted(self.encoding[f"edges/{name}"], numbers)
        return np.where(np.isnan(numbers), missing, buckets)
