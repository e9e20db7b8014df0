"""Scoring from Python."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.scoring.direct import DirectScorer
from clickgate.workflows import scoring


class Model:
    """A version, ready to score. Get one from `clickgate.load`."""

    def __init__(self, workspace: str | Path, version: str | None) -> None:
        self._loaded = scoring.load(workspace, version)
        self._direct = DirectScorer(self._loaded.model, self._loaded.workspace.config)

    @property
    def version(self) -> str:
        return self._loaded.version

    @property
    def columns(self) -> list[str]:
        """The columns of the log that the model reads, with the time if a field depends on it."""
        schema = self._loaded.model.schema
        names = [field.name for field in schema.log_fields]
        time = schema.columns.time
        return [*names, time] if time and schema.reads_time and time not in names else names

    @property
    def objectives(self) -> list[str]:
        """The names of what it predicts, the main objective first."""
        return self._loaded.model.objectives.names

    def predict(self, frame: Any, objective: str | None = None) -> NDArray[np.float64]:
        """One score for each row of a Polars, pandas or Arrow table, as `clickgate predict` gives it.

        The scores are those of the `objective` named, or of the main one.
        A cell that cannot be read counts as missing, and a Python warning says so.
        It is fastest for rows that have every field, features included, with numbers as integers or float64.
        """
        rows = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame)
        if rows.is_empty():
            return np.empty(0)
        if (scores := self._direct.scores(rows)) is not None:
            return scores[self._loaded.model.objectives.named(objective).name]
        with tempfile.TemporaryDirectory() as folder:
            # By way of a file, so that the one reader of logs decides what each cell means.
            path = Path(folder) / "frame.parquet"
            rows.write_parquet(path)
            predicted = scoring.predict_with(self._loaded.workspace, self._loaded, path, objective)
        for warning in predicted.warnings:
            warnings.warn(warning, stacklevel=2)
        return predicted.scores


def load(workspace: str | Path = ".", version: str | None = None) -> Model:
    """Load a workspace's champion, or the version named.

    >>> model = clickgate.load("ads")
    >>> model.version, model.predict(polars.DataFrame({"ad_id": ["ad-1", "ad-2"]})).shape
    ('v1', (2,))
    """
    return Model(workspace, version)
