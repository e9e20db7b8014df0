"""Clears what retention no longer keeps. A file is deleted only after the ledger lists it as disposable."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from clickgate.labels import retention as streams
from clickgate.registry import verdicts, versions
from clickgate.serving.bento.store import BentoStore
from clickgate.storage import batches, disposal, partitions, receipts
from clickgate.storage.batches import Batch
from clickgate.storage.disposal import Disposable
from clickgate.storage.partitions import Partition
from clickgate.workflows.upkeep import compaction, reserve, retention, samples
from clickgate.workflows.workspace import Workspace

_AT_ONCE = 50
"""So many partitions are cleared in one transaction, which must fit in the space that `reserve` keeps."""
_RECEIPTS_A_MERGE = 24
_LOGS, _TRAFFIC = "retention.logs", "retention.predictions"
_QUARANTINE, _VERSIONS = "retention.quarantine", "retention.versions"


@dataclass(frozen=True)
class Deletion:
    """Describes one deleted file."""

    path: str
    """The path is relative to the file store, or absolute for a file outside it."""
    why: str
    """The retention setting, or the other reason, for which the file went."""
    bytes: int


@dataclass(frozen=True)
class CleaningReport:
    """Counts what `clean` cleared, or what a dry run would clear."""

    log_partitions: int
    log_rows: int
    prediction_partitions: int
    """How many partitions of predictions and of feedback were cleared."""
    versions: tuple[str, ...]
    """The names of the versions whose files were cleared."""
    quarantined_batches: int
    merged_partitions: int
    """How many small files of the log were merged. A later `clean` deletes them, once none can be in use."""
    deleted: tuple[Deletion, ...]
    """Every file that was deleted, or that a dry run would delete."""
    warnings: tuple[str, ...] = ()


def clean(workspace: Workspace, *, dry_run: bool = False) -> CleaningReport:
    with reserve.at_hand(workspace):
        lock = workspace.ledger.lock
        # Training, ingest and the feature store read partitions that they listed a while ago.
        with lock("train"), lock("packaging"), lock("ingest"), lock("features"), lock("versions"):
            return _clean(workspace, dry_run)


def _clean(workspace: Workspace, dry_run: bool) -> CleaningReport:
    logs = streams.with_their_sources(workspace.storage, workspace.config, retention.old_logs(workspace))
    traffic = retention.old_traffic(workspace)
    held, going = retention.old_quarantine(workspace), {partition.path for partition in logs}
    small = compaction.due(workspace, going)
    recent = [path for path in workspace.files.find(receipts.RECENT) if path.endswith(".gz")]
    due = disposal.due(workspace.storage)
    recent = sorted(set(recent) - {file.path for file in due}) if len(recent) >= _RECEIPTS_A_MERGE else []
    listed = [
        *due,
        *_files_of(workspace, logs, _LOGS),
        *_files_of(workspace, traffic, _TRAFFIC),
        *(Disposable(batch.folder, _QUARANTINE) for batch in held),
        *(Disposable(path, compaction.MERGED) for path in recent),
    ]
    deleted = _measured(workspace, listed)
    if not dry_run:
        # What frees space comes first, and what needs space last.
        disposal.delete_due(workspace.storage, only=due)
        samples.expect_clearing(workspace, logs)
        _clear_partitions(workspace, logs, _LOGS)
        _clear_partitions(workspace, traffic, _TRAFFIC)
        _clear_quarantine(workspace, held)
    old_versions, of_versions = _clear_versions(workspace, dry_run)
    if not dry_run:
        samples.follow_the_log(workspace, advance=True)
        _merge_receipts(workspace, recent)
        compaction.compact(workspace, small)
    return CleaningReport(
        log_partitions=len(logs),
        log_rows=sum(partition.rows for partition in logs if partition.kind == partitions.LOG),
        prediction_partitions=len(traffic),
        versions=old_versions,
        quarantined_batches=len({file.path.split("/")[1] for file in deleted if file.why == _QUARANTINE}),
        merged_partitions=len(small),
        deleted=(*deleted, *of_versions),
    )


def _files_of(workspace: Workspace, old: Sequence[Partition], why: str) -> Iterator[Disposable]:
    """Yield the files that go with these partitions. A merged file goes with the last of its partitions."""
    merged = {partition.merged_into for partition in old}
    for file, going in Counter(partition.file for partition in old).items():
        if file not in merged or going == len(partitions.sharing(workspace.ledger, file)):
            yield Disposable(file, why)


def _measured(workspace: Workspace, listed: Sequence[Disposable]) -> list[Deletion]:
    found: dict[str, Deletion] = {}
    for file in listed:
        sizes = workspace.files.sizes(file.path)
        if file.why == disposal.UNFINISHED:
            sizes |= workspace.files.scratch_of(file.path)
        found |= {path: Deletion(path, file.why, size) for path, size in sizes.items()}
    return list(found.values())


def _clear_partitions(workspace: Workspace, old: Sequence[Partition], why: str) -> None:
    for start in range(0, len(old), _AT_ONCE):
        with workspace.ledger.transaction() as connection:
            partitions.forget(connection, old[start : start + _AT_ONCE], why)
            streams.forget(connection, old[start : start + _AT_ONCE])
        disposal.delete_due(workspace.storage, why)


def _clear_quarantine(workspace: Workspace, held: Sequence[Batch]) -> None:
    for start in range(0, len(held), _AT_ONCE):
        some = held[start : start + _AT_ONCE]
        with workspace.ledger.transaction() as connection:
            batches.mark_quarantine_cleared(connection, some)
            disposal.schedule(connection, (batch.folder for batch in some), _QUARANTINE)
        disposal.delete_due(workspace.storage, _QUARANTINE)


def _clear_versions(workspace: Workspace, dry_run: bool) -> tuple[tuple[str, ...], list[Deletion]]:
    old = retention.old_versions(workspace)
    if old and not dry_run:
        # Transactions take turns, so nothing is promoted between this second look and the marks.
        with workspace.ledger.transaction() as connection:
            old = retention.old_versions(workspace)
            for version in old:
                versions.mark_cleared(connection, version, workspace.now())
            disposal.schedule(connection, _files_of_versions(workspace, old), _VERSIONS)
    names = tuple(version.name for version in old)
    deleted = _measured(workspace, [Disposable(p, _VERSIONS) for p in _files_of_versions(workspace, old)])
    store = BentoStore(workspace.root / "state" / "bentoml")
    with workspace.ledger.read() as connection:
        bentos = store.of_versions(lambda name: name in names or versions.is_cleared(connection, name))
    files = sorted(path for bento in bentos for path in bento.rglob("*") if path.is_file())
    deleted += [Deletion(str(path), _VERSIONS, path.stat().st_size) for path in files]
    if not dry_run:
        store.delete(bentos)
    if old and not dry_run:
        disposal.delete_due(workspace.storage, _VERSIONS)
    return names, deleted


def _files_of_versions(workspace: Workspace, old: Sequence[versions.Version]) -> list[str]:
    """Return the versions' folders, and the files of rows that their verdicts kept."""
    judged = (one for version in old for one in verdicts.recent(workspace.ledger, version=version.name))
    return [*(version.folder for version in old), *(one.probe for one in judged)]


def _merge_receipts(workspace: Workspace, recent: Sequence[str]) -> None:
    if recent:
        receipts.merge(workspace.files, recent)
        with workspace.ledger.transaction(routine=True) as connection:
            disposal.schedule(connection, recent, compaction.MERGED)
        disposal.delete_due(workspace.storage, only=[Disposable(path, compaction.MERGED) for path in recent])
