"""From torch weights to the compiled model that is judged and served."""

import io
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from clickgate.config.pruning import Precision
from clickgate.models.attention import Attention
from clickgate.models.mlp import Mlp
from clickgate.models.network import Network
from clickgate.models.parts import FieldPairs, SummedPairs
from clickgate.models.weights import Trained
from clickgate.objectives import by_objective
from clickgate.scoring.compile import DeepFwFMWeights, rounded_to, write_deepfwfm, write_onnx

_KERNEL_FAMILIES = ("lr", "fm", "fwfm", "deepfm", "deepfwfm")
"""The families that the native kernel scores: DeepFwFM and its special cases."""


def compile_model(model: Trained, target: Path) -> None:
    family, curvature = model.network.shape.family, model.evidence.get("curvature")
    information = None if curvature is None else by_objective(curvature)[0]
    if family in _KERNEL_FAMILIES:
        weights = as_deepfwfm(model.network)
        write_deepfwfm(
            target,
            model.schema,
            model.encoder,
            weights,
            family=family,
            precision=model.precision,
            information=information,
        )
    else:
        write_onnx(
            target,
            model.schema,
            model.encoder,
            _as_onnx(model.network),
            family=family,
            information=information,
        )


def round_tables(network: Network, precision: Precision) -> Precision:
    """Round the tables as the compiled model will. Returns what they are held in: ONNX keeps float32."""
    tables = network.named_tables()
    if precision == "float32" or network.shape.family not in _KERNEL_FAMILIES:
        return "float32"
    rounded = rounded_to(as_deepfwfm(network), precision)
    if network.embedded:
        tables["embeddings"].weight.copy_(torch.tensor(rounded.embeddings))
    if rounded.linear is not None:
        tables["linear"].weight.copy_(
            torch.tensor(rounded.linear).view(len(rounded.linear), -1) / network.scale.cpu()
        )
    return precision


def as_deepfwfm(network: Network) -> DeepFwFMWeights:
    """The weights as a DeepFwFM's, with the calibration folded into the last weight of each path."""
    shape, scale = network.shape, network.scale
    tables = {name: table.weight for name, table in network.named_tables().items()}
    embeddings = tables.get("embeddings", torch.zeros(shape.offsets[-1], 0))
    pairs, mlp = getattr(network, "pairs", None), getattr(network, "mlp", None)
    field_linear: Tensor
    if isinstance(pairs, FieldPairs):
        field_linear, strengths = pairs.field_linear, pairs.matrix()
    else:
        field_linear = scale.new_zeros(shape.fields, embeddings.shape[1])
        strengths = scale.new_full((shape.fields, shape.fields), float(network.embedded)).triu(1)
        if isinstance(pairs, SummedPairs) and pairs.shares is not None:
            strengths = pairs.shares[:, None, None] * strengths
    layers, output = [], None
    if isinstance(mlp, Mlp):
        layers = [(_array(w), _array(b)) for w, b in zip(mlp.weights, mlp.biases, strict=True)]
        output = _array(scale[..., None] * mlp.output)
    attention = [
        torch.stack(one.sharpness_and_decay()) for one in network.modules() if isinstance(one, Attention)
    ]
    return DeepFwFMWeights(
        bias=_array(network.shift + scale * network.bias),
        linear=_array(scale * tables["linear"].view(-1, *shape.heads)) if "linear" in tables else None,
        embeddings=_array(embeddings),
        field_linear=_array(scale[..., None, None] * field_linear),
        pairs=_array(scale[..., None, None] * strengths),
        layers=layers,
        output=output,
        attention=_array(torch.stack(attention)) if attention else None,
    )


def _as_onnx(network: Network) -> bytes:
    shape, device = (2, len(network.shape.slot_fields)), network.bias.device
    example = torch.zeros(shape, dtype=torch.int32, device=device), torch.ones(shape, device=device)
    buffer = io.BytesIO()
    # The tracing exporter is deprecated, but its successor needs another package and takes many seconds.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            example,
            buffer,  # type: ignore[arg-type]
            input_names=["ids", "values"],
            output_names=["logit"],
            dynamic_axes={name: {0: "rows"} for name in ("ids", "values", "logit")},
            dynamo=False,
        )
    return buffer.getvalue()


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
