"""torch-rechub's MMoE, on the rows that we train on and with our encoder's ids."""

import copy
import itertools

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models.multi_task import MMOE

from clickgate.config.encoding import Encoding
from clickgate.features.encoding.encoder import Encoder
from clickgate.objectives.metrics import auc
from clickgate.training.data.dataset import Dataset

GRID = [{"decay": decay, "rate": rate} for decay, rate in itertools.product((1e-4, 1e-3, 1e-2), (1e-3, 3e-3))]
_BATCH, _MOST_EPOCHS, _PATIENCE, _EMBEDDING_SIZE = 1024, 12, 2, 10


class PeerMMoE:
    """It stops on the mean validation AUC of all objectives, which is also what chooses among `GRID`."""

    def __init__(self, dataset: Dataset, test: pl.DataFrame) -> None:
        self._encoder = Encoder.fit(dataset.scan("train"), dataset.schema.fields, Encoding())
        frames = dataset.scan("train").collect(), dataset.scan("validation").collect(), test
        labels = [objective.column for objective in dataset.objectives]
        self._train, self._validation, self._test = (
            (self._inputs(frame), torch.tensor(frame[labels].to_numpy())) for frame in frames
        )

    def fit_and_score(self, seed: int, decay: float, rate: float) -> tuple[float, NDArray]:
        """The best mean validation AUC, and that epoch's scores of the test rows: [objectives, rows]."""
        torch.manual_seed(seed)
        (inputs, labels), model = self._train, self._new_model()
        optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
        best, best_epoch, kept = 0.0, 0, model
        for epoch in range(_MOST_EPOCHS):
            for picked in torch.randperm(len(labels)).tensor_split(len(labels) // _BATCH):
                scores = model.train()({name: column[picked] for name, column in inputs.items()})
                optimiser.zero_grad()
                torch.nn.functional.binary_cross_entropy(scores, labels[picked]).backward()
                optimiser.step()
            found = float(np.mean([*map(auc, self._validation[1].T, _scores(model, self._validation[0]))]))
            if found > best:
                best, best_epoch, kept = found, epoch, copy.deepcopy(model)
            elif epoch - best_epoch >= _PATIENCE:
                break
        return best, _scores(kept, self._test[0])

    def _inputs(self, frame: pl.DataFrame) -> dict[str, Tensor]:
        """Id 0 of each field is padding."""
        encoder, (ids, values) = self._encoder, self._encoder.encode(frame)
        local = torch.from_numpy((ids - encoder.offsets[encoder.slot_fields] + 1) * (values != 0))
        return {
            f"field{f}": local[:, encoder.slot_fields == f].squeeze(1) for f in range(len(encoder.fields))
        }

    def _new_model(self) -> MMOE:
        (inputs, labels), features = self._train, []
        for (name, column), size in zip(inputs.items(), np.diff(self._encoder.offsets).tolist(), strict=True):
            kind = SparseFeature if column.ndim == 1 else SequenceFeature
            features.append(
                kind(name, size + 1, _EMBEDDING_SIZE, padding_idx=0, initializer=RandomNormal(0, 0.01))
            )
        count = labels.shape[1]
        return MMOE(
            features,
            ["classification"] * count,
            4,
            {"dims": [128, 64], "dropout": 0.1},
            [{"dims": [32]}] * count,
        )


@torch.no_grad()
def _scores(model: MMOE, inputs: dict[str, Tensor]) -> NDArray:
    return np.asarray(model.eval()(inputs).numpy().T)
