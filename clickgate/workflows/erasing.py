"""Erasing a person's or a bot's rows from every store, and dropping a column that should not have been kept.

An erasure has two steps. `request` records digests of the values, and `finish` needs nothing else. So a
killed erasure can be finished by anyone, and no scheduler has to carry the values.
"""

import logging
from collections.abc import Sequence
from functools import partial

import polars as pl

from clickgate.config.schema import ID
from clickgate.config.values import Frozen
from clickgate.evaluation import first_seen
from clickgate.feature_repo.publishing import publish_without
from clickgate.ingestion.erasure import erasures, leftovers
from clickgate.ingestion.erasure.erasures import Erased, Erasure
from clickgate.ingestion.erasure.masking import masked
from clickgate.monitoring.erasing import mask_reports
from clickgate.registry import deployments, versions
from clickgate.runtime.login import login
from clickgate.serving.bento.store import BentoStore
from clickgate.storage import merging, partitions
from clickgate.storage.prose import rewrite_in_ledger, rewrite_in_receipts
from clickgate.storage.vacuum import vacuum_ledger
from clickgate.workflows.calling import workflow
from clickgate.workflows.refreshing import refresh_labels_and_features
from clickgate.workflows.upkeep import samples
from clickgate.workflows.upkeep.erasing import bentos, columns, prose, raw_files, requests, stored_rows
from clickgate.workflows.upkeep.erasing.learners import versions_that_learned
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)


class ErasureReport(Frozen):
    """Says what finishing the recorded erasures removed, and what is left for a person to do."""

    erasures: tuple[str, ...] = ()
    """The ids of the erasures that were finished."""
    rows: int = 0
    """How many rows of the log they removed."""
    dropped_columns: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    """The versions that learned from those rows. They stay as they are, but no training continues them."""
    champion: str | None = None
    """The champion's name, if it is one of those versions."""
    bentos: tuple[str, ...] = ()
    """The pinned Bentos that held the values, and were deleted."""
    unchanged_files: tuple[str, ...] = ()
    """Files in the source folder that may hold the values, and could not be searched or rewritten."""
    warnings: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        if not self.erasures:
            return "No erasure waits to be finished."
        lines = [f"Dropped {name} from the stored rows." for name in self.dropped_columns]
        if len(self.erasures) > len(self.dropped_columns):
            lines.append(
                f"Erased {self.rows:,} rows of the log. Later deliveries of those values are dropped."
            )
            names = ", ".join(self.versions)
            learned = f"These versions learned from them: {names}. The next training starts afresh."
            lines.append(learned if self.versions else "No version learned from them.")
        if self.champion:
            lines.append(f"{self.champion} is the champion, and serves until another version is promoted.")
        if self.bentos:
            lines.append(f"These pinned Bentos held them, and are deleted: {', '.join(self.bentos)}.")
        if self.unchanged_files:
            files = ", ".join(self.unchanged_files)
            lines.append(
                f"These delivered files could not be searched or rewritten, so delete them: {files}."
            )
        return "\n".join(lines)


@workflow
def erase(
    workspace: Workspace, column: str, *values: str | int, reason: str, actor: str = ""
) -> ErasureReport:
    """Take the rows that have one of `values` in `column` out of every store, and keep them out.

    >>> clickgate.erase("ads", "user_id", "user-94", reason="the user asked").rows > 0
    True
    """
    request(workspace, column, *values, reason=reason, actor=actor)
    return finish(workspace)


@workflow
def drop_column(workspace: Workspace, column: str, *, reason: str, actor: str = "") -> ErasureReport:
    """Take a column that nothing reads out of the stored log, side tables and predictions. The rows stay.

    >>> clickgate.drop_column("ads", "true_probability", reason="never needed").rows
    0
    """
    requests.for_column(workspace, column, actor or login(), reason)
    return finish(workspace)


@workflow
def request(workspace: Workspace, column: str, *values: str | int, reason: str, actor: str = "") -> str:
    """Record an erasure for `finish` to carry out, and return its id. Deliveries obey it at once."""
    return requests.for_values(workspace, column, values, actor or login(), reason).id


@workflow
def history(workspace: Workspace) -> list[Erasure]:
    """Return every recorded erasure, oldest first."""
    return erasures.every(workspace.ledger)


@workflow
def finish(workspace: Workspace) -> ErasureReport:
    """Carry out every erasure that is recorded and not finished. Monitoring and training wait meanwhile."""
    lock = workspace.ledger.lock
    with lock("monitor"), lock("train"):
        if not (pending := [erasure for erasure in erasures.every(workspace.ledger) if not erasure.finished]):
            return ErasureReport()
        values, dropped = Erased(pending), tuple(erasure.column for erasure in pending if not erasure.digests)
        with lock("ingest"), lock("features"), lock("versions"):
            searched = partitions.every(workspace.ledger)
            pending = _take_out_rows(workspace, pending, values, searched) if values else pending
            if dropped:
                columns.drop(workspace, dropped)
            logger.info("Clearing raw files, reports and working copies")
            unchanged = _clear_copies(workspace, values, dropped)
        joined = refresh_labels_and_features(workspace)
        deleted = []
        if values:
            publish_without(workspace.storage, workspace.config, values)
            with lock("packaging"):
                deleted = bentos.delete_pinned(BentoStore(workspace.root / "state" / "bentoml"), values)
        with lock("ingest"), lock("features"), lock("versions"):
            # The service or `follow` may have been in the middle of a write when the erasure was recorded.
            last = max((partition.number for partition in searched), default=0)
            kinds = partitions.PREDICTIONS, partitions.LIVE_CLICKS
            late = [p for kind in kinds for p in partitions.after(workspace.ledger, kind, last)]
            stored_rows.take_out(workspace, values, stored_rows.find(workspace.storage, values, late))
            merging.repack(workspace.storage)
            leftovers.clear_store(workspace.storage)
        leftovers.clear_machine(workspace.storage)
        vacuum_ledger(workspace.ledger)
        _record(workspace, [erasure.model_copy(update={"finished": True}) for erasure in pending])
    named = {name for erasure in pending for name in erasure.versions}
    champion = deployments.current(workspace.ledger).state.champion
    return ErasureReport(
        erasures=tuple(erasure.id for erasure in pending),
        rows=sum(erasure.rows for erasure in pending),
        dropped_columns=dropped,
        versions=tuple(version.name for version in versions.every(workspace.ledger) if version.name in named),
        champion=champion if champion in named else None,
        bentos=tuple(deleted),
        unchanged_files=tuple(unchanged),
        warnings=tuple(joined.warnings) if joined else (),
    )


def _take_out_rows(
    workspace: Workspace, pending: Sequence[Erasure], values: Erased, searched: Sequence[partitions.Partition]
) -> list[Erasure]:
    """Record which rows and versions each erasure concerns, remove the rows, and return the records."""
    logger.info("Looking for the rows to erase")
    hits, found = stored_rows.find(workspace.storage, values, searched), []
    for erasure in pending:
        own = Erased([erasure])
        rows = sum(int(own.holds(hit.rows).sum()) for hit in hits if hit.partition.kind == partitions.LOG)
        learned = dict.fromkeys([*erasure.versions, *versions_that_learned(workspace, own, hits)])
        found.append(erasure.model_copy(update={"rows": max(rows, erasure.rows), "versions": tuple(learned)}))
    _record(workspace, found)
    logger.info(f"Writing {len(hits):,} files again without them")
    ids = stored_rows.impressions_of(hits)[ID].cast(pl.String).implode()
    samples.take_out(
        workspace, lambda rows: values.holds(rows) | rows[ID].is_in(ids).fill_null(False), values
    )
    stored_rows.take_out(workspace, values, hits)
    return found


def _clear_copies(workspace: Workspace, values: Erased, dropped: Sequence[str]) -> list[str]:
    """Clear raw files, reports and logs. Return the delivered files that could not be cleared."""
    leftovers.clear_store(workspace.storage)
    first_seen.forget(workspace.files)
    stored_rows.clean_unnamed_files(workspace, lambda rows: columns.without(dropped, values.without(rows)))
    if not values:
        return []
    mask = partial(masked, erased=values)
    rewrite_in_ledger(workspace.ledger, mask)
    raw_files.clean_quarantine(workspace, values)
    unchanged = raw_files.clean_source_folder(workspace, values)
    rewrite_in_receipts(workspace.files, mask)  # They also copy ledger rows that have since been replaced.
    prose.mask_gate_reports(workspace.files, values)
    prose.mask_server_logs(workspace.root / "state", values)
    mask_reports(workspace.storage, values)
    return unchanged


def _record(workspace: Workspace, changed: Sequence[Erasure]) -> None:
    with workspace.ledger.transaction() as connection:
        for erasure in changed:
            erasures.record(connection, erasure)
