"""Stores logs, and lists and replays those that were quarantined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.ingestion import storing
from clickgate.ingestion.checks import quarantine as set_aside
from clickgate.ingestion.stored import topics
from clickgate.integrations.ray import workers_for
from clickgate.labels.summary import JoinResult, has_unlabelled_impressions
from clickgate.storage import batches
from clickgate.workflows.calling import workflow
from clickgate.workflows.refreshing import refresh_labels_and_features
from clickgate.workflows.workspace import Workspace


class BatchSummary(Frozen):
    """What became of one file. The counts are those of `IngestReport`."""

    id: str
    kind: str
    """What it holds: `log`, `impressions`, `feedback`, `events-NAME`, or `entity-NAME` for a side table."""
    source: str
    status: str
    """It is `stored`, `quarantined` or `removed`."""
    created: datetime
    rows: int
    duplicates: int
    replaced: int
    erased: int
    quarantined: int
    reason: str | None
    """Why the file was quarantined whole, if it was."""
    report: str | None
    """The path of its HTML report in the file store."""
    warnings: list[str]
    """The checks that failed without blocking it, each with what it found."""

    @classmethod
    def of(cls, batch: batches.Batch) -> "BatchSummary":
        warnings = [f"{check.name}: {check.found}" for check in batch.warnings]
        return cls(**batch.model_dump(include=set(cls.model_fields)), warnings=warnings)


class IngestReport(Frozen):
    """What one call of `ingest` or `replay` did with its files."""

    rows: int
    duplicates: int
    replaced: int = 0
    """How many of the duplicates differed from the stored row and took its place."""
    erased: int = 0
    """How many rows were dropped because they hold a value that has been erased."""
    quarantined: int
    refused: bool
    """True if a file was quarantined whole."""
    unreadable: bool
    """True if a file that was asked for by name could not be read to its end."""
    unfinished: tuple[str, ...]
    """A sentence for each file that was left alone, because it is cut off or still being written."""
    batches: tuple[BatchSummary, ...]
    removed: tuple[str, ...] = ()
    """The batches whose files have left a Delta table."""
    streams: JoinResult | None = None
    """How the join of impressions and clicks stands, if those come in separate files."""
    warnings: tuple[str, ...] = ()
    """What the join has corrected or cannot settle. Each batch has its own warnings."""

    @property
    def has_news(self) -> bool:
        """Whether anything was stored or labelled."""
        return bool(
            self.rows
            or self.replaced
            or self.removed
            or (self.streams and self.streams.newly_labelled + self.streams.newly_corrected)
        )

    @property
    def summary(self) -> str:
        files = (
            f"Stored {self.rows:,} rows; {self.duplicates:,} duplicates; {self.quarantined:,} quarantined."
        )
        files += f" {self.replaced:,} of the duplicates corrected a stored row." if self.replaced else ""
        files += f" Removed {len(self.removed):,} batches that left a Delta table." if self.removed else ""
        files += f" Dropped {self.erased:,} rows of erased values." if self.erased else ""
        return f"{files}\n{self.streams.summary}" if self.streams else files


@dataclass(frozen=True)
class BadRows:
    """The rows of one batch that were not stored."""

    batch: BatchSummary
    rows: list[dict[str, Any]]
    """Each bad row has `line`, `reason` and `text`."""
    report: Path | None


@workflow
def ingest(
    workspace: Workspace,
    *files: str | Path,
    entity: str | None = None,
    clicks: bool = False,
    objective: str | None = None,
    clicks_complete: bool = False,
) -> IngestReport:
    """Check and store logs, an `entity`'s side table, `clicks`, or a further `objective`'s events.

    Without files it takes what is new in `source.folder` and in the topics of `source.kafka`.
    `clicks_complete` says that the impressions which then still wait have had all their clicks.

    >>> clickgate.ingest("ads", "logs/ads.csv", entity="ad").refused
    False
    >>> clickgate.ingest("ads", "logs/impressions.csv").rows
    20000
    """
    if clicks_complete and not has_unlabelled_impressions(workspace.storage, workspace.config):
        raise InputError("--clicks-complete is for impressions that were served, or came without labels.")
    outcome = storing.ingest(
        workspace.storage,
        workspace.config,
        [*map(str, files)],
        entity=entity,
        clicks=clicks,
        objective=objective,
        workers=workers_for(workspace.storage, workspace.config.compute),
    )
    if workspace.config.source.kafka and not files:
        outcome = _with_messages(workspace, outcome, clicks_complete=clicks_complete)
    # A file that was not stored may hold the very clicks that are said to be complete.
    is_whole = not (outcome.refused or outcome.unfinished)
    return _publish(workspace, outcome, named=bool(files), clicks_complete=clicks_complete and is_whole)


@workflow
def ingest_streams(
    workspace: Workspace, impressions: Sequence[str | Path], clicks: Sequence[str | Path]
) -> IngestReport:
    """Check and store impressions without a label and their clicks, and join the two."""
    outcome = storing.ingest(
        workspace.storage,
        workspace.config,
        [*map(str, impressions)],
        their_clicks=[*map(str, clicks)],
        workers=workers_for(workspace.storage, workspace.config.compute),
    )
    return _publish(workspace, outcome, named=True)


@workflow
def replay(workspace: Workspace, batch: str) -> IngestReport:
    """Ingest a quarantined batch again, under today's settings.

    >>> clickgate.replay("ads", clickgate.quarantine("ads")[0].id).refused
    True
    """
    return _publish(workspace, storing.replay(workspace.storage, workspace.config, batch), named=True)


@workflow
def quarantine(workspace: Workspace, limit: int = 20) -> list[BatchSummary]:
    """List the batches that were not stored in full, newest first.

    >>> _ = Path("no-label.csv").write_text("impression_id,time\\nx,2026-01-01T00:00\\n")
    >>> clickgate.ingest("ads", "no-label.csv").refused
    True
    >>> [batch.status for batch in clickgate.quarantine("ads")]
    ['quarantined']
    """
    return [BatchSummary.of(b) for b in batches.recent(workspace.ledger) if b.reason or b.quarantined][:limit]


@workflow
def bad_rows(workspace: Workspace, batch: str, limit: int = 20) -> BadRows:
    """The first `limit` rows of a batch that were not stored, each with its line and the reason.

    >>> batch = clickgate.quarantine("ads")[0]
    >>> clickgate.bad_rows("ads", batch.id).batch == batch
    True
    """
    found = set_aside.find(workspace.ledger, batch)
    report = workspace.files.local(found.report) if found.report else None
    return BadRows(
        BatchSummary.of(found), set_aside.bad_rows(workspace.files, found).head(limit).to_dicts(), report
    )


def _with_messages(
    workspace: Workspace, outcome: storing.IngestResult, *, clicks_complete: bool
) -> storing.IngestResult:
    """Also store what is new in Kafka. If that fails, what was stored before is published all the same."""
    from clickgate.health.acting import lost_messages
    from clickgate.integrations.kafka.pulling import pull

    storage, config = workspace.storage, workspace.config
    assert config.source.kafka
    try:
        outcome = replace(outcome, batches=(*outcome.batches, *pull(storage, config, config.source.kafka)))
    except ClickgateError:
        refresh_labels_and_features(workspace)
        raise
    lost_messages.announce(storage, config)
    if clicks_complete:
        with storage.ledger.lock("ingest"):
            if events := topics.of_events(storage.ledger, config):
                with storage.ledger.transaction() as connection:
                    topics.keep(connection, events.trusting_silence())
    return outcome


def _publish(
    workspace: Workspace, outcome: storing.IngestResult, *, named: bool, clicks_complete: bool = False
) -> IngestReport:
    streams = refresh_labels_and_features(workspace, clicks_complete=clicks_complete)
    return IngestReport(
        rows=outcome.rows,
        duplicates=outcome.duplicates,
        replaced=outcome.replaced,
        erased=outcome.erased,
        removed=outcome.removed,
        quarantined=outcome.quarantined,
        refused=outcome.refused,
        unreadable=named and any([*outcome.unfinished, *(batch.unreadable for batch in outcome.batches)]),
        unfinished=outcome.unfinished,
        batches=tuple(map(BatchSummary.of, outcome.batches)),
        streams=streams,
        warnings=(
            *(streams.warnings if streams else ()),
            *topics.problems(workspace.storage, workspace.config),
        ),
    )
