"""Builds an ONNX graph one operator at a time."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, ML_OPSET = 20, 3
"""The first opset that can split and match strings."""
_IR_VERSION = 9
_PREFIX = "clickgate/"
"""Keeps inner names apart from the inputs, which are named after the user's columns."""


class Graph:
    def __init__(self) -> None:
        self._proto = helper.make_graph([], "clickgate", [], [])
        self._numbers = count()

    def input(self, name: str, kind: int, shape: list[str | int]) -> str:
        self._proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def add(self, operator: str, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> Any:
        """The name of the result, or a list of them. An input that is not a name becomes a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        results = [self._new_name() for _ in range(outputs)]
        self._proto.node.append(helper.make_node(operator, names, results, domain=domain, **attributes))
        return results if outputs > 1 else results[0]

    def include(self, other: onnx.ModelProto, inputs: dict[str, str]) -> str:
        """Add another model's graph, fed by our values under its inputs' names. The name of its output."""
        if other.opset_import[0].version != OPSET:
            other = onnx.version_converter.convert_version(other, OPSET)
        inner = onnx.compose.add_prefix_graph(other.graph, prefix := f"{self._new_name()}/")
        for name, ours in inputs.items():
            self._proto.node.append(helper.make_node("Identity", [ours], [prefix + name]))
        self._proto.node.extend(inner.node)
        self._proto.initializer.extend(inner.initializer)
        return str(inner.output[0].name)

    def finish(self, results: dict[str, str]) -> onnx.ModelProto:
        """The model with these outputs, by their names. Each is a float for each row."""
        for name, result in results.items():
            self._proto.node.append(helper.make_node("Cast", [result], [name], to=onnx.TensorProto.FLOAT))
            self._proto.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows"]))
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        return helper.make_model(
            self._proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="clickgate"
        )

    def _constant(self, value: Any) -> str:
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name := self._new_name()))
        return name

    def _new_name(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"
