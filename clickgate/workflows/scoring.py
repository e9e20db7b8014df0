"""Scoring files, with the features that each row had at its own time."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import LABEL, SCORE, TIME, WEIGHT, Schema
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.features.stored_rows import are_stored, with_stored_times
from clickgate.features.tables.pieces import BEGINNING
from clickgate.integrations.ray import workers_for
from clickgate.objectives.metrics import Measures, group_numbers
from clickgate.registry import deployments, versions
from clickgate.scoring.batch import score_file
from clickgate.scoring.model import CompiledModel
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_NO_TIMES = pl.Series(TIME)


@dataclass(frozen=True)
class LoadedVersion:
    """A version's name, with its compiled model."""

    version: str
    model: CompiledModel


class Evaluated(Measures):
    version: str
    seen_rows: int = 0
    """The file's rows that the version was trained on. The measures leave them out."""


@workflow
def load(workspace: Workspace, version: str | None = None) -> LoadedVersion:
    """The champion, or the version named."""
    chosen = deployments.version_or_champion(workspace.ledger, version)
    sendable = bool(workspace.config.compute.ray)
    return LoadedVersion(chosen.name, versions.load_model(workspace.files, chosen, sendable=sendable))


@workflow
def predict(workspace: Workspace, loaded: LoadedVersion, file: str | Path) -> NDArray[np.float64]:
    """One score a row, in input order, as the service would give it or, for a stored row, would have."""
    features = FeastStore(
        workspace.storage, workspace.config, workers=workers_for(workspace.storage, workspace.config.compute)
    )
    prepare = partial(_with_times, workspace, loaded.model.schema)
    scored = score_file(workspace.config, features, loaded.model, file, as_served=True, prepare=prepare)
    return np.concatenate([np.empty(0), *(rows[SCORE].to_numpy() for rows in scored)])


@workflow
def evaluate(workspace: Workspace, file: str | Path, *, version: str | None = None) -> Evaluated:
    """The measures of the champion, or of the version named, on the labelled rows that it has not seen."""
    loaded, seen_rows = load(workspace, version), 0
    schema, manifest = loaded.model.schema, versions.get(workspace.ledger, loaded.version).manifest
    # A warm start has also seen whatever its donor had.
    is_warm = manifest.lineage.started_from and not manifest.lineage.continued
    first = BEGINNING if is_warm else manifest.lineage.first_time

    def unseen(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        nonlocal seen_rows
        for chunk in chunks:
            if LABEL in chunk.columns:
                labelled = chunk.drop_nulls(LABEL)
                seen = are_stored(
                    workspace.storage, workspace.config, labelled, schema, first, manifest.seen_through
                )
                seen_rows += int(seen.sum())
                yield from () if seen.all() else (labelled.filter(~seen),)

    user = schema.columns.user
    features = FeastStore(
        workspace.storage, workspace.config, workers=workers_for(workspace.storage, workspace.config.compute)
    )
    scored = score_file(
        workspace.config,
        features,
        loaded.model,
        file,
        as_served=False,
        prepare=lambda chunks: _with_times(workspace, schema, unseen(chunks)),
    )
    parts = [rows[[LABEL, WEIGHT, SCORE, *([user] if user else [])]] for rows in scored]
    if seen_rows and not parts:
        raise InputError(
            f"{loaded.version} was trained on all {seen_rows:,} labelled rows of {file}, so they cannot "
            "measure it. Give rows that it has not seen; `clickgate status` shows how it did on its holdout."
        )
    if not parts:
        raise InputError(f"{file} has no rows with the label {schema.columns.label!r}; `predict` needs none.")
    if seen_rows:
        logger.info(f"Left out {seen_rows:,} rows that {loaded.version} was trained on.")
    rows = pl.concat(parts)
    measures = loaded.model.task.measure(
        rows[LABEL].to_numpy(),
        rows[SCORE].to_numpy(),
        rows[WEIGHT].to_numpy(),
        groups=group_numbers(rows[user]) if user else None,
    )
    return Evaluated(version=loaded.version, seen_rows=seen_rows, **measures.model_dump())


def _with_times(
    workspace: Workspace, schema: Schema, chunks: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Gives the stored rows among `chunks` the times that they lack, and says how many those were."""
    found = 0
    for chunk in chunks:
        rows = with_stored_times(workspace.storage, workspace.config, chunk, schema)
        found += rows.get_column(TIME, default=_NO_TIMES).count()
        found -= chunk.get_column(TIME, default=_NO_TIMES).count()
        yield rows
    if found:
        logger.info(
            f"{found:,} rows have no time and are in the stored log. They got the features of their time."
        )
