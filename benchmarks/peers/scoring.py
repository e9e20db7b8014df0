"""The dense DeepFwFM on ONNX Runtime and on OpenVINO, in full and reduced precision, each on one thread."""

import io
import logging
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clickgate.scoring.compile import DeepFwFMWeights
from clickgate.scoring.engines import onnx_session

Scorer = Callable[[NDArray[np.int32], NDArray[np.float32]], NDArray[Any]]
EXACT = ("onnxruntime", "openvino")
"""The runtimes that compute in float32."""


class _Dense(nn.Module):
    """As matrix products. Like the kernel, it multiplies by no value where all of them are 1."""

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

    def forward(self, ids: Tensor) -> Tensor:
        embedded = nn.functional.embedding(ids, self.embeddings)
        linear = nn.functional.embedding(ids, self.linear).flatten(1).sum(1)
        shallow = ((self.pairs @ embedded + self.field_linear) * embedded).flatten(1).sum(1)
        return linear + shallow + self.mlp(embedded.flatten(1)).flatten()


def _constant(array: NDArray[Any]) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, dtype=torch.float32), requires_grad=False)


def dense_graph(weights: DeepFwFMWeights) -> bytes:
    """In ONNX, for single-valued fields. Zeros among the weights cost it as much as any other number."""
    graph: Any = io.BytesIO()
    example = (torch.zeros((2, len(weights.pairs)), dtype=torch.int32),)
    with warnings.catch_warnings(action="ignore"):
        axes = {"ids": {0: "rows"}}
        torch.onnx.export(
            _Dense(weights), example, graph, input_names=["ids"], dynamic_axes=axes, dynamo=False
        )
    return graph.getvalue()


def dense_runtimes(weights: DeepFwFMWeights) -> dict[str, Scorer]:
    import openvino

    graph, core = dense_graph(weights), openvino.Core()
    runtimes = {
        "onnxruntime": _on_onnx_runtime(graph),
        "onnxruntime_int8": _on_onnx_runtime(_in_int8(graph)),
        "openvino": _on_openvino(core, graph, "f32"),
    }
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        runtimes["openvino_bfloat16"] = _on_openvino(core, graph, "bf16")
    return runtimes


def _on_onnx_runtime(graph: bytes) -> Scorer:
    session = onnx_session(graph)
    return lambda ids, _: session.run(None, {"ids": ids})[0]


def _in_int8(graph: bytes) -> bytes:
    """The MLP's weights, and its activations as they come."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)
        quantize_dynamic(onnx.load_from_string(graph), target, op_types_to_quantize=["MatMul"])
        return target.read_bytes()


def _on_openvino(core: Any, graph: bytes, precision: str) -> Scorer:
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    return lambda ids, _: request.infer([ids], share_inputs=True, share_outputs=True)[0]
