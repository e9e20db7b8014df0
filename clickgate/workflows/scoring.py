"""Scoring files, with the features that each row had at its own time."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pydantic
from numpy.typing import NDArray

from clickgate.config.schema import TIME, WEIGHT, Schema
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.features.selection import are_picked
from clickgate.features.stored_rows import are_stored, with_stored_times
from clickgate.features.tables.pieces import BEGINNING
from clickgate.ingestion.reading import read_for_scoring
from clickgate.integrations.ray import workers_for
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.metrics import Measures
from clickgate.registry import deployments, versions
from clickgate.scoring.batch import score_chunks
from clickgate.scoring.model import CompiledModel
from clickgate.storage.manifest import Manifest
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_NO_TIMES = pl.Series(TIME)


@dataclass(frozen=True)
class LoadedVersion:
    """A version's name and compiled model, with the workspace that has its features."""

    workspace: Workspace
    version: str
    model: CompiledModel
    manifest: Manifest


@dataclass(frozen=True)
class Predictions:
    version: str
    scores: NDArray[np.float64]
    """One for each row of the file, in its order."""
    warnings: tuple[str, ...]
    objectives: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """With several objectives, each one's scores by its name."""


class Evaluation(Measures):
    version: str
    seen_rows: int = 0
    """The file's rows that the version was trained on. The measures leave them out."""
    objectives: dict[str, Measures] = pydantic.Field({}, exclude_if=lambda measures: not measures)
    """With several objectives, each one's measures on the rows that have its label."""
    warnings: tuple[str, ...] = ()


@workflow
def load(workspace: Workspace, version: str | None = None) -> LoadedVersion:
    """Load the champion as it is served, or the version named as it was registered."""
    chosen = deployments.version_or_as_served(workspace.ledger, version)
    sendable = bool(workspace.config.compute.ray)
    return LoadedVersion(
        workspace,
        chosen.name,
        versions.load_model(workspace.files, chosen, sendable=sendable),
        chosen.manifest,
    )


@workflow
def predict(
    workspace: Workspace, file: str | Path, *, version: str | None = None, objective: str | None = None
) -> Predictions:
    """Score each row of a file with the champion, or with the version named.

    A row gets the score that the service would give it or, if it is a stored row, would have given it.
    `scores` are those of the `objective` named, or of the main one.

    >>> clickgate.predict("ads", "later/impressions.csv").scores.shape
    (20000,)
    """
    return predict_with(workspace, load(workspace, version), file, objective)


@workflow
def predict_with(
    workspace: Workspace, loaded: LoadedVersion, file: str | Path, objective: str | None = None
) -> Predictions:
    """As `predict`, with a version that is loaded already."""
    schema, warnings = loaded.model.schema, list[str]()
    objectives = loaded.model.objectives
    wanted = objectives.named(objective)
    read = read_for_scoring(file, workspace.config, schema)
    chunks = _with_times(workspace, schema, read)
    scored = score_chunks(
        _features(workspace, warnings), loaded.model, chunks, workspace.config.serving.position
    )
    columns = {one.score_column: pl.Float64 for one in objectives}
    found = pl.concat([pl.DataFrame(schema=columns), *(rows[list(columns)] for rows in scored)])
    scores = {one.name: found[one.score_column].to_numpy(writable=True) for one in objectives}
    return Predictions(
        loaded.version, scores[wanted.name], (*read.warnings, *warnings), scores if objectives.further else {}
    )


@workflow
def evaluate(workspace: Workspace, file: str | Path, *, version: str | None = None) -> Evaluation:
    """Measure the champion, or the version named, on those of a file's labelled rows that it has not seen.

    With `training.where`, only the rows that it picks are measured.

    >>> clickgate.evaluate("ads", "later/impressions.csv").auc > 0.6
    True
    """
    loaded, seen_rows, warnings = load(workspace, version), 0, list[str]()
    schema, objective = loaded.model.schema, loaded.model.objectives.main
    manifest = loaded.manifest
    # A warm start has also seen whatever its donor had.
    is_warm = manifest.lineage.started_from and not manifest.lineage.continued
    first = BEGINNING if is_warm else manifest.lineage.first_time

    def unseen(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        nonlocal seen_rows
        for chunk in chunks:
            if objective.column in chunk.columns:
                labelled = chunk.drop_nulls(objective.column)
                seen = are_stored(
                    workspace.storage, workspace.config, labelled, schema, first, manifest.seen_through
                )
                seen_rows += int(seen.sum())
                yield from () if seen.all() else (labelled.filter(~seen),)

    read = read_for_scoring(
        file, workspace.config, schema, to_measure=True, picks=partial(are_picked, workspace.config)
    )
    chunks = _with_times(workspace, schema, unseen(read))
    objectives = loaded.model.objectives
    needed = [
        *objectives.columns,
        WEIGHT,
        *(one.score_column for one in objectives),
        *filter(None, [schema.columns.user]),
    ]
    parts = [
        rows[needed] for rows in score_chunks(_features(workspace, warnings), loaded.model, chunks, None)
    ]
    if seen_rows and not parts:
        raise InputError(
            f"{loaded.version} was trained on all {seen_rows:,} labelled rows of {file}, so they cannot "
            "measure it. Give rows that it has not seen; `clickgate status` shows how it did on its holdout."
        )
    if not parts:
        picked = " that training.where picks" if workspace.config.training.where else ""
        raise InputError(
            f"{file} has no rows with the label {objective.name!r}{picked}; `predict` needs none."
        )
    if seen_rows:
        logger.info(f"Left out {seen_rows:,} rows that {loaded.version} was trained on.")
    rows = LabelledRows(pl.concat(parts), schema)
    measures = {one.name: rows.of(one).measure(rows.rows[one.score_column].to_numpy()) for one in objectives}
    return Evaluation(
        version=loaded.version,
        seen_rows=seen_rows,
        objectives=measures if objectives.further else {},
        warnings=(*read.warnings, *warnings),
        **measures[objective.name].model_dump(),
    )


def _features(workspace: Workspace, warnings: list[str]) -> FeastStore:
    workers = workers_for(workspace.storage, workspace.config.compute)
    return FeastStore(workspace.storage, workspace.config, workers=workers, warn=warnings.append)


def _with_times(
    workspace: Workspace, schema: Schema, chunks: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Give the stored rows among `chunks` the times that they lack, and log how many those were."""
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
