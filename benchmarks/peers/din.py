"""torch-rechub's DIN, on the rows that we train on and with our encoder's ids. It reads one history."""

import copy
import io
import warnings
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models.ranking import DIN

from clickgate.config.encoding import Encoding
from clickgate.config.schema import LABEL
from clickgate.features.encoding.encoder import Encoder
from clickgate.objectives.metrics import auc
from clickgate.training.data.dataset import Dataset

_BATCH, _MOST_EPOCHS, _PATIENCE, _RATE = 512, 12, 2, 2e-3


class PeerDin:
    def __init__(self, dataset: Dataset, embedding_size: int) -> None:
        schema, self._size = dataset.schema, embedding_size
        self._encoder = Encoder.fit(dataset.scan("train"), schema.fields, Encoding(), schema.histories)
        [(self._history, self._listed)] = self._encoder.histories.items()
        train, self._validation = (dataset.scan(part).collect() for part in ("train", "validation"))
        self._train, self._labels = self.inputs(train), torch.tensor(train[LABEL].to_numpy())

    def fit(self, seed: int, decay: float) -> tuple[float, DIN]:
        """The best validation AUC, and the model of that epoch."""
        torch.manual_seed(seed)
        model, labels = self.new_model(), self._labels
        optimiser = torch.optim.Adam(model.parameters(), _RATE, weight_decay=decay, fused=True)
        best, best_epoch, kept = 0.0, 0, model
        for epoch in range(_MOST_EPOCHS):
            for picked in torch.randperm(len(labels)).tensor_split(len(labels) // _BATCH):
                scores = model.train()({name: column[picked] for name, column in self._train.items()})
                optimiser.zero_grad()
                torch.nn.functional.binary_cross_entropy(scores, labels[picked]).backward()
                optimiser.step()
            found = auc(self._validation[LABEL].to_numpy(), self.scores(model, self._validation))
            if found > best:
                best, best_epoch, kept = found, epoch, copy.deepcopy(model)
            elif epoch - best_epoch >= _PATIENCE:
                break
        return best, kept

    @torch.no_grad()
    def scores(self, model: DIN, rows: pl.DataFrame) -> NDArray:
        return np.concatenate([model.eval()(self.inputs(some)).numpy() for some in rows.iter_slices(_BATCH)])

    def inputs(self, rows: pl.DataFrame) -> dict[str, Tensor]:
        """Id 0 of each field is padding. The history has the ids of its items' field, or else padding."""
        encoder, (ids, values) = self._encoder, self._encoder.encode(rows)
        fields, is_history = encoder.slot_fields, encoder.slot_fields == self._history
        owners = np.where(is_history, self._listed, fields)
        is_own = (ids >= encoder.offsets[owners]) & (ids < encoder.offsets[owners + 1]) & (values != 0)
        local = torch.from_numpy((ids - encoder.offsets[owners] + 1) * is_own)
        return {f"field{f}": local[:, fields == f].squeeze(1) for f in range(len(encoder.fields))}

    def new_model(self) -> DIN:
        features: dict[int, Any] = {}
        for place, size in enumerate(np.diff(self._encoder.offsets).tolist()):
            name, start = f"field{place}", RandomNormal(0, 0.01)
            kind = SparseFeature if self._train[name].ndim == 1 else SequenceFeature
            features[place] = kind(name, size + 1, self._size, padding_idx=0, initializer=start)
        target, history = features.pop(self._listed), features.pop(self._history)
        history.shared_with, history.pooling = target.name, "concat"
        # It needs a further feature, and the candidate is one where there is no other.
        others = list(features.values()) or [target]
        return DIN(others, [history], [target], {"dims": [256, 128], "dropout": 0.2}, {"dims": [36]})

    def as_onnx(self, model: DIN, example: dict[str, Tensor]) -> bytes:
        """For as many rows as `example` has, which lets ONNX Runtime fold the most."""
        graph: Any = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model.eval(), (example, {}), graph, input_names=list(example), dynamo=False)
        return graph.getvalue()
