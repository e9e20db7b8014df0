"""Tries a library before it is exported: it must give the model's own scores, with features looked up."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Kind, Schema
from clickgate.errors import ClickgateError
from clickgate.features.stages import key_of
from clickgate.ingestion.values.cells import column, conform
from clickgate.scoring.batch import at_position
from clickgate.scoring.library import bundle
from clickgate.scoring.library.calling import Library
from clickgate.scoring.library.cpus import Cpu
from clickgate.scoring.library.snapshot import KEY, STAMP, ViewSnapshot, views_in_order
from clickgate.scoring.model import load

_TOLERANCE, _TEST_ROWS = 1e-4, 200


def prove(version: str, content: bytes, probe: pl.DataFrame, config: Config, cpu: Cpu, library: Path) -> None:
    """`probe` has some joined rows. They are scored together, and then each as a context of its own."""
    model, probe = load(content), probe.head(_TEST_ROWS)
    schema, separator_of = model.schema, model.schema.columns.separator_of
    given = [field for field in bundle.inputs_of(schema) if field not in schema.store_fields]
    texts = {
        name: [_spelled(cell, kind, separator_of(name)) for cell in probe[name].to_list()]
        for name, kind in given
    }
    read = pl.DataFrame(texts, dict.fromkeys(texts, pl.String))
    read = at_position(read.select(conform(read.schema, given, schema)), schema, config.serving.position)
    rows, snapshots = _with_features_of(probe, read, schema)
    expected = np.stack(list(model.score_objectives(rows).values()), axis=1)

    with_points = config.model_copy(update={"source": config.source.model_copy(update={"decimal": None})})
    values = {name: [text.encode() for text in own] for name, own in texts.items()}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "bundle").write_bytes(
            bundle.build(version, content, snapshots, with_points, cpu.lanes)
        )
        with Library(library).opened(path, list(values), model.objectives.names) as opened:
            alone = [
                opened.score({name: [own[row]] for name, own in values.items()}, 1)[0][0]
                for row in range(rows.height)
            ]
            found = np.array([opened.score(values, rows.height)[0], alone])
    if not np.allclose(found, expected, rtol=_TOLERANCE / 10, atol=_TOLERANCE):
        gap = np.abs(found - expected).max()
        raise ClickgateError(f"The library is {gap:.2g} off the scores of {version}, so it was not written.")


def _with_features_of(
    probe: pl.DataFrame, rows: pl.DataFrame, schema: Schema
) -> tuple[pl.DataFrame, list[ViewSnapshot]]:
    """Snapshots in which each key has its first features in `probe`, and `rows` joined to them."""
    snapshots = []
    for view in views_in_order(schema):
        key = key_of(view).alias(KEY)
        table = (
            probe.select(key, *(column(name) for name, _ in view.fields))
            .drop_nulls(KEY)
            .unique(KEY, keep="first")
        )
        snapshots.append(ViewSnapshot(view, table.with_columns(pl.lit(0.0).alias(STAMP)), present=0))
        rows = rows.with_columns(key).join(table, on=KEY, how="left", maintain_order="left")
    return rows, snapshots


def _spelled(cell: Any, kind: Kind, separator: str) -> str:
    """A conformed cell as a log would hold it."""
    if cell is None or kind in ("numeric", "categorical"):
        return "" if cell is None else str(cell)
    members: Iterable[str] = (
        ("{name}:{value}".format(**pair) for pair in cell) if kind == "sparse" else map(str, cell)
    )
    return (separator if kind == "multi" else " ").join(members)
