"""Storing logs, and dealing with those that were quarantined."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from clickgate.config.values import Frozen
from clickgate.logs import batches, quarantine
from clickgate.logs import ingest as logs
from clickgate.storage.workspace import Workspace
from clickgate.workflows.calling import workflow
from clickgate.workflows.catching_up import catch_up


class BatchSummary(Frozen):
    """What became of one file."""

    id: str
    kind: str
    source: str
    status: str
    created: datetime
    rows: int
    duplicates: int
    quarantined: int
    reason: str | None
    report: str | None
    warnings: list[str]

    @classmethod
    def of(cls, batch: batches.Batch) -> "BatchSummary":
        warnings = [f"{check.name}: {check.found}" for check in batch.warnings]
        return cls(**batch.model_dump(include=set(cls.model_fields)), warnings=warnings)


class Ingested(Frozen):
    rows: int
    duplicates: int
    quarantined: int
    refused: bool
    """A file was quarantined whole."""
    unreadable: bool
    """A file that was asked for by name could not be read to its end."""
    unfinished: tuple[str, ...]
    """A sentence for each file that is still being written."""
    batches: tuple[BatchSummary, ...]

    @property
    def summary(self) -> str:
        return f"Stored {self.rows:,} rows; {self.duplicates:,} duplicates; {self.quarantined:,} quarantined."


@dataclass(frozen=True)
class BadRows:
    batch: BatchSummary
    rows: list[dict[str, Any]]
    """Each has `line`, `reason` and `text`."""
    report: Path | None


@workflow
def ingest(
    workspace: Workspace, *files: str | Path, entity: str | None = None, clicks: bool = False
) -> Ingested:
    """Check and store logs, an `entity`'s side table or `clicks`. By default, from `source.folder`."""
    outcome = logs.ingest(workspace, [*map(str, files)], entity=entity, clicks=clicks)
    return _publish(workspace, outcome, named=bool(files))


@workflow
def replay(workspace: Workspace, batch: str) -> Ingested:
    """Ingest a quarantined batch again, under today's settings."""
    return _publish(workspace, logs.replay(workspace, batch), named=True)


@workflow
def quarantined(workspace: Workspace, limit: int) -> list[BatchSummary]:
    """The batches that were not stored in full, newest first."""
    return [BatchSummary.of(b) for b in batches.recent(workspace) if b.reason or b.quarantined][:limit]


@workflow
def bad_rows(workspace: Workspace, batch: str, limit: int) -> BadRows:
    found = quarantine.find(workspace, batch)
    report = workspace.files.local(found.report) if found.report else None
    return BadRows(
        BatchSummary.of(found), quarantine.bad_rows(workspace, found).head(limit).to_dicts(), report
    )


def _publish(workspace: Workspace, outcome: logs.IngestResult, *, named: bool) -> Ingested:
    catch_up(workspace)
    return Ingested(
        rows=outcome.rows,
        duplicates=outcome.duplicates,
        quarantined=outcome.quarantined,
        refused=outcome.refused,
        unreadable=named and any([*outcome.unfinished, *(batch.unreadable for batch in outcome.batches)]),
        unfinished=outcome.unfinished,
        batches=tuple(map(BatchSummary.of, outcome.batches)),
    )
