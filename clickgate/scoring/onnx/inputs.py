"""The encoder as ONNX operators: raw strings and numbers in, each slot's feature id and value out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from clickgate.features.encoding.encoder import Encoder
from clickgate.features.encoding.encoder_kernel import (
    FIRST_CATEGORIES,
    LARGEST_VALUE,
    LOG_SQUARED,
    MISSING,
    RESERVED_IDS,
    UNKNOWN,
)
from clickgate.ingestion.values.cells import BOOLEANS
from clickgate.scoring.onnx.graph import Graph
from clickgate.scoring.onnx.vocabulary import tables

Slots = tuple[str, str | None]
"""One field's ids, counted from its first, and its values (None for all ones). Each is [rows, its slots]."""


def encoded(
    graph: Graph,
    encoder: Encoder,
    categories: Mapping[str, list[str]],
    missing: Sequence[str],
    held: Mapping[str, str | float],
) -> tuple[str, str]:
    """What `encoder.encode` gives. Each field is an input by its name, but those `held` at one value."""
    kinds, slots, _ = encoder.to_tensors()["fields"].T.tolist()
    numbers = tables(encoder)
    raw = {
        name: _input(graph, name, kind, size)
        for (name, kind), size in zip(encoder.fields, slots, strict=True)
        if name not in held
    }
    one_a_row = graph.add("Concat", graph.add("Shape", next(iter(raw.values())), end=1), [1], axis=0)
    for name, value in held.items():
        raw[name] = graph.add(
            "Expand", np.array([[value]], object if isinstance(value, str) else float), one_a_row
        )
    fields: list[Slots] = []
    for index, (name, kind) in enumerate(encoder.fields):
        if kind == "numeric":
            fields.append(_number(graph, raw[name], numbers[name], kinds[index] == LOG_SQUARED))
        elif kind == "vector":
            fields.append(_vector(graph, raw[name], numbers[name]))
        elif kind == "multi":
            blanks = graph.add("Expand", np.full((1, slots[index]), "", object), one_a_row)
            padded = graph.add("Concat", raw[name], blanks, axis=1)
            owner = encoder.histories.get(index, index)
            shift = int(encoder.offsets[owner] - encoder.offsets[index])
            listed = _category(graph, padded, categories[encoder.fields[owner].name], missing, shift)
            if kinds[index] != FIRST_CATEGORIES:  # A history is read newest first, and a mean in any order.
                listed = graph.add("Slice", listed, [-1], [np.iinfo(np.int64).min], [1], [-1])
            fields.append(_first_present(graph, listed, slots[index]))
        else:
            fields.append((_category(graph, raw[name], categories[name], missing), None))
    ids = graph.add(
        "Add", graph.add("Concat", *(ids for ids, _ in fields), axis=1), encoder.offsets[encoder.slot_fields]
    )
    ones = graph.add("Expand", np.float32(1), one_a_row)
    values = graph.add("Concat", *(values or ones for _, values in fields), axis=1)
    return graph.add("Cast", ids, to=TensorProto.INT32), values


def _input(graph: Graph, name: str, kind: str, slots: int) -> str:
    if kind == "vector":
        return graph.input(name, TensorProto.FLOAT, ["rows", slots])
    if kind == "multi":
        return graph.input(name, TensorProto.STRING, ["rows", f"{name}_values"])
    given = graph.input(name, TensorProto.DOUBLE if kind == "numeric" else TensorProto.STRING, ["rows"])
    return str(graph.add("Unsqueeze", given, [1]))


def _number(graph: Graph, number: str, edges: np.ndarray, log_squared: bool) -> Slots:
    size = graph.add("Abs", number)
    is_finite = graph.add("Less", size, np.inf)
    below = graph.add("Cast", graph.add("Greater", number, edges), to=TensorProto.INT64)
    bucket = graph.add("Add", graph.add("ReduceSum", below, [1]), RESERVED_IDS)
    ids = graph.add("Where", is_finite, bucket, MISSING)
    if not log_squared:
        return ids, None
    log = graph.add("Log", size)
    large = graph.add("Mul", graph.add("Floor", graph.add("Mul", log, log)), graph.add("Sign", number))
    value = graph.add(
        "Where", is_finite, graph.add("Where", graph.add("Greater", size, 2.0), large, number), 1.0
    )
    return ids, graph.add("Cast", value, to=TensorProto.FLOAT)


def _vector(graph: Graph, numbers: str, scales: np.ndarray) -> Slots:
    """Each number has an id of its own. One that is not finite makes the whole vector missing."""
    finite = graph.add("Less", graph.add("Abs", numbers), np.float32(np.inf))
    lowest = graph.add("ReduceMin", graph.add("Cast", finite, to=TensorProto.FLOAT), [1])
    is_whole, limit = graph.add("Greater", lowest, np.float32(0)), np.float32(LARGEST_VALUE)
    scaled = graph.add("Clip", graph.add("Mul", numbers, scales.astype(np.float32)), -limit, limit)
    ids = graph.add("Where", is_whole, RESERVED_IDS + np.arange(len(scales)), MISSING)
    return ids, graph.add("Where", is_whole, scaled, np.eye(1, len(scales), dtype=np.float32))


def _category(graph: Graph, texts: str, known: list[str], missing: Sequence[str], shift: int = 0) -> str:
    """Each text's id. As in `cells.category`, " 7", "7" and "7.0" are one value, as are "True" and "true".

    `shift` leads from a history's own ids to those of the field that it lists.
    """
    trimmed = _first_part(graph, texts, maxsplit=0)
    is_whole = graph.add("RegexFullMatch", trimmed, pattern=r"-?\d+\.0+")
    plain = graph.add("Where", is_whole, _first_part(graph, trimmed, delimiter=".", maxsplit=1), trimmed)
    ids = {text: shift + RESERVED_IDS + place for place, text in enumerate(known)}
    ids |= {text: ids.get(text.lower(), UNKNOWN) for text in BOOLEANS} | dict.fromkeys(
        ["", *missing], MISSING
    )
    table: dict[str, Any] = {
        "keys_strings": list(ids),
        "values_int64s": list(ids.values()),
        "default_int64": UNKNOWN,
    }
    return str(graph.add("LabelEncoder", plain, domain="ai.onnx.ml", **table))


def _first_part(graph: Graph, texts: str, **how: Any) -> str:
    parts, _ = graph.add("StringSplit", texts, outputs=2, **how)
    # If every text is empty there are no parts at all.
    blanks = graph.add(
        "Unsqueeze", graph.add("Expand", np.array([""], object), graph.add("Shape", texts)), [2]
    )
    return str(graph.add("Gather", graph.add("Concat", parts, blanks, axis=2), 0, axis=2))


def _first_present(graph: Graph, ids: str, slots: int) -> Slots:
    """The first n values that are not missing, each worth 1/n. A cell without any is one missing value."""
    present = graph.add("Cast", graph.add("Not", graph.add("Equal", ids, MISSING)), to=TensorProto.FLOAT)
    kept, places = graph.add("TopK", present, [slots], outputs=2, axis=1)  # of equals, it takes the first
    counted = graph.add("Max", kept, np.eye(1, slots, dtype=np.float32))
    return graph.add("GatherElements", ids, places, axis=1), graph.add(
        "Div", counted, graph.add("ReduceSum", counted, [1])
    )
