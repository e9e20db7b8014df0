"""Makes a ledger and a store agree again, after one of them was lost or restored from an older backup.

The ledger takes over whatever the store knows beyond it. No file is deleted.
"""

import io
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import TIME
from clickgate.evaluation import first_seen
from clickgate.features.published import PUBLISHED_RECORD
from clickgate.ingestion.intake import one_file
from clickgate.ingestion.sources.originals import Sources
from clickgate.ingestion.stored.two_streams import LOGGED
from clickgate.storage import batches, pairing, partitions, receipts, records, restoring
from clickgate.storage.partitions import LostFileError, Partition
from clickgate.storage.stores import Storage
from clickgate.workflows.upkeep import inventory, upgrades
from clickgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class LedgerChanges:
    """Counts the batches, versions and deployments that the ledger took over from the store's receipts."""

    batches: int
    versions: int
    deployments: int
    adopted_files: int
    """How many partitions without a recorded batch it took over, such as the prediction log's."""
    forgotten_files: int
    """How many files of predictions and feedback it gave up, because the store no longer has them."""


def reconcile(workspace: Workspace, *, dry_run: bool = False) -> LedgerChanges:
    workspace = _unpaired(workspace.root, workspace.config)
    file = workspace.storage.ledger_file
    if not dry_run or file is None or file.exists():
        return _reconcile(workspace, dry_run)
    # A dry run must not leave an empty ledger in the place of one that may yet be put back.
    with tempfile.TemporaryDirectory(prefix="clickgate-ledger-") as folder:
        config = override(workspace.config, {"stores": {"ledger": f"sqlite:///{folder}/ledger.db"}})
        return _reconcile(_unpaired(workspace.root, config), dry_run)


def _unpaired(root: Path, config: Config) -> Workspace:
    """Open the workspace so that its ledger may be used although it does not match the file store."""
    return Workspace(config, Storage.of(root, config, reconciling=True))


def _reconcile(workspace: Workspace, dry_run: bool) -> LedgerChanges:
    ledger, files = workspace.ledger, workspace.files
    with ledger.lock("monitor"), ledger.lock("train"), ledger.lock("ingest"), ledger.lock("versions"):
        with ledger.read() as connection:
            paired, mark = pairing.of_ledger(connection), pairing.of_store(files)
            if pairing.are_strangers(paired, mark):
                pairing.require_match(paired, mark)
            every = receipts.newest(files)
            news = [r for r in every if restoring.is_news(connection, r, paired.mark.step if paired else 0)]
        # Otherwise the ledger or the receipts already say which of the log's files count.
        adopted = _without_receipt(workspace, traffic_only=bool(every) or paired is not None)
        present = set(files.find("partitions"))
        gone = [p for p in partitions.every(workspace.ledger) if p.batch is None and p.file not in present]
        if not dry_run:
            first_seen.forget(files)  # It notes how far it has read by numbers that may now be given anew.
            with ledger.pairing_anew() as connection:
                restoring.take_over(ledger, connection, news)
                upgrades.record_batches(connection, adopted)
                partitions.commit(connection, adopted)
                partitions.forget(connection, gone, "lost")
                # The features may have been computed from other partitions of the same numbers.
                records.delete(connection, [PUBLISHED_RECORD])
    taken = Counter(receipt.table for receipt in news)
    return LedgerChanges(taken["batches"], taken["versions"], taken["deployments"], len(adopted), len(gone))


def mend_from_sources(workspace: Workspace, names: Sequence[str]) -> None:
    """Write the lost files of these batches again, where their sources still lie."""
    with workspace.ledger.lock("ingest"):
        sources = Sources(workspace.storage, workspace.config.source)
        for batch in filter(None, (batches.get(workspace.ledger, name) for name in names)):
            with suppress(LostFileError):  # It repeats rows of a batch that is still lost.
                if found := sources.find(batch):
                    one_file.complete(workspace.storage, workspace.config, found, batch)


def _without_receipt(workspace: Workspace, *, traffic_only: bool) -> list[Partition]:
    """Describe the stored partitions that neither the ledger nor a receipt knows, oldest first."""
    found = []
    for path in inventory.take(workspace, checksum_bytes=0).unknown:
        if _is_traffic(path.split("/")[1]) or not traffic_only:
            with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):  # It stays unknown.
                found += _partition_in(workspace, path, traffic_only)
    return sorted(found, key=lambda partition: (partition.created, partition.first_time))


def _partition_in(workspace: Workspace, path: str, traffic_only: bool) -> list[Partition]:
    kind, content = path.split("/")[1], workspace.files.read(path)
    notes, rows = pl.read_parquet_metadata(io.BytesIO(content)), pl.read_parquet(content)
    if traffic_only and notes.get("batch"):
        return []  # Its receipt says whether it counts.
    earliest = pl.min_horizontal(name for name in (TIME, LOGGED) if name in rows.columns)
    first, last = rows.select(first=earliest.min(), last=pl.col(TIME).max()).row(0)
    created = datetime.fromisoformat(notes["created"]) if "created" in notes else min(last, workspace.now())
    batch = None if _is_traffic(kind) else upgrades.batch_of(path, rows)
    return [Partition(kind, path, rows.height, first, last, created, batch)]


def _is_traffic(kind: str) -> bool:
    """Whether the service or `follow` writes partitions of this kind, with no batch and no receipt."""
    return kind in (partitions.PREDICTIONS, partitions.LIVE_CLICKS) or partitions.follows_impressions(kind)
