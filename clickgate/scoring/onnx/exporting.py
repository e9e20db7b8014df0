"""Turns a version into an ONNX model, and proves that the two give the same scores."""

import numpy as np
import polars as pl
from onnx import TensorProto

from clickgate.config import Config
from clickgate.config.schema import SCORE, Schema
from clickgate.errors import ClickgateError, RefusedError
from clickgate.features.encoding.encoder import Encoder
from clickgate.features.store import FeatureStore
from clickgate.ingest.values.cells import conform
from clickgate.registry import verdicts, versions
from clickgate.registry.versions import Version
from clickgate.scoring import file
from clickgate.scoring.engines import onnx_session
from clickgate.scoring.model import CompiledModel, load
from clickgate.scoring.onnx import description, inputs, network, vocabulary
from clickgate.scoring.onnx.description import Description, TestRow
from clickgate.scoring.onnx.graph import Graph
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage

TOLERANCE = 1e-4
_TEST_ROWS = 100
_LARGEST_FILE = 2**31 - 2**24
"""ONNX is a protocol buffer, which holds less than 2 GiB."""


def to_onnx(
    storage: Storage, config: Config, features: FeatureStore, version: Version
) -> tuple[bytes, Description]:
    content, judged = (
        versions.read_file(storage.files, version, MODEL_FILE),
        verdicts.latest(storage.ledger, version.name),
    )
    model = load(content)
    try:
        if judged is None:
            raise RefusedError(
                f"It has no verdict, and so no test rows: run `clickgate gate {version.name}`."
            )
        held = _held_position(model.schema, config.serving.position)
        exported, lengths = _build(storage, config, features, model, content, held)
    except RefusedError as error:
        raise RefusedError(f"{version.name} cannot be exported. {error}") from None
    fields = [field for field in model.schema.fields if field.name not in held]
    probe = pl.read_parquet(storage.files.read(judged.probe)).head(_TEST_ROWS)
    rows = description.with_hard_cases(probe, fields, lengths)
    scores = model.score(rows.with_columns(pl.lit(value).alias(name) for name, value in held.items()))
    described = Description(
        version=version.name,
        family=model.family,
        verdict=judged.outcome,
        inputs=description.inputs(model.schema, fields, lengths),
        derived={name: derived.sql for name, derived in model.schema.derived.items()},
        output=SCORE,
        held=held,
        test_rows=[
            TestRow(inputs=row, score=score) for row, score in zip(rows.to_dicts(), scores, strict=True)
        ],
    )
    (found,) = onnx_session(exported).run(None, description.feeds(described.inputs, rows.to_dicts()))
    if not np.allclose(found, scores, rtol=TOLERANCE / 10, atol=TOLERANCE):
        gap = np.abs(found - scores).max()
        raise ClickgateError(
            f"The export of {version.name} is {gap:.2g} off its scores, so it was not written."
        )
    return exported, described


def _build(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    model: CompiledModel,
    content: bytes,
    held: dict[str, str | float],
) -> tuple[bytes, dict[str, int]]:
    """The ONNX model, and the length of each of its vectors."""
    (header, tensors), schema = file.read(content), model.schema
    if header.engine == "hashed":
        raise RefusedError(f"{model.family} hashes every value, and standard ONNX has no operator that can.")
    if len(held) == len(schema.fields):
        raise RefusedError("Its only field is the position, so it has no inputs.")
    graph, encoder = Graph(), Encoder.from_tensors(schema.fields, file.section("encoder", tensors))
    categories = vocabulary.categories(storage, config, features, schema, encoder)
    encoded = inputs.encoded(graph, encoder, categories, schema.columns.missing, held)
    result = graph.add("Cast", network.logits(graph, tensors, encoder, *encoded), to=TensorProto.DOUBLE)
    if model.task.predicts_clicks:
        # ONNX Runtime's Sigmoid is an approximation, which is coarse for very small probabilities.
        result = graph.add("Div", 1.0, graph.add("Add", 1.0, graph.add("Exp", graph.add("Neg", result))))
    elif schema.never_negative:
        result = graph.add("Max", result, 0.0)
    exported = graph.finish(result, SCORE)
    if exported.ByteSize() > _LARGEST_FILE:
        raise RefusedError(
            "One ONNX file holds at most 2 GiB. Lower `encoding.max_categories` and train again."
        )
    lengths = {
        name: len(vocabulary.tables(encoder)[name]) for name, kind in schema.fields if kind == "vector"
    }
    return exported.SerializeToString(), lengths


def _held_position(schema: Schema, position: int | str) -> dict[str, str | float]:
    fields = [field for field in schema.columns.fields if field.name == schema.columns.position]
    given = pl.DataFrame({field.name: [str(position)] for field in fields})
    return given.select(conform(given.schema, fields, schema)).row(0, named=True) if fields else {}
