"""Writes a compiled model and a snapshot of its features as one file for the native library."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickgate.config import Config
from clickgate.config.schema import Field, Schema
from clickgate.errors import RefusedError
from clickgate.features.encoding.encoder import directory_of
from clickgate.features.encoding.encoder_kernel import END_OF_KEYS, TABLES
from clickgate.features.encoding.hashing import as_pairs
from clickgate.features.encoding.hashing_kernel import MOST_COMBINATIONS
from clickgate.ingestion.values import cells
from clickgate.ingestion.values.cells_kernel import words
from clickgate.objectives.regression import Regression
from clickgate.runtime.native.flat import CELL_BYTES
from clickgate.runtime.native.hashing import hash_strings
from clickgate.runtime.native.memory import LINE_BYTES
from clickgate.scoring import file, upgrades
from clickgate.scoring.batch import held_position
from clickgate.scoring.engines import FieldEngine
from clickgate.scoring.hashed import HashedEngine, lane_masks
from clickgate.scoring.library import layout_kernel as layout
from clickgate.scoring.library.image import Image
from clickgate.scoring.library.layout_kernel import TILE_ROWS
from clickgate.scoring.library.snapshot import KEY, STAMP, ViewSnapshot, views_in_order
from clickgate.scoring.model import CompiledModel, load
from clickgate.scoring.network import NativeNetwork, lay_out
from clickgate.scoring.network_kernel import NETWORK

MOST_VALUES = 65_000
"""The most members that the lists of one row and its context hold together. A pair counts twice."""
_KINDS = {
    "numeric": layout.NUMBER,
    "categorical": layout.CATEGORY,
    "multi": layout.CATEGORIES,
    "vector": layout.VECTOR,
    "sparse": layout.PAIRS,
}


def require_kernel(model: CompiledModel) -> None:
    if isinstance(model.engine, FieldEngine) and not isinstance(model.engine.network, NativeNetwork):
        raise RefusedError(f"This {model.family} runs on ONNX Runtime and has no native kernel.")


def inputs_of(schema: Schema) -> list[Field]:
    """The model's fields, and then the keys that are not among them."""
    keys = (Field(key, "categorical") for view in views_in_order(schema) for key in view.keys)
    return list(dict.fromkeys([*schema.fields, *keys]))


def build(
    version: str, content: bytes, snapshot: Iterable[ViewSnapshot], config: Config, lanes: int
) -> bytearray:
    """The bundle of the model whose file holds `content`, for a library whose vectors have `lanes`."""
    model, image = load(content), Image()
    require_kernel(model)
    schema, engine, is_hashed = model.schema, model.engine, isinstance(model.engine, HashedEngine)
    inputs, encoder = inputs_of(schema), 0
    if isinstance(engine, FieldEngine):
        network, activations, _ = lay_out(
            upgrades.tensors_of_today(*file.read(content)), engine.encoder, lanes
        )
        encoder, placed = image.add_tuple(engine.encoder.tables, TABLES), image.add_tuple(network, NETWORK)
        slots = len(engine.encoder.slot_fields)
        scratch = _scratch(model, len(inputs), slots, TILE_ROWS * slots, activations)
    else:
        assert isinstance(engine, HashedEngine)
        machine = _machine(engine, lanes)
        placed, fields = image.add_tuple(machine, layout.MACHINE), len(schema.fields)
        crossed = MOST_COMBINATIONS * (len(machine.recipe.cross_starts) - 1)
        room = MOST_VALUES + crossed + 2 * TILE_ROWS * fields
        scratch = _scratch(model, len(inputs), room, room, machine.masks.size + 2 * TILE_ROWS * fields)
    places = {name: place for place, (name, _) in enumerate(inputs)}
    views, view_inputs = [], list[int]()
    for one in snapshot:
        views.append((len(view_inputs), *_view(image, one, is_hashed)))
        view_inputs += (places[name] for name in (*one.view.keys, *dict(one.view.fields)))
    bundle = layout.Bundle(
        version=np.array(list(version.encode().ljust(layout.VERSION_BYTES, b"\0")), np.uint8),
        written=int(time.time()),
        inputs=_inputs(image, schema, inputs, config.serving.position, is_hashed),
        objectives=_objectives(image, model),
        views=np.array(views, layout.VIEW),
        view_inputs=np.array(view_inputs, np.int64),
        respelled=words([*schema.columns.missing, *cells.BOOLEANS]),
        blanks=words(cells.NO_NUMBER),
        decimal_mark=ord(config.source.decimal or "\0"),
        reads_brackets=int(schema.cell_rules > 1),
        scratch=scratch,
        encoder=encoder,
        engine=placed,
    )
    return image.finish(image.add_tuple(bundle, layout.BUNDLE), lanes)


def _machine(engine: HashedEngine, lanes: int) -> layout.Machine:
    places, masks = np.arange(len(engine.unknown)), lane_masks(engine.table.width - 1, lanes)
    output = float(engine.offset), float(engine.scale)
    return layout.Machine(
        engine.hasher.recipe, places, engine.table, int(engine.shift), masks, engine.unknown, *output
    )


def _scratch(
    model: CompiledModel, inputs: int, slots: int, features: int, activations: int
) -> layout.Scratch:
    sizes = {
        "columns": inputs * CELL_BYTES,
        "context": inputs * CELL_BYTES,
        "tile": inputs * TILE_ROWS * CELL_BYTES,
        "logits": len(model.objectives) * TILE_ROWS * 4,
        "activations": activations * 4,
        "starts": (TILE_ROWS + 1) * 8,
        "field_starts": TILE_ROWS * (inputs + 1) * 4,
        "values": features * 4,
        "ids": features * 8,
        "arena": (1 + MOST_VALUES) * CELL_BYTES,
    }
    *starts, size = np.cumsum([0, *(size + -size % LINE_BYTES for size in sizes.values())]).tolist()
    places = dict(zip(sizes, starts, strict=True))
    return layout.Scratch(
        size, **places, arena_bytes=sizes["arena"], slots=slots, activation_count=activations
    )


def _inputs(
    image: Image, schema: Schema, inputs: Sequence[Field], position: int | str, is_hashed: bool
) -> NDArray[np.void]:
    held, records = held_position(schema, position), []
    for name, kind in inputs:
        separator = schema.columns.separator_of(name).encode()
        cell = image.cells(held[name])[0] if name in held.columns else (0, layout.NOT_HELD)
        read_as = layout.VECTOR_AS_PAIRS if is_hashed and kind == "vector" else _KINDS[kind]
        records.append((image.add(name.encode()), read_as, image.add(separator), len(separator), *cell))
    return np.array(records, layout.INPUT)


def _objectives(image: Image, model: CompiledModel) -> NDArray[np.void]:
    records = [
        (
            image.add(one.name.encode()),
            *((0, one.task.lowest) if isinstance(one.task, Regression) else (1, 0)),
        )
        for one in model.objectives
    ]
    return np.array(records, layout.OBJECTIVE)


def _view(image: Image, snapshot: ViewSnapshot, is_hashed: bool) -> tuple[Any, ...]:
    """Append a view's rows in the order of their keys' hashes. Returns its record, but for `first_key`."""
    view, hashes = snapshot.view, hash_strings(snapshot.rows[KEY])
    order = np.argsort(hashes)
    rows, hashes = snapshot.rows[order], hashes[order]
    columns = [
        as_pairs(rows[name]) if is_hashed and kind == "vector" else rows[name] for name, kind in view.fields
    ]
    table = np.stack([image.cells(values) for values in (rows[STAMP], *columns)], axis=1)
    places = image.add(np.append(hashes, END_OF_KEYS)), image.add(directory_of(hashes, 0)), image.add(table)
    ttl = view.ttl.total_seconds() if view.ttl else math.inf
    return len(view.keys), len(view.fields), len(hashes), *places, snapshot.present, ttl, snapshot.expires
