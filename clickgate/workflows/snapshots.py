"""Turns a frozen snapshot of the FTRL learner into a version."""

import hashlib
import tempfile
from pathlib import Path

import polars as pl

from clickgate.config.families import ONLINE_FAMILY
from clickgate.config.loading import override
from clickgate.config.schema import SCORE, TIME
from clickgate.config.values import MICROSECOND
from clickgate.features.store import FeatureStore
from clickgate.registry import versions
from clickgate.scoring.model import load
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE, REFERENCE_FILE, Lineage, Manifest
from clickgate.training.data.split import choose_boundaries, rows_between, rows_by_time
from clickgate.training.ftrl.learner import Snapshot, snapshot_before
from clickgate.training.identity import code_version, fingerprint, model_settings
from clickgate.workflows.workspace import Workspace

_RECENT_ROWS = 300_000
_REFERENCE_ROWS = 30_000


def register_snapshot(workspace: Workspace, features: FeatureStore) -> versions.Version | None:
    """Register the newest snapshot that has not learned from the holdout. None if every one has."""
    # A small log's default holdout is a fifth of it. Where no snapshot is that old, a tenth will do.
    holdout = workspace.config.split.holdout or 0.1
    thinner = workspace.with_config(override(workspace.config, {"split": {"holdout": holdout}}))
    ends = (
        choose_boundaries(one.storage, one.config).holdout_from - MICROSECOND for one in (workspace, thinner)
    )
    snapshot = next(filter(None, (snapshot_before(workspace.storage, end) for end in ends)), None)
    if snapshot is None:
        return None
    config = override(workspace.config, {"model": ONLINE_FAMILY})
    identity = fingerprint(hashlib.sha256(snapshot.content).hexdigest(), snapshot.partitions)
    manifest = Manifest(
        family=ONLINE_FAMILY,
        log_schema=snapshot.schema,
        seen_through=snapshot.seen_through,
        lineage=Lineage(
            code_version=code_version(),
            seed=config.seed,
            settings=model_settings(config),
            partitions=snapshot.partitions,
            train_rows=snapshot.rows,
            validation_rows=0,
            first_time=snapshot.first_time,
            fitted_rows=snapshot.rows,
            fitted_through=snapshot.seen_through,
        ),
    )
    version = versions.with_fingerprint(workspace.ledger, identity)
    if version is None:
        with tempfile.TemporaryDirectory(prefix="clickgate-snapshot-") as folder:
            files = {name: Path(folder) / name for name in (MODEL_FILE, REFERENCE_FILE)}
            files[MODEL_FILE].write_bytes(snapshot.content)
            _reference(workspace, features, snapshot).write_parquet(files[REFERENCE_FILE])
            version = versions.register(workspace.storage, files, manifest, identity)
    return version


def _reference(workspace: Workspace, features: FeatureStore, snapshot: Snapshot) -> pl.DataFrame:
    """An even sample of the last rows that the snapshot learned, for monitoring."""
    stored = partitions.stored(workspace.ledger, partitions.LOG, until=snapshot.seen_through)
    stamps = rows_by_time(workspace.storage, stored).filter(pl.col(TIME) <= snapshot.seen_through)
    recent = stamps.filter(pl.col("rows").cum_sum(reverse=True) - pl.col("rows") < _RECENT_ROWS)
    rows = rows_between(
        workspace.storage, workspace.config, stored, snapshot.schema, recent[TIME][0], snapshot.seen_through
    )
    rows = features.join(rows.gather_every(-(-rows.height // _REFERENCE_ROWS)), snapshot.schema)
    return rows.with_columns(pl.Series(SCORE, load(snapshot.content).score(rows)))
