"""Loads a compiled model and scores frames with it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.errors import ClickgateError
from clickgate.features.encoding.columns import Columns, NotConformedError
from clickgate.ingestion.values.cells import conform
from clickgate.objectives import Task, objectives_of
from clickgate.runtime.threads import available_cpus, in_parallel
from clickgate.scoring import file, upgrades
from clickgate.scoring.engines import Engine, FieldEngine
from clickgate.scoring.hashed import HashedEngine

_CHUNK_ROWS = 4_096

Answer = TypeVar("Answer")
Scores = dict[str, NDArray[np.float64]]


class CompiledModel:
    """A model that is ready to score. It is safe to share between threads.

    A frame is read fastest with the types that `cells.conform` gives. Columns of other types are read by the
    same rules first, and an absent column is missing in every row.
    """

    def __init__(self, header: file.Header, engine: Engine, content: bytes | None = None) -> None:
        self._content = content
        self.schema, self.family, self.engine = header.log_schema, header.family, engine
        self.objectives = objectives_of(self.schema)
        self.objective, self._place = self.objectives.main, 0
        """The objective that `score` and `outputs` give."""
        self.weight_bytes = engine.weight_bytes
        self.vocabulary_bytes = engine.vocabulary_bytes

    def __reduce__(self) -> tuple[Callable[[bytes], "CompiledModel"], tuple[bytes]]:
        if self._content is None:
            raise TypeError("Only a model that was loaded as `sendable` can be sent to another process.")
        return load, (self._content,)

    @property
    def task(self) -> Task:
        return self.objective.task

    def for_objective(self, name: str | None) -> "CompiledModel":
        """The same model, whose `score` and `outputs` are the named objective's, or the main one's."""
        other = object.__new__(CompiledModel)  # `copy` would go by `__reduce__`
        objective = self.objectives.named(name)
        vars(other).update(vars(self), objective=objective, _place=self.objectives.index(objective))
        return other

    def score(self, frame: pl.DataFrame, *, threads: int | None = None) -> NDArray[np.float64]:
        """Click probabilities, or values for regression. A large frame is spread over the CPUs."""
        return self.task.scores(self._own(self._read(frame, lambda rows: self._logits(rows, threads))))

    def score_objectives(self, frame: pl.DataFrame, *, threads: int | None = None) -> Scores:
        """Each objective's scores, by its name, from one pass."""
        return self._all_scores(self._read(frame, lambda rows: self._logits(rows, threads)))

    def outputs(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        """What `task.scores` turns into scores: for clicks, the logits."""
        return self._own(self._read(frame, lambda rows: self._logits(rows, None))).astype(np.float64)

    def score_columns(self, columns: Columns, rows: int) -> NDArray[np.float64]:
        """As `score`, from lists of conformed cells: the fast way for a request, which has no frame yet."""
        return (
            self.task.scores(self._own(self.engine.logits_of_columns(columns, rows))) if rows else np.empty(0)
        )

    def score_objectives_of_columns(self, columns: Columns, rows: int) -> Scores:
        """As `score_objectives`, from one or more rows in lists of conformed cells."""
        return self._all_scores(self.engine.logits_of_columns(columns, rows))

    def unknown_counts(self, frame: pl.DataFrame) -> dict[str, float]:
        """By field, the cells that the model has no feature for. A list counts by its share of those."""
        return self._read(frame, self.engine.unknown_counts)

    def information(self, columns: Columns, rows: int) -> NDArray[np.floating]:
        """How much the model has learned about each of a request's candidates: Σ p (1 − p) over its rows.

        A candidate is its `columns.item`. Without that field it is all its categories that differ by row, and
        the information is 0 if one of them is unknown, and otherwise infinite.
        """
        names = [name for name, kind in self.schema.fields if kind == "categorical"]
        if (item := self.schema.columns.item) in names:
            names = [str(item)]
        own = {name: columns[name] for name in names if name == item or len(set(columns[name])) > 1}
        return self.engine.information(own, rows) if own else np.full(rows, np.inf)

    def pair_strengths(self) -> NDArray[np.float32] | None:
        """|R|, [fields, fields], zero where a pair was pruned; None for a model without a field matrix."""
        return self.engine.pair_strengths

    def _own(self, logits: NDArray[Any]) -> NDArray[Any]:
        return logits if logits.ndim == 1 else logits[:, self._place]

    def _all_scores(self, logits: NDArray[Any]) -> Scores:
        if logits.ndim == 1:
            return {self.objective.name: self.task.scores(logits)}
        return {one.name: one.task.scores(own) for one, own in zip(self.objectives, logits.T, strict=True)}

    def _logits(self, frame: pl.DataFrame, threads: int | None) -> NDArray[Any]:
        if frame.height <= _CHUNK_ROWS:
            return (
                self.engine.logits(frame)
                if frame.height
                else np.empty((0, *self.objectives.axis), np.float32)
            )
        chunks = frame.iter_slices(_CHUNK_ROWS)
        return np.concatenate(list(in_parallel(self.engine.logits, chunks, threads or available_cpus())))

    def _read(self, frame: pl.DataFrame, reader: Callable[[pl.DataFrame], Answer]) -> Answer:
        try:
            return reader(frame)
        except NotConformedError:
            return reader(frame.select(conform(frame.schema, self.schema.fields, self.schema, stored=True)))


def load(source: Path | bytes, *, sendable: bool = False) -> CompiledModel:
    """Load a compiled model. A `sendable` one keeps its file's bytes, for workers on other machines."""
    try:
        content = source if isinstance(source, bytes) else source.read_bytes()
        header, tensors = file.read(content)
        tensors = upgrades.tensors_of_today(header, tensors)
        engine = HashedEngine if header.engine == "hashed" else FieldEngine
        return CompiledModel(header, engine(header.log_schema, tensors), content if sendable else None)
    except (ValueError, LookupError, TypeError) as error:
        name = "The model" if isinstance(source, bytes) else str(source)
        raise ClickgateError(
            f"{name} is damaged or is not a compiled model ({error}). Restore it, or train again."
        ) from error
