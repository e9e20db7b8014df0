"""Takes erased rows out of partitions of every kind. Only the files that hold one are written again."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from clickgate.config.schema import ID, TIME
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.objectives import objectives_of
from clickgate.registry import verdicts, versions
from clickgate.runtime.progress import progress_bar
from clickgate.storage import batches, partitions
from clickgate.storage.manifest import REFERENCE_FILE
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage
from clickgate.workflows.workspace import Workspace

Change = Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class ErasureHit:
    """A partition that names erased values."""

    partition: Partition
    rows: pl.DataFrame
    """The ids, times and erased columns of the rows that must go. It is empty if only a history changes."""


def find(storage: Storage, erased: Erased, among: Sequence[Partition]) -> list[ErasureHit]:
    """Return the partitions that hold erased values. Only the erased columns are searched."""
    hits = []
    with progress_bar("Searching the stored files", len(among)) as advance:
        for partition in among:
            stored = partitions.scan(storage, partition)
            names = stored.collect_schema().names()
            if wanted := erased.reads(names):
                cells = stored.select(pl.selectors.by_name(wanted)).collect()
                holds = erased.holds(cells)
                if holds.any() or not erased.with_clean_histories(cells).equals(cells):
                    kept = pl.selectors.by_name({ID, TIME, *wanted} & {*names})
                    hits.append(ErasureHit(partition, stored.select(kept).collect().filter(holds)))
            advance(1)
    return hits


def impressions_of(hits: Sequence[ErasureHit]) -> pl.DataFrame:
    """Return the ids and times of the erased impressions."""
    found = [hit.rows.select(ID, TIME) for hit in hits if ID in hit.rows.columns]
    return pl.concat(found) if found else pl.DataFrame(schema=[ID, TIME])


def take_out(workspace: Workspace, erased: Erased, hits: Sequence[ErasureHit]) -> None:
    """Remove the hits' rows, and others with their impression ids. The caller holds the `ingest` lock."""
    impressions = impressions_of(hits)
    ids = impressions[ID].unique().implode()

    def without_namesakes(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~rows[ID].is_in(ids).fill_null(False) | erased.holds(rows))

    # Clicks, and predictions that lack the column, are known only by their impression's id. They go first,
    # because after a kill nothing would say whose they were.
    near = [p for p in _near(workspace, impressions) if _changes(workspace, p, erased, without_namesakes)]
    renamed = _rewrite(workspace, near, without_namesakes)
    holding = (renamed.get(hit.partition.path, hit.partition) for hit in hits)
    _rewrite(workspace, [partition for partition in holding if partition], erased.without)


def clean_unnamed_files(workspace: Workspace, change: Change) -> None:
    """Apply `change` to the files that killed commands left. `reconcile` may yet want their other rows."""
    files, kept = workspace.files, versions.kept(workspace.ledger)
    found = {path for folder in ("partitions", "versions", verdicts.FOLDER) for path in files.find(folder)}
    named = {partition.file for partition in partitions.every(workspace.ledger)}
    named |= {judged.probe for judged in verdicts.recent(workspace.ledger)}
    named |= {versions.path_of(version, REFERENCE_FILE) for version in kept}
    for path in sorted(found - named):
        if path.endswith(".part"):  # If the service is writing it just now, it writes those rows again.
            files.remove(path)
        elif path.endswith(".parquet"):
            rows = pl.read_parquet(files.read(path))
            if (clean := change(rows)).is_empty():
                files.remove(path)
            elif not clean.equals(rows):
                files.write_frame(path, clean)
                files.forget_copy(path)


def _near(workspace: Workspace, impressions: pl.DataFrame) -> Iterator[Partition]:
    """Yield the partitions that are so close in time that an equal id means the same impression."""
    config, times = workspace.config, impressions[TIME].sort()
    waits = (objective.wait for objective in objectives_of(config.log_schema))
    reach = max(config.source.duplicate_window, *waits, timedelta(days=1))
    for partition in partitions.every(workspace.ledger) if impressions.height else ():
        is_near = times.is_between(partition.first_time - reach, partition.last_time + reach).any()
        if is_near or config.columns.time is None:
            yield partition


def _changes(workspace: Workspace, partition: Partition, erased: Erased, change: Change) -> bool:
    stored = partitions.scan(workspace.storage, partition)
    names = stored.collect_schema().names()
    if ID not in names:
        return False
    rows = stored.select(pl.selectors.by_name({ID, *erased.reads(names)})).collect()
    return change(rows).height < rows.height


def _rewrite(workspace: Workspace, old: Sequence[Partition], change: Change) -> dict[str, Partition | None]:
    """Rewrite the partitions, and return each old path's new partition, or None if no row is left.

    A batch changes in one transaction, so its impressions and labels agree.
    """
    by_batch, renamed = defaultdict(list), dict[str, Partition | None]()
    for partition in old:
        by_batch[partition.batch or partition.path].append(partition)
    for group in by_batch.values():
        new, lost = dict[str, Partition | None](), 0
        batch = batches.get(workspace.ledger, group[0].batch) if group[0].batch else None
        for partition in group:
            rows = partitions.scan(workspace.storage, partition).collect()
            new[partition.path] = _written(workspace, partition, kept := change(rows))
            lost += _lines(rows) - _lines(kept) if batch and batch.kind == partition.kind else 0
        with workspace.ledger.transaction() as connection:
            partitions.remove(connection, group)
            partitions.commit(connection, filter(None, new.values()))
            for was, now in zip(group, new.values(), strict=True):
                # Of two deliveries of a side table the later wins, so each keeps its place in their order.
                if now and not partitions.has_ids(was.kind):
                    partitions.renumber(connection, now.path, was.number)
            if batch:
                counts = {"rows": max(batch.rows - lost, 0), "erased": batch.erased + lost}
                batches.record(connection, batch.model_copy(update=counts))
        renamed |= new
    return renamed


def _written(workspace: Workspace, old: Partition, rows: pl.DataFrame) -> Partition | None:
    if rows.is_empty():
        return None
    new = partitions.write(workspace.storage, old.kind, rows, name=uuid.uuid4().hex, batch=old.batch)
    # The prediction log's span also covers when its rows were logged.
    first = old.first_time if old.kind == partitions.PREDICTIONS else new.first_time
    return replace(new, created=old.created, first_time=first)


def _lines(rows: pl.DataFrame) -> int:
    """Count the delivered lines. A report's line is stored as rows whose ids differ only after a `#`."""
    return rows[ID].str.replace(r"#\d+$", "").n_unique() if ID in rows.columns else rows.height
