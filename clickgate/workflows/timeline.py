"""Everything that happened in a workspace, in one order."""

import posixpath
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Literal, get_args

from clickgate.config.values import Frozen
from clickgate.health.state import Event, load_state
from clickgate.ingestion.erasure import erasures
from clickgate.registry import changes, marks, verdicts
from clickgate.storage import batches, journal
from clickgate.storage.batches import Batch
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

Kind = Literal[
    "ingest", "quarantine", "redelivery", "dismissal", "removal", "erasure", "recovery", "alert",
    "retraining", "tuning", "verdict", "approval", "rejection", "promotion", "withdrawal", "rollback",
    "pause",
]  # fmt: skip
"""The kinds are listed in the order in which one leads to the next, which settles a tie in time."""

_KINDS_OF_ACTION: dict[str, Kind] = {
    "reject": "rejection",
    "withdraw": "withdrawal",
    "rollback": "rollback",
    "drop updates": "rollback",
    "approve updates": "promotion",
    "revoke updates": "pause",
    "freeze": "pause",
    "unfreeze": "pause",
}
_BATCHES_AN_ENTRY = 10
"""Clean ingests in a row share an entry, so more batches are read than entries are asked for."""


class TimelineEntry(Frozen):
    time: datetime
    kind: Kind
    text: str
    actor: str = ""
    reason: str = ""
    outcome: str | None = None
    """The outcome of a verdict."""
    batch: str | None = None
    report: str | None = None
    """A gate report's path in the workspace's files."""
    window: datetime | None = None
    """The end of the monitoring window that is its evidence."""
    rows: int = 0
    """How many rows an ingest stored."""


@workflow
def timeline(workspace: Workspace, limit: int) -> list[TimelineEntry]:
    """The latest `limit` entries, newest first."""
    events = load_state(workspace.ledger).events
    found = [
        *_of_batches(workspace, limit * _BATCHES_AN_ENTRY),
        *_of_marks(workspace),
        *_of_journal(workspace, limit),
        *_of_erasures(workspace),
        *_of_monitoring(events),
        *_of_versions(workspace, limit, events),
    ]
    # A stable sort keeps each source's own order. Changes to what is served keep the ledger's among them.
    order = {kind: min(place, get_args(Kind).index("rejection")) for place, kind in enumerate(get_args(Kind))}
    found.sort(key=lambda entry: (entry.time, order[entry.kind]))
    return [*_with_ingests_joined(found)][::-1][:limit]


def file_name(source: str) -> str:
    return posixpath.basename(source) or source


def what_is_erased(erasure: erasures.Erasure) -> str:
    count = len(erasure.digests)
    values = f"{count:,} value{'' if count == 1 else 's'} of {erasure.column}"
    return values if count else f"the column {erasure.column}"


def _of_batches(workspace: Workspace, limit: int) -> Iterator[TimelineEntry]:
    arrived = batches.worth_telling(workspace.ledger, limit)
    # A batch may be removed long after it came.
    removed = batches.newest(workspace.ledger, limit, status="removed")
    yield from map(_arrival, reversed(arrived))
    for batch in {batch.id: batch for batch in (*arrived, *removed)}.values():
        for removal in batch.removals:
            text = f"{file_name(batch.source)} was removed"
            said = removal.model_dump(include={"time", "actor", "reason"})
            yield TimelineEntry(kind="removal", text=text, batch=batch.id, **said)


def _arrival(batch: Batch) -> TimelineEntry:
    name = file_name(batch.source)
    if batch.status == "quarantined":
        text = f"{name} was quarantined. {batch.reason}"
        return TimelineEntry(time=batch.created, kind="quarantine", text=text, batch=batch.id)
    bad = f"; {batch.quarantined:,} bad rows were quarantined" if batch.quarantined else ""
    text = f"Stored {batch.rows:,} rows of {name}{bad}"
    kind: Kind = "quarantine" if bad else "ingest"
    return TimelineEntry(time=batch.created, kind=kind, text=text, batch=batch.id, rows=batch.rows)


def _of_marks(workspace: Workspace) -> Iterator[TimelineEntry]:
    """One entry for each removal names the versions that it touched."""
    wording = {"learned": "learned from", "judged": "judged on"}
    for (time, batch), run in groupby(marks.every(workspace.ledger), lambda mark: (mark.removed, mark.batch)):
        touched = ", ".join(f"{mark.version} ({wording[mark.kind]} it)" for mark in run)
        text = f"The removal of batch {batch} marks for good: {touched}"
        yield TimelineEntry(time=time, kind="removal", text=text, batch=batch)


def _of_journal(workspace: Workspace, limit: int) -> Iterator[TimelineEntry]:
    wording = {"dismissal": "{} was dismissed", "redelivery": "{} came again, and was not stored twice"}
    for kind in get_args(journal.Kind):
        for entry in reversed(journal.recent(workspace.ledger, kind, limit)):
            said = entry.model_dump(include={"time", "kind", "actor", "reason"})
            if kind in wording:
                text = wording[kind].format(file_name(entry.text))
                yield TimelineEntry(text=text, batch=entry.subject, **said)
            else:
                yield TimelineEntry(text=entry.text, **said)


def _of_erasures(workspace: Workspace) -> Iterator[TimelineEntry]:
    for erasure in erasures.every(workspace.ledger):
        text = f"{'Erased' if erasure.finished else 'Asked to erase'} {what_is_erased(erasure)}"
        yield TimelineEntry(
            kind="erasure", text=text, **erasure.model_dump(include={"time", "actor", "reason"})
        )


def _of_monitoring(events: Sequence[Event]) -> Iterator[TimelineEntry]:
    for event in events:
        if event.kind != "withdrawal":  # It is listed among the changes to what is served.
            yield TimelineEntry(time=event.time, kind=event.kind, text=event.text, window=event.window)


def _of_versions(workspace: Workspace, limit: int, events: Sequence[Event]) -> Iterator[TimelineEntry]:
    for judged in reversed(verdicts.recent(workspace.ledger, limit)):
        against = f" against {rival}" if (rival := judged.verdict.compared_with) else ""
        text = f"{judged.version}{against}: {judged.verdict.word}. {judged.reason}"
        yield TimelineEntry(
            time=judged.created, kind="verdict", text=text, outcome=judged.outcome, report=judged.report
        )
    evidence = {event.deployment: event.window for event in events}
    for change in changes.every(workspace.ledger)[-limit:]:
        made = change.deployment
        yield TimelineEntry(
            time=made.created,
            kind=_KINDS_OF_ACTION.get(made.action, "promotion"),
            text=change.text,
            actor=made.actor,
            reason=made.reason,
            window=evidence.get(made.number),
        )


def _with_ingests_joined(entries: list[TimelineEntry]) -> Iterator[TimelineEntry]:
    for are_ingests, run in groupby(entries, lambda entry: entry.kind == "ingest"):
        together = list(run)
        if are_ingests and len(together) > 1:
            rows = sum(entry.rows for entry in together)
            text = f"Stored {rows:,} rows of {len(together):,} files since {together[0].time:%F %R} UTC"
            yield TimelineEntry(time=together[-1].time, kind="ingest", text=text, rows=rows)
        else:
            yield from together
