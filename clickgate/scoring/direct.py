"""Takes a caller's frame straight to the kernel, if its rows need no join and their meaning is plain."""

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Field
from clickgate.ingestion.values import cells, cells_kernel, json_cells, limits
from clickgate.runtime.native import arrow
from clickgate.scoring.batch import held_position
from clickgate.scoring.model import CompiledModel, Scores

_FEW_ROWS = 64
"""Up to so many rows are read as a request's are, since Polars takes longer to plan than to work."""
_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_PLAIN_TYPES: dict[str, set[pl.DataType]] = {
    "numeric": {pl.Null(), pl.Float64(), *(kind() for kind in _INTEGERS)},
    "categorical": {pl.Null(), pl.String(), pl.Categorical(), *(kind() for kind in _INTEGERS)},
    "multi": {pl.Null(), pl.String(), cells.TYPES["multi"], pl.List(pl.Null), pl.List(pl.Int64)},
    "vector": {pl.Null(), cells.TYPES["vector"], pl.List(pl.Float64)},
    "sparse": set(),
}
"""The types whose cells mean the same wherever they stand. A number in a text depends on its whole column."""


class DirectScorer:
    def __init__(self, model: CompiledModel, config: Config) -> None:
        self._model, self._schema = model, model.schema
        schema = model.schema
        self._held = held_position(schema, config.serving.position)
        self._held_cells = self._held.to_dict(as_series=False)
        self._fields = [field for field in schema.fields if field.name not in self._held_cells]
        self._looked_up = dict(schema.store_fields)
        self._respelled = cells_kernel.words([*schema.columns.missing, *cells.BOOLEANS])
        self._applies = bool(self._fields) and not schema.derived and config.source.decimal != ","

    def scores(self, frame: pl.DataFrame) -> Scores | None:
        """Each objective's scores, or None if the rows must go through the reader of logs and the join.

        They must, unless they have every field, and a value for each that Feast would otherwise supply.
        """
        if not self._applies:
            return None
        given = dict(zip(frame.columns, frame.get_columns(), strict=True))
        if not all(name in given and given[name].dtype in _PLAIN_TYPES[kind] for name, kind in self._fields):
            return None
        return (
            self._of_few(given, frame.height)
            if frame.height <= _FEW_ROWS
            else self._of_many(given, frame.height)
        )

    def _of_few(self, given: dict[str, pl.Series], rows: int) -> Scores | None:
        settings, brackets = self._schema.columns, self._schema.cell_rules > 1
        try:
            columns = {
                name: json_cells.read(
                    kind, given[name].to_list(), settings.separator_of(name), None, settings.missing, brackets
                )
                for name, kind in self._fields
            }
        except json_cells.CellError:
            return None
        if any(None in columns[name] for name in self._looked_up):
            return None
        return self._model.score_objectives_of_columns(columns | self._held_cells, rows)

    def _of_many(self, given: dict[str, pl.Series], rows: int) -> Scores | None:
        if any(given[name].has_nulls() for name in self._looked_up):
            return None
        frame = pl.DataFrame([given[name] for name, _ in self._fields])
        single = [field for field in self._fields if field.kind in ("numeric", "categorical")]
        frame = frame.with_columns(
            cells.column(name).cast(cells.TYPES[kind])
            for name, kind in single
            if given[name].dtype != cells.TYPES[kind]
        )
        plain = {*(field for field in single if field.kind == "numeric"), *self._clean(frame)}
        frame = frame.with_columns(
            cells.conform(frame.schema, [f for f in self._fields if f not in plain], self._schema)
        )
        for name, kind in self._fields:
            values = frame[name]
            is_too_long = kind in ("multi", "vector") and (values.list.len() > limits.VALUES_PER_CELL).any()
            is_unreadable = kind == "vector" and values.null_count() > given[name].null_count()
            has_gaps = name in self._looked_up and (
                values.has_nulls()
                or (kind == "numeric" and not values.is_finite().all())
                or (kind == "multi" and not values.list.len().min())
            )
            if is_too_long or is_unreadable or has_gaps:
                return None
        return self._model.score_objectives(
            frame.with_columns(own.new_from_index(0, rows) for own in self._held)
        )

    def _clean(self, frame: pl.DataFrame) -> list[Field]:
        """The fields of categories that the rules of `cells` would leave as they are."""
        types = frame.schema
        texts = [
            f
            for f in self._fields
            if f.kind in ("categorical", "multi") and types[f.name] == cells.TYPES[f.kind]
        ]
        are_lists, are_unclean = (
            np.array([f.kind == "multi" for f in texts], bool),
            np.zeros(len(texts), bool),
        )
        for batch, _, rows in arrow.batches(pl.DataFrame([frame[field.name] for field in texts])):
            cells_kernel.find_unclean(batch, rows, self._respelled, are_lists, are_unclean)
        return [field for field, is_unclean in zip(texts, are_unclean, strict=True) if not is_unclean]
