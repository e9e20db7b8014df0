"""Turns trained weights into a compiled model file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError
from clickgate.features.encoding.encoder import Encoder
from clickgate.scoring import file, matrices, table
from clickgate.scoring.engines import ids_of_item

Floats = NDArray[np.floating[Any]]
Layer = tuple[Floats, Floats]


@dataclass(frozen=True)
class DeepFwFMWeights:
    """Pruned weights are exact zeros. With k = 0 it is logistic regression; with `pairs` of ones, an FM.

    With several objectives, `linear` has a column for each. `bias`, `field_linear`, `pairs` and `output` then
    have one more axis, in front.
    """

    bias: float | Floats
    linear: Floats | None
    """[features]"""
    embeddings: Floats
    """[features, k]"""
    field_linear: Floats
    """[fields, k]"""
    pairs: Floats
    """[fields, fields]; only i < j is read."""
    layers: Sequence[Layer]
    """(W[out, in], b[out]), each followed by a ReLU."""
    output: Floats | None
    """[the last layer's neurons]"""
    attention: Floats | None = None
    """[histories, 2]: each one's sharpness and decay."""


def write_deepfwfm(
    path: Path,
    schema: Schema,
    encoder: Encoder,
    weights: DeepFwFMWeights,
    *,
    family: str,
    precision: str = "float32",
    information: Floats | None = None,
) -> None:
    """`information` is each feature's, as `CompiledModel.information` defines it. Only the items' is kept."""
    _refuse_non_finite(weights)
    weights = without_dead_neurons(weights)
    fields, size = len(encoder.fields), weights.embeddings.shape[1]
    rows = _table(weights)
    # The kernel's inputs are whole rows of the table, so a linear weight is one more input of each field.
    heads, objectives = np.shape(weights.bias), np.size(weights.bias)
    direct = np.zeros((objectives, fields, rows.shape[1]), np.float32)
    direct[..., :size] = weights.field_linear
    if weights.linear is not None:
        direct[..., size:] = np.eye(objectives)[:, None]
        direct[:, list(encoder.histories), size:] = 0
    tensors = {
        "bias": np.array(weights.bias, np.float32).reshape(-1),
        "embedding_size": np.array([size]),
        "direct": direct.reshape(*heads, -1),
        **file.within("encoder", encoder.to_tensors()),
        **_of_items(schema, encoder, information),
        **file.within("table", table.to_tensors(rows, precision)),
        **file.within(
            "pairs", matrices.to_tensors(np.triu(weights.pairs, 1).astype(np.float32) * (size > 0))
        ),
    }
    for index, (matrix, bias) in enumerate(weights.layers):
        if index == 0:
            by_field = matrix.reshape(len(matrix), fields, size)
            matrix = np.pad(by_field, [(0, 0), (0, 0), (0, rows.shape[1] - size)]).reshape(len(matrix), -1)
        layer = {**matrices.to_tensors(matrix.astype(np.float32)), "bias": bias.astype(np.float32)}
        tensors |= file.within(f"layer{index}", layer)
    if weights.attention is not None:
        tensors["attention"] = weights.attention.astype(np.float32)
    if weights.output is not None:
        tensors["output"] = weights.output.astype(np.float32)
    file.write(path, file.Header(family=family, engine="fields", log_schema=schema), tensors)


def write_onnx(
    path: Path,
    schema: Schema,
    encoder: Encoder,
    onnx_bytes: bytes,
    *,
    family: str,
    information: Floats | None = None,
) -> None:
    """The graph takes `ids` and `values`, each [rows, slots], and returns each row's logits."""
    tensors = {"graph": np.frombuffer(onnx_bytes, np.uint8), **file.within("encoder", encoder.to_tensors())}
    tensors |= _of_items(schema, encoder, information)
    file.write(path, file.Header(family=family, engine="onnx", log_schema=schema), tensors)


def rounded_to(weights: DeepFwFMWeights, precision: str) -> DeepFwFMWeights:
    """The weights that a model compiled at `precision` scores with."""
    cells, scales = table.quantise(_table(weights), precision)
    rounded, size = cells.astype(np.float32) * scales, weights.embeddings.shape[1]
    linear = None if weights.linear is None else rounded[:, size:].reshape(weights.linear.shape).copy()
    return replace(weights, embeddings=rounded[:, :size].copy(), linear=linear)


def without_dead_neurons(weights: DeepFwFMWeights) -> DeepFwFMWeights:
    """The same function, without the neurons that are constant or that nothing reads."""
    if not weights.layers or weights.output is None:
        return replace(weights, layers=[], output=None)
    chain = [*weights.layers, (np.atleast_2d(weights.output), np.atleast_1d(weights.bias).astype(np.float64))]
    for index in range(len(chain) - 1):
        (matrix, bias), (following, following_bias) = chain[index : index + 2]
        varies = matrix.any(axis=1)
        if index:  # Its inputs are never negative, so without a positive weight or bias it never fires.
            varies &= (matrix > 0).any(axis=1) | (bias > 0)
        constant = following[:, ~varies].astype(np.float64) @ np.maximum(bias[~varies], 0)
        chain[index : index + 2] = (
            (matrix[varies], bias[varies]),
            (following[:, varies], following_bias + constant),
        )
    for index in reversed(range(len(chain) - 1)):
        (matrix, bias), (following, following_bias) = chain[index : index + 2]
        read = following.any(axis=0)
        chain[index : index + 2] = (matrix[read], bias[read]), (following[:, read], following_bias)
    *layers, (output, bias) = chain
    heads = np.shape(weights.bias)
    if not output.size:
        return replace(weights, bias=bias.reshape(heads)[()], layers=[], output=None)
    return replace(weights, bias=bias.reshape(heads)[()], layers=layers, output=output.reshape(*heads, -1))


def _of_items(schema: Schema, encoder: Encoder, information: Floats | None) -> dict[str, Floats]:
    if information is None or not (ids := ids_of_item(schema, encoder)):
        return {}
    return {"information": table.as_float16(information[ids.start : ids.stop])}


def _table(weights: DeepFwFMWeights) -> NDArray[np.float32]:
    linear = [] if weights.linear is None else [weights.linear.reshape(len(weights.linear), -1)]
    return np.concatenate([weights.embeddings, *linear], axis=1, dtype=np.float32)


def _refuse_non_finite(weights: DeepFwFMWeights) -> None:
    parts = [weights.bias, weights.linear, weights.embeddings, weights.field_linear, weights.pairs]
    parts += [weights.output, weights.attention, *(part for layer in weights.layers for part in layer)]
    if not all(np.isfinite(part).all() for part in parts if part is not None):
        raise ClickgateError("The model has weights that are not finite; train it again at a lower rate.")
