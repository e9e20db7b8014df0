"""Makes a ledger and a store agree again, after one of them was lost or restored from an older backup.

The ledger takes over whatever the store knows beyond it. No file is deleted.
"""

import io
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl
import sqlalchemy as sa

from clickgate.config.loading import override
from clickgate.config.schema import ID, TIME
from clickgate.features.published import PUBLISHED_RECORD
from clickgate.logs import batches, partitions
from clickgate.logs.batches import Batch
from clickgate.logs.earlier_settings import LINE_ID
from clickgate.logs.intake import one_file
from clickgate.logs.intake.sources import Sources
from clickgate.logs.partitions import LostFileError, Partition
from clickgate.logs.two_streams import LOGGED
from clickgate.storage import disposal, pairing, receipts, tables
from clickgate.storage.receipts import Receipt
from clickgate.storage.workspace import Workspace
from clickgate.upkeep import inventory

_TRAFFIC = (partitions.PREDICTIONS, partitions.FEEDBACK)


@dataclass(frozen=True)
class Changes:
    batches: int
    """Those whose record was taken from the store. So it is with `versions` and `deployments`."""
    versions: int
    deployments: int
    adopted_files: int
    """Partitions that belong to no recorded batch, such as the prediction log's."""
    forgotten_files: int
    """Of predictions and feedback, which the store no longer has."""


def reconcile(workspace: Workspace, *, dry_run: bool = False) -> Changes:
    workspace = replace(workspace, reconciling=True)
    file = workspace.ledger_file
    if not dry_run or file is None or file.exists():
        return _reconcile(workspace, dry_run)
    # A dry run must not leave an empty ledger in the place of one that may yet be put back.
    with tempfile.TemporaryDirectory(prefix="clickgate-ledger-") as folder:
        config = override(workspace.config, {"stores": {"ledger": f"sqlite:///{folder}/ledger.db"}})
        return _reconcile(replace(workspace, config=config), dry_run)


def _reconcile(workspace: Workspace, dry_run: bool) -> Changes:
    ledger, files = workspace.ledger, workspace.files
    with ledger.lock("monitor"), ledger.lock("train"), ledger.lock("ingest"), ledger.lock("versions"):
        with ledger.read() as connection:
            paired, mark = pairing.of_ledger(connection), pairing.of_store(files)
            if pairing.are_strangers(paired, mark):
                pairing.require_match(paired, mark)
            every = receipts.newest(files)
            news = [r for r in every if _is_news(connection, r, paired.mark.step if paired else 0)]
        # Otherwise the ledger or the receipts already say which of the log's files count.
        adopted = _without_receipt(workspace, traffic_only=bool(every) or paired is not None)
        present = set(files.find("partitions"))
        gone = [p for p in partitions.every(workspace) if p.batch is None and p.file not in present]
        if not dry_run:
            with ledger.pairing_anew() as connection:
                _take_over(workspace, connection, news)
                _adopt(connection, adopted)
                partitions.forget(connection, gone, "lost")
                # The features may have been computed from other partitions of the same numbers.
                connection.execute(tables.records.delete().where(tables.records.c.key == PUBLISHED_RECORD))
    taken = Counter(receipt.table for receipt in news)
    return Changes(taken["batches"], taken["versions"], taken["deployments"], len(adopted), len(gone))


def mend_from_sources(workspace: Workspace, names: Sequence[str]) -> None:
    """Write the lost files of these batches again, where their sources still lie."""
    with workspace.ledger.lock("ingest"):
        sources = Sources(workspace)
        for batch in filter(None, (batches.get(workspace, name) for name in names)):
            with suppress(LostFileError):  # It repeats rows of a batch that is still lost.
                if found := sources.find(batch):
                    one_file.complete(workspace, found, batch)


def _is_news(connection: sa.Connection, receipt: Receipt, step: int) -> bool:
    key = receipts.KEYS[receipt.table]
    return receipt.step > step or connection.scalar(sa.select(key).where(key == receipt.key)) is None


def _take_over(workspace: Workspace, connection: sa.Connection, news: list[Receipt]) -> None:
    new: list[Partition] = []
    # Every old row goes first, since a version may have passed its fingerprint on to a later one.
    for receipt in news:
        key = receipts.KEYS[receipt.table]
        connection.execute(key.table.delete().where(key == receipt.key))
    for receipt in sorted(news, key=lambda receipt: receipt.row.get("number", 0)):
        table = receipts.KEYS[receipt.table].table
        row = receipts.typed(table, receipt.row)
        if table is tables.verdicts:
            del row["number"]
        connection.execute(table.insert().values(row))
        if table is tables.batches:
            told = [Partition(**receipts.typed(tables.partitions, row)) for row in receipt.partitions]
            known = {p.path: p for p in partitions.of_batch(workspace, receipt.key)}
            partitions.remove(connection, [known[path] for path in known.keys() - {p.path for p in told}])
            moved = [p for p in told if p.path in known]
            disposal.schedule(connection, (known[p.path].file for p in moved), "replaced")
            partitions.relocate(connection, moved)
            new += [partition for partition in told if partition.path not in known]
    partitions.commit(connection, sorted(new, key=lambda partition: partition.number))


def _without_receipt(workspace: Workspace, *, traffic_only: bool) -> list[Partition]:
    """The files that the ledger does not know."""
    found = []
    for path in inventory.take(workspace, checksum_bytes=0).unknown:
        if path.split("/")[1] in _TRAFFIC or not traffic_only:
            with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):  # It stays unknown.
                found += _described(workspace, path, traffic_only)
    return sorted(found, key=lambda partition: (partition.created, partition.first_time))


def _described(workspace: Workspace, path: str, traffic_only: bool) -> list[Partition]:
    kind, content = path.split("/")[1], workspace.files.read(path)
    notes, rows = pl.read_parquet_metadata(io.BytesIO(content)), pl.read_parquet(content)
    if traffic_only and notes.get("batch"):
        return []  # Its receipt says whether it counts.
    earliest = pl.min_horizontal(name for name in (TIME, LOGGED) if name in rows.columns)
    first, last = rows.select(first=earliest.min(), last=pl.col(TIME).max()).row(0)
    created = datetime.fromisoformat(notes["created"]) if "created" in notes else min(last, workspace.now())
    batch = None
    if kind not in _TRAFFIC:
        # The ids of a log without ids start with its batch, by which its file is known if it comes again.
        is_by_line = ID in rows.columns and rows[ID].str.contains(LINE_ID).all()
        batch = rows[ID][0].split("-")[0] if is_by_line else f"found-{path.rpartition('/')[2][:10]}"
    return [Partition(kind, path, rows.height, first, last, created, batch)]


def _adopt(connection: sa.Connection, found: list[Partition]) -> None:
    rows = Counter[str | None]()
    for partition in found:
        rows[partition.batch] += partition.rows
    table = tables.batches.c
    for name, last in {partition.batch: partition for partition in found}.items():
        if name and connection.scalar(sa.select(table.id).where(table.id == name)) is None:
            facts = {"kind": last.kind, "source": last.path, "created": last.created, "rows": rows[name]}
            batches.record(connection, Batch(id=name, status="stored", **facts))
    partitions.commit(connection, found)
