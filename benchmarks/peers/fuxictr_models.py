"""FuxiCTR's DeepFM and DCNv2. Its wheel lacks them, so they are put together from its layers and trainer."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import CrossNetV2, FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from numpy.typing import NDArray
from torch import Tensor

from clickgate.features.encoding.encoder import Encoded, Encoder

_LABEL = "label"
_EMBEDDING_SIZE = 10


class Loader:
    """Batches from memory, which is faster than FuxiCTR's own loaders. Id 0 of each field is padding."""

    def __init__(
        self, offsets: NDArray, slot_fields: NDArray, rows: Encoded, labels: NDArray, size: int, shuffle: bool
    ) -> None:
        local = torch.from_numpy((rows.ids - offsets[slot_fields] + 1) * (rows.values != 0))
        self.columns = {
            f"field{field}": local[:, slot_fields == field].squeeze(1) for field in range(len(offsets) - 1)
        } | {_LABEL: torch.tensor(labels)}
        self.rows, self.size, self.shuffle = len(labels), size, shuffle

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        order = torch.randperm(self.rows) if self.shuffle else torch.arange(self.rows)
        for picked in order.split(self.size):
            yield {name: column[picked] for name, column in self.columns.items()}


def feature_map(offsets: NDArray, slot_fields: NDArray) -> FeatureMap:
    features = FeatureMap("benchmark", "")
    for field, size in enumerate(np.diff(offsets).tolist()):
        spec: dict[str, Any] = {"type": "categorical", "source": "", "vocab_size": size + 1, "padding_idx": 0}
        if (slots := int((slot_fields == field).sum())) > 1:
            spec |= {"type": "sequence", "max_len": slots, "feature_encoder": "layers.MaskedAveragePooling()"}
        features.features[f"field{field}"] = spec
    features.labels, features.num_fields = [_LABEL], len(offsets) - 1
    return features


class Model(BaseModel):
    product_type = torch.float32
    """What the MLP's matrix products run in."""

    def __init__(
        self,
        name: str,
        features: FeatureMap,
        folder: Path,
        *,
        l2: float,
        dropout: float,
        hidden: list[int],
        rate: float = 0.001,
    ) -> None:
        super().__init__(
            features, embedding_regularizer=l2, verbose=0, model_root=str(folder), metrics=["AUC"]
        )
        (folder / features.dataset_id).mkdir(exist_ok=True)
        width = features.num_fields * _EMBEDDING_SIZE
        self.embedding = FeatureEmbedding(features, _EMBEDDING_SIZE)
        self.crossing = name == "DCNv2"
        if self.crossing:
            self.cross = CrossNetV2(width, 2)
            self.mlp = MLP_Block(width, hidden, dropout_rates=dropout)
            self.head = torch.nn.Linear(width + hidden[-1], 1)
        else:
            self.fm = FactorizationMachine(features)
            self.mlp = MLP_Block(width, hidden, output_dim=1, dropout_rates=dropout)
        self.compile("adam", "binary_crossentropy", rate)
        self.reset_parameters()

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        columns = self.get_inputs(inputs)
        embeddings = self.embedding(columns)
        flat = embeddings.flatten(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.product_type == torch.bfloat16):
            deep = self.mlp(flat).float()
        if self.crossing:
            logit = self.head(torch.cat([self.cross(flat), deep], 1))
        else:
            logit = self.fm(columns, embeddings) + deep
        return {"y_pred": self.output_activation(logit)}


def fit_and_score(
    name: str,
    encoder: Encoder,
    parts: list[tuple[Encoded, NDArray]],
    seed: int,
    *,
    width: float,
    layers: float,
    **settings: float,
) -> list[NDArray]:
    """Train on the first part, stop early on the second, and score all but the first."""
    torch.manual_seed(seed)
    layout = encoder.offsets, encoder.slot_fields
    train, *others = (Loader(*layout, *part, 1024, shuffle=part is parts[0]) for part in parts)
    with tempfile.TemporaryDirectory() as folder:
        model = Model(name, feature_map(*layout), Path(folder), hidden=[int(width)] * int(layers), **settings)
        model.fit(train, epochs=12, validation_data=others[0])
    return [model.predict(loader) for loader in others]
