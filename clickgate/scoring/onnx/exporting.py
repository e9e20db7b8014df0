"""Turns a compiled model into an ONNX model, and proves that the two give the same scores."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl
from onnx import TensorProto

from clickgate.config.schema import SCORE, Schema
from clickgate.errors import ClickgateError, RefusedError
from clickgate.features.encoding.encoder import Encoder
from clickgate.objectives import Regression, Task
from clickgate.scoring import file
from clickgate.scoring.batch import held_position
from clickgate.scoring.engines import onnx_session
from clickgate.scoring.model import CompiledModel, load
from clickgate.scoring.onnx import description, inputs, network, vocabulary
from clickgate.scoring.onnx.description import Description, TestRow
from clickgate.scoring.onnx.graph import Graph

TOLERANCE = 1e-4
_TEST_ROWS = 100
_LARGEST_FILE = 2**31 - 2**24
"""ONNX is a protocol buffer, which holds less than 2 GiB."""


def to_onnx(
    version: str,
    content: bytes,
    verdict: str,
    probe: pl.DataFrame,
    position: int | str,
    find_categories: Callable[[Schema, Encoder], Mapping[str, list[str]]],
) -> tuple[bytes, Description]:
    """The ONNX file and its description, for the compiled model whose file holds `content`.

    The two are compared on `probe`, some joined rows. `find_categories` gives the text of each known value.
    """
    model = load(content)
    held = {own.name: own.item() for own in held_position(model.schema, position)}
    exported, lengths = _build(model, content, held, find_categories)
    fields = [field for field in model.schema.fields if field.name not in held]
    rows = description.with_hard_cases(probe.head(_TEST_ROWS), fields, lengths)
    scores = model.score_objectives(
        rows.with_columns(pl.lit(value).alias(name) for name, value in held.items())
    )
    main, *further = model.objectives.names
    described = Description(
        version=version,
        family=model.family,
        verdict=verdict,
        inputs=description.inputs(model.schema, fields, lengths),
        derived={name: derived.sql for name, derived in model.schema.derived.items()},
        output=SCORE,
        objectives=further,
        held=held,
        test_rows=[
            TestRow(
                inputs=row,
                score=scores[main][place],
                objectives={name: scores[name][place] for name in further},
            )
            for place, row in enumerate(rows.to_dicts())
        ],
    )
    found = np.array(onnx_session(exported).run(None, description.feeds(described.inputs, rows.to_dicts())))
    expected = np.array(list(scores.values()))
    if not np.allclose(found, expected, rtol=TOLERANCE / 10, atol=TOLERANCE):
        gap = np.abs(found - expected).max()
        raise ClickgateError(f"The export of {version} is {gap:.2g} off its scores, so it was not written.")
    return exported, described


def _build(
    model: CompiledModel,
    content: bytes,
    held: dict[str, str | float],
    find_categories: Callable[[Schema, Encoder], Mapping[str, list[str]]],
) -> tuple[bytes, dict[str, int]]:
    """The ONNX model, and the length of each of its vectors."""
    (header, tensors), schema = file.read(content), model.schema
    if header.engine == "hashed":
        raise RefusedError(f"{model.family} hashes every value, and standard ONNX has no operator that can.")
    if len(held) == len(schema.fields):
        raise RefusedError("Its only field is the position, so it has no inputs.")
    graph, encoder = Graph(), Encoder.from_tensors(schema.fields, file.section("encoder", tensors))
    categories = find_categories(schema, encoder)
    encoded = inputs.encoded(graph, encoder, categories, schema.columns.missing, held)
    logits = graph.add("Cast", network.logits(graph, tensors, encoder, *encoded), to=TensorProto.DOUBLE)
    results = {}
    for place, objective in enumerate(model.objectives):
        own = graph.add("Gather", logits, place, axis=1) if model.objectives.further else logits
        results[SCORE if objective.is_main else objective.name] = _scores(graph, objective.task, own)
    exported = graph.finish(results)
    if exported.ByteSize() > _LARGEST_FILE:
        raise RefusedError(
            "One ONNX file holds at most 2 GiB. Lower `encoding.max_categories` and train again."
        )
    lengths = {
        name: len(vocabulary.tables(encoder)[name]) for name, kind in schema.fields if kind == "vector"
    }
    return exported.SerializeToString(), lengths


def _scores(graph: Graph, task: Task, outputs: str) -> str:
    if isinstance(task, Regression):
        return str(graph.add("Max", outputs, task.lowest)) if task.lowest == 0 else outputs
    # ONNX Runtime's Sigmoid is an approximation, which is coarse for very small probabilities.
    return str(graph.add("Div", 1.0, graph.add("Add", 1.0, graph.add("Exp", graph.add("Neg", outputs)))))
