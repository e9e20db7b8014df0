"""The dense DeepFwFM on ONNX Runtime and on torch, written as matrix products so that each is at its best."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clickgate.scoring.compile import DeepFwFMWeights
from clickgate.scoring.engines import onnx_session

Scorer = Callable[[NDArray[np.int32], NDArray[np.float32]], NDArray[Any]]


class _Dense(nn.Module):
    """For single-valued fields. Zeros among the weights cost it as much as any other number."""

    def __init__(self, weights: DeepFwFMWeights) -> None:
        super().__init__()
        assert weights.output is not None and weights.linear is not None
        self.embeddings, self.linear = _constant(weights.embeddings), _constant(weights.linear[:, None])
        self.field_linear, self.pairs = _constant(weights.field_linear), _constant(np.triu(weights.pairs, 1))
        layers = []
        for matrix, bias in (*weights.layers, (weights.output[None], np.array([weights.bias]))):
            layer = nn.Linear(*reversed(matrix.shape))
            layer.weight, layer.bias = _constant(matrix), _constant(bias)
            layers += [layer, nn.ReLU(inplace=True)]
        self.mlp = nn.Sequential(*layers[:-1])

    def forward(self, ids: Tensor, values: Tensor) -> Tensor:
        embedded = nn.functional.embedding(ids, self.embeddings) * values.unsqueeze(2)
        linear = (nn.functional.embedding(ids, self.linear).flatten(1) * values).sum(1)
        shallow = ((self.pairs @ embedded + self.field_linear) * embedded).flatten(1).sum(1)
        return linear + shallow + self.mlp(embedded.flatten(1)).flatten()


def _constant(array: NDArray[Any]) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, dtype=torch.float32), requires_grad=False)


def dense_runtimes(weights: DeepFwFMWeights) -> dict[str, Scorer]:
    """Each on one thread: ONNX Runtime with all its graph optimisations, and torch traced and frozen."""
    torch.set_num_threads(1)
    model, graph, shape = _Dense(weights).eval(), io.BytesIO(), (2, len(weights.pairs))
    example = torch.zeros(shape, dtype=torch.int32), torch.ones(shape)
    with warnings.catch_warnings(action="ignore"):
        names = ["ids", "values"]
        axes = {name: {0: "rows"} for name in names}
        torch.onnx.export(model, example, graph, input_names=names, dynamic_axes=axes, dynamo=False)  # type: ignore[arg-type]
        frozen = torch.jit.freeze(torch.jit.trace(model, example))
    session = onnx_session(graph.getvalue())

    def on_torch(ids: NDArray[np.int32], values: NDArray[np.float32]) -> NDArray[Any]:
        with torch.inference_mode():
            return frozen(torch.from_numpy(ids), torch.from_numpy(values)).numpy()

    return {
        "onnxruntime": lambda ids, values: session.run(None, {"ids": ids, "values": values})[0],
        "torch": on_torch,
    }
