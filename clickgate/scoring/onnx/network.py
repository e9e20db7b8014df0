"""A compiled model's weights as ONNX operators: feature ids and values in, each row's logits out."""

from itertools import count, takewhile

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from clickgate.features.encoding.encoder import Encoder
from clickgate.scoring import matrices, table
from clickgate.scoring.compile import DeepFwFMWeights, without_dead_neurons
from clickgate.scoring.file import Tensors, section
from clickgate.scoring.onnx.graph import Graph


def logits(graph: Graph, tensors: Tensors, encoder: Encoder, ids: str, values: str) -> str:
    if "graph" not in tensors:
        return _deepfwfm(graph, tensors, encoder, ids, values)
    stored = onnx.load_from_string(tensors["graph"].tobytes())
    _drop_dead_neurons(stored)
    return graph.include(stored, {"ids": ids, "values": values})


def _deepfwfm(graph: Graph, tensors: Tensors, encoder: Encoder, ids: str, values: str) -> str:
    """The logit, as the native kernel computes it. Compiling has already dropped the dead neurons."""
    cells = table.unpacked(section("table", tensors), encoder.feature_count)
    slots = graph.add("Cast", graph.add("Gather", cells, ids), to=TensorProto.FLOAT)
    slots = graph.add("Mul", slots, tensors["table.scales"])
    if encoder.histories:
        values = _attended(graph, tensors, encoder, slots, values)
    slots = graph.add("Mul", slots, graph.add("Unsqueeze", values, [2]))
    fields = slots
    if len(encoder.slot_fields) > len(encoder.fields):
        fields = graph.add(
            "MatMul", np.eye(len(encoder.fields), dtype=np.float32)[:, encoder.slot_fields], slots
        )
    state = graph.add("Flatten", fields)
    terms = [tensors["bias"], graph.add("MatMul", state, tensors["direct"].T)]
    if (pairs := matrices.from_tensors(section("pairs", tensors))).any():
        embeddings = graph.add("Slice", fields, [0], tensors["embedding_size"], [2])
        if pairs.ndim == 3:  # Each objective has its own.
            embeddings = graph.add("Unsqueeze", embeddings, [1])
        products = graph.add("Mul", embeddings, graph.add("MatMul", pairs, embeddings))
        terms.append(graph.add("ReduceSum", products, [-2, -1], keepdims=0))
    for layer in takewhile(bool, (section(f"layer{index}", tensors) for index in count())):
        state = graph.add(
            "Relu", graph.add("Gemm", state, matrices.from_tensors(layer), layer["bias"], transB=1)
        )
    if "output" in tensors:
        terms.append(graph.add("MatMul", state, tensors["output"].T))
    return str(graph.add("Sum", *terms))


def _attended(graph: Graph, tensors: Tensors, encoder: Encoder, slots: str, values: str) -> str:
    """`values`, with the shares that attention gives in each history's slots. See `models/attention.py`."""
    embeddings, parts, done = graph.add("Slice", slots, [0], tensors["embedding_size"], [2]), list[str](), 0
    for (field, listed), (sharpness, decay) in zip(
        encoder.histories.items(), tensors["attention"], strict=True
    ):
        own, candidate = (np.flatnonzero(encoder.slot_fields == one) for one in (field, listed))
        products = graph.add("Mul", *(graph.add("Gather", embeddings, at, axis=1) for at in (own, candidate)))
        likeness = graph.add("ReduceSum", products, [2], keepdims=0)
        recency = -decay * np.log1p(np.arange(len(own), dtype=np.float32))
        logits = graph.add("Add", graph.add("Mul", likeness, sharpness), recency)
        is_item = graph.add("Greater", graph.add("Gather", values, own, axis=1), np.float32(0))
        shares = graph.add("Softmax", graph.add("Where", is_item, logits, np.float32(-np.inf)), axis=1)
        parts += graph.add("Slice", values, [done], own[:1], [1]), shares
        done = own[-1] + 1
    rest = graph.add("Slice", values, [done], [len(encoder.slot_fields)], [1])
    return str(graph.add("Concat", *parts, rest, axis=1))


def _drop_dead_neurons(model: onnx.ModelProto) -> None:
    """Take the dead neurons out of a traced network's MLP, whose weights keep their names from torch."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    depth = sum(name.startswith("mlp.weights.") for name in stored)
    names = [
        *(f"mlp.{part}.{index}" for index in range(depth) for part in ("weights", "biases")),
        "mlp.output",
    ]
    if not all(name in stored for name in names) or len(stored["mlp.output"].dims) > 1:
        return
    *parts, output = (numpy_helper.to_array(stored[name]) for name in names)
    nothing = np.empty((0, 0))
    layers = list(zip(parts[::2], parts[1::2], strict=True))
    alive = without_dead_neurons(DeepFwFMWeights(0.0, None, nothing, nothing, nothing, layers, output))
    if alive.output is None:
        return
    # One neuron that always gives 1 stands for all the constant ones.
    *earlier, (matrix, bias) = alive.layers
    last = np.pad(matrix, [(0, 1), (0, 0)]), np.append(bias, 1)
    arrays = [*(part for layer in (*earlier, last) for part in layer), np.append(alive.output, alive.bias)]
    for name, array in zip(names, arrays, strict=True):
        stored[name].CopyFrom(numpy_helper.from_array(array.astype(np.float32), name))
