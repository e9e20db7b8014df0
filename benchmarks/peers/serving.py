"""The peer: `/rank` as one would first write it with BentoML, Feast, pandas and the dense torch model.

It is plain but not careless: one Feast call an entity, context encoded once, vectorised encoding, a traced
and frozen model, no access log, and a buffered prediction log of the returned candidates only.
"""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import bentoml
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clickgate.features.views import View, views
from clickgate.storage.workspace import Workspace


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Peer:
    def __init__(self) -> None:
        from safetensors.numpy import load_file

        from benchmarks.inputs.served_workspace import PEER_VOCABULARY, PEER_WEIGHTS
        from benchmarks.peers.scoring import dense_runtimes
        from clickgate.feature_repo.access import open_store
        from clickgate.scoring.compile import DeepFwFMWeights

        workspace = Workspace.open(Path(os.environ["CLICKGATE_WORKSPACE"]))
        self.schema, self.store = workspace.config.log_schema, open_store(workspace)
        self.tensors = tensors = load_file(workspace.root / PEER_WEIGHTS)
        layers = [(tensors[f"matrix{depth}"], tensors[f"bias{depth}"]) for depth in range(3)]
        parts = {name: tensors[name] for name in ("linear", "embeddings", "field_linear", "pairs", "output")}
        self.model = dense_runtimes(DeepFwFMWeights(tensors["bias"].item(), layers=layers, **parts))["torch"]
        self.vocabulary = {
            field: dict(zip(table["value"], table["id"], strict=True))
            for field, table in pd.read_parquet(workspace.root / PEER_VOCABULARY).groupby("field")
        }
        self.places = {field.name: place for place, field in enumerate(self.schema.fields)}
        self.user_view, self.item_view = sorted(views(self.schema), key=lambda view: view.entity != "user")
        self.log = (workspace.root / "peer-predictions.jsonl").open("a")

    @bentoml.api
    def rank(self, context: dict[str, Any], candidates: list[dict[str, Any]], top_k: int) -> dict[str, Any]:
        user = self._features(self.user_view, [context[self.user_view.keys[0]]])
        shared = context | {name: values[0] for name, values in user.items()}
        rows = pd.DataFrame(candidates)
        items = self._features(self.item_view, rows[self.item_view.keys[0]].tolist())
        rows = pd.concat([rows, pd.DataFrame(items)], axis=1)

        ids = np.empty((len(rows), len(self.places)), np.int32)
        for name, place in self.places.items():
            ids[:, place] = self._ids(name, rows[name].to_numpy() if name in rows else [shared.get(name)])
        rows["score"] = 1 / (1 + np.exp(-self.model(ids, np.ones(ids.shape, np.float32))))

        best = []
        for index, row in rows.nlargest(top_k, "score").to_dict("index").items():
            answer = {"index": index, "score": row["score"], "impression_id": uuid.uuid4().hex}
            self.log.write(json.dumps(shared | row | answer) + "\n")
            best.append(answer | {"candidate": candidates[index]})
        return {"candidates": best, "version": "v1"}

    def _features(self, view: View, keys: list[str]) -> dict[str, list[Any]]:
        wanted = [f"{view.name}:{name}" for name in view.stored_names]
        found = self.store.get_online_features(wanted, {view.join_key: keys}).to_dict()
        return {field.name: found[name] for field, name in zip(view.fields, view.stored_names, strict=True)}

    def _ids(self, name: str, cells: Any) -> NDArray[Any] | list[int]:
        unknown, missing = (self.tensors[kind][self.places[name]] for kind in ("unknown_ids", "missing_ids"))
        if name in self.vocabulary:
            known = self.vocabulary[name]
            return [missing if cell is None else known.get(cell, unknown) for cell in cells]
        numbers = np.asarray(cells, np.float64)
        buckets = missing + 1 + np.searchsorted(self.tensors[f"edges/{name}"], numbers)
        return np.where(np.isnan(numbers), missing, buckets)
