"""Turns a frozen snapshot of the FTRL learner into a version, judged on the partitions that came after it."""

import tempfile
from pathlib import Path

import polars as pl

from clickgate import __version__
from clickgate.config.loading import override
from clickgate.config.schema import TIME
from clickgate.features.split import TICK, choose_boundaries, rows_between, rows_by_time
from clickgate.logs import partitions
from clickgate.online.learner import Snapshot, snapshot_before
from clickgate.registry import versions
from clickgate.registry.manifest import MODEL_FILE, REFERENCE_FILE, SCORE, Lineage, Manifest
from clickgate.registry.verdicts import Judged
from clickgate.scoring.model import load
from clickgate.workspace import Workspace
from components.job import fingerprint, model_settings
from components.training import current_verdict
from feature_repo.offline import join

_RECENT_ROWS = 300_000
_REFERENCE_ROWS = 30_000


def register_snapshot(workspace: Workspace) -> Judged | None:
    """None while every snapshot has already learned from the holdout."""
    snapshot = snapshot_before(workspace, choose_boundaries(workspace).holdout_from - TICK)
    if snapshot is None:
        return None
    config = override(workspace.config, {"model": "fm-ftrl"})
    identity = fingerprint(config, "snapshot", snapshot.partitions)
    manifest = Manifest(
        family="fm-ftrl",
        log_schema=snapshot.schema,
        seen_through=snapshot.seen_through,
        lineage=Lineage(
            code_version=__version__,
            seed=config.seed,
            settings=model_settings(config),
            partitions=snapshot.partitions,
            train_rows=snapshot.rows,
            validation_rows=0,
            first_time=snapshot.first_time,
        ),
    )
    version = versions.with_fingerprint(workspace, identity)
    if version is None:
        with tempfile.TemporaryDirectory(prefix="clickgate-snapshot-") as folder:
            files = {name: Path(folder) / name for name in (MODEL_FILE, REFERENCE_FILE)}
            snapshot.write(files[MODEL_FILE])
            _reference(workspace, snapshot).write_parquet(files[REFERENCE_FILE])
            version = versions.register(workspace, files, manifest, identity)
    return current_verdict(workspace, version)


def _reference(workspace: Workspace, snapshot: Snapshot) -> pl.DataFrame:
    """An even sample of the last rows that it learned."""
    stored = partitions.stored(workspace, partitions.LOG, until=snapshot.seen_through)
    stamps = rows_by_time(workspace, stored).filter(pl.col(TIME) <= snapshot.seen_through)
    recent = stamps.filter(pl.col("rows").cum_sum(reverse=True) - pl.col("rows") < _RECENT_ROWS)
    rows = rows_between(workspace, stored, snapshot.schema, recent[TIME][0], snapshot.seen_through)
    rows = join(workspace, rows.gather_every(-(-rows.height // _REFERENCE_ROWS)), snapshot.schema)
    return rows.with_columns(pl.Series(SCORE, load(snapshot.content).score(rows)))
