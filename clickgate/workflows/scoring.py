"""Scoring files, with the features that each row had at its own time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.compute import workers_for
from clickgate.config.schema import LABEL, SCORE, WEIGHT
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.measures.metrics import Measures
from clickgate.registry import deployments, versions
from clickgate.scoring.batch import score_file
from clickgate.scoring.model import CompiledModel
from clickgate.storage.workspace import Workspace
from clickgate.workflows.calling import workflow


@dataclass(frozen=True)
class Loaded:
    version: str
    model: CompiledModel


class Evaluated(Measures):
    version: str


@workflow
def load(workspace: Workspace, version: str | None = None) -> Loaded:
    """The champion, or the version named."""
    chosen = deployments.version_or_champion(workspace, version)
    sendable = bool(workspace.config.compute.ray)
    return Loaded(chosen.name, versions.load_model(workspace, chosen, sendable=sendable))


@workflow
def predict(workspace: Workspace, loaded: Loaded, file: str | Path) -> NDArray[np.float64]:
    """One score a row, in input order, as the service would give it."""
    scored = score_file(
        workspace.config,
        FeastStore(workspace, workers=workers_for(workspace)),
        loaded.model,
        file,
        as_served=True,
    )
    return np.concatenate([np.empty(0), *(rows[SCORE].to_numpy() for rows in scored)])


@workflow
def evaluate(workspace: Workspace, file: str | Path, *, version: str | None = None) -> Evaluated:
    """The measures of the champion, or of the version named, on a file of labelled rows."""
    loaded = load(workspace, version)
    schema = loaded.model.schema
    user = schema.columns.user
    kept = [LABEL, WEIGHT, SCORE, *([user] if user else [])]
    features = FeastStore(workspace, judging=True, workers=workers_for(workspace))
    scored = score_file(workspace.config, features, loaded.model, file, as_served=False)
    labelled = [rows[kept].drop_nulls(LABEL) for rows in scored if LABEL in rows.columns]
    if not any(rows.height for rows in labelled):
        raise InputError(f"{file} has no rows with the label {schema.columns.label!r}; `predict` needs none.")
    rows = pl.concat(labelled)
    measures = loaded.model.task.measure(
        rows[LABEL].to_numpy(),
        rows[SCORE].to_numpy(),
        rows[WEIGHT].to_numpy(),
        groups=rows[user].rank("dense").fill_null(0).to_numpy() if user else None,
    )
    return Evaluated(version=loaded.version, **measures.model_dump())
