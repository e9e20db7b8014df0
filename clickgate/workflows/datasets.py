"""Writes the rows that training would read to a file, for work in other tools."""

import tempfile
from datetime import datetime
from pathlib import Path

import polars as pl

from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.ray import workers_for
from clickgate.objectives import objectives_of
from clickgate.storage.files import whole_file
from clickgate.training.data.building import build_dataset
from clickgate.training.data.stored_columns import require_usable
from clickgate.training.older_rows import thinned
from clickgate.workflows.arguments import time_in_utc
from clickgate.workflows.calling import workflow
from clickgate.workflows.planning import plan_rows
from clickgate.workflows.workspace import Workspace

_PART = "_part"


class WrittenDataset(Frozen):
    file: Path
    train_rows: int
    validation_rows: int
    warnings: tuple[str, ...] = ()


@workflow
def dataset(workspace: Workspace, file: str | Path, *, until: datetime | str | None = None) -> WrittenDataset:
    """Write the rows that a full training would read, with their features joined, to a Parquet file.

    Labels keep their own names, and `_part` says whether a row is for `train` or `validation`. The gate's
    holdout is never written. With `until`, only the rows before that time are.

    >>> written = clickgate.dataset("ads", "rows.parquet")
    >>> polars.read_parquet(written.file).height == written.train_rows + written.validation_rows
    True
    """
    storage, config = workspace.storage, workspace.config
    target, end = _allowed_target(workspace, file), time_in_utc(until, "--until")
    planned, warnings = plan_rows(storage, config), list(require_usable(storage, config))
    features = FeastStore(storage, config, workers=workers_for(storage, config.compute), warn=warnings.append)
    with tempfile.TemporaryDirectory(dir=storage.state("compare")) as folder:
        whole = build_dataset(storage, config, features, Path(folder, "whole"), planned.boundaries)
        kept = thinned(whole, planned.onsets, config.seed, Path(folder, "thinned"))
        train, validation = (
            kept.scan(part)
            .filter(pl.col(TIME) < end if end else True)
            .with_columns(pl.lit(part).alias(_PART))
            for part in ("train", "validation")
        )
        counts = [part.select(pl.len()).collect().item() for part in (train, validation)]
        if not any(counts):
            raise InputError(f"--until: training reads no rows before {kept.summary.first_time:%F %T} UTC.")
        labels = {objective.column: objective.name for objective in objectives_of(config.log_schema)}
        with whole_file(target) as scratch:
            pl.concat([train, validation]).rename(labels).sink_parquet(scratch)
    return WrittenDataset(
        file=target, train_rows=counts[0], validation_rows=counts[1], warnings=tuple(warnings)
    )


def _allowed_target(workspace: Workspace, file: str | Path) -> Path:
    target = Path(file).resolve()
    if target.suffix != ".parquet":
        raise InputError(f"{file}: the name of a data set's file must end in .parquet.")
    # In the source folder it would be ingested as a log, and in the others it could replace a stored file.
    for folder in (workspace.config.source.folder, workspace.files.address, "state"):
        if target.is_relative_to((workspace.root / folder).resolve()):
            raise InputError(f"{file} lies in {folder}, which clickgate reads. Write it somewhere else.")
    return target
