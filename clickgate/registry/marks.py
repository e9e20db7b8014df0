"""Marks the versions that learned from a batch, or were judged on it, before that batch was removed.

A mark is written once and is never taken back, even if the batch is delivered again. `verdicts` turns a mark
into a failed check on each verdict that it touches, so everything that reads a verdict shows it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import Literal

from clickgate.config.schema import Schema
from clickgate.config.values import Frozen
from clickgate.errors import RefusedError
from clickgate.objectives import objectives_of
from clickgate.registry import versions
from clickgate.registry.versions import Version
from clickgate.storage import batches, partitions, records, version_rows
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

_RECORD = "marks"


class Mark(Frozen):
    version: str
    kind: Literal["learned", "judged"]
    """A version has also learned whatever the version whose weights it started from had learned."""
    batch: str
    actor: str
    """Who removed the batch."""
    removed: datetime
    reports: tuple[str, ...] = ()
    """For `judged`: the verdicts whose holdout had rows of the batch, each by the path of its report."""

    def touches(self, report: str) -> bool:
        """Whether the mark stands against the verdict that has this report."""
        return self.kind == "learned" or report in self.reports

    @property
    def text(self) -> str:
        how = "learned from" if self.kind == "learned" else "was judged on"
        return f"{self.version} {how} batch {self.batch}, which {self.actor} removed on {self.removed:%F}."


class _Marks(Frozen):
    removals: tuple[str, ...] = ()
    """The removals that have been examined, oldest first, each as `batch/how often it has been removed`."""
    marks: tuple[Mark, ...] = ()


def every(ledger: Ledger) -> tuple[Mark, ...]:
    """All marks, oldest first."""
    # A ledger from before there were marks has no record until `update` first runs.
    return (ledger.record(_RECORD, _Marks) or _with_new_removals(ledger, _Marks(), lambda _: ())).marks


def of(ledger: Ledger, version: str) -> list[Mark]:
    return [mark for mark in every(ledger) if mark.version == version]


def learners(ledger: Ledger) -> set[str]:
    """The versions that learned from a removed batch."""
    return {mark.version for mark in every(ledger) if mark.kind == "learned"}


def in_words(marks: Sequence[Mark]) -> str:
    return " ".join(mark.text for mark in marks)


def update(storage: Storage) -> int:
    """Mark the versions that any new removal touches, and return how many removals there have been."""

    def learned_paths(version: Version) -> Collection[str]:
        return versions.whole_manifest(storage.files, version).lineage.partitions

    with storage.ledger.lock("marks"):
        before = storage.ledger.record(_RECORD, _Marks)
        after = _with_new_removals(storage.ledger, before or _Marks(), learned_paths)
        if after != before:
            with storage.ledger.transaction() as connection:
                records.put(connection, _RECORD, after, with_receipt=True)
    return len(after.removals)


def require_no_removal_since(storage: Storage, removals: int) -> None:
    """Refuse work that began when `update` returned `removals`, if a batch has been removed meanwhile."""
    if update(storage) > removals:
        raise RefusedError(
            "A batch was removed while this was running, so its result may rest on removed rows and has not "
            "been kept. Start it again."
        )


def reason_not_to_start_from(ledger: Ledger, version: Version) -> str | None:
    """Why no training may start from this version's weights, or None if one may."""
    if versions.has_learned_erased_rows(ledger, version):
        return f"{version.name} learned from rows that have been erased"
    return (
        f"{version.name} learned from rows that have been removed"
        if version.name in learners(ledger)
        else None
    )


def _with_new_removals(
    ledger: Ledger, known: _Marks, learned_paths: Callable[[Version], Collection[str]]
) -> _Marks:
    # A Delta table also drops files when it compacts them, which says nothing against their rows.
    by_people = (b for b in batches.newest(ledger, status="removed") if not b.removals[-1].by_its_table)
    for batch in sorted(by_people, key=lambda batch: batch.removals[-1].time):
        if (removal := f"{batch.id}/{len(batch.removals)}") not in known.removals:
            marks = (*known.marks, *_marks_for(ledger, batch, learned_paths))
            known = _Marks(removals=(*known.removals, removal), marks=marks)
    return known


def _marks_for(
    ledger: Ledger, batch: Batch, learned_paths: Callable[[Version], Collection[str]]
) -> Iterator[Mark]:
    removal, use, have_learned = batch.removals[-1], _BatchUse(ledger, batch), set[str]()
    facts = {"batch": batch.id, "actor": removal.actor, "removed": removal.time}
    for version in versions.every(ledger):
        name, manifest = version.name, version.manifest
        if manifest.lineage.started_from in have_learned or use.was_learned(version, learned_paths):
            have_learned.add(name)
            yield Mark(version=name, kind="learned", **facts)
            continue
        judged = version_rows.verdicts(ledger, version=name)
        if reports := [row["report"] for row in judged if use.was_in_holdout(manifest.log_schema, row)]:
            yield Mark(version=name, kind="judged", reports=tuple(reports), **facts)


class _BatchUse:
    """Tells whether a training or a verdict read a batch while that batch was stored."""

    def __init__(self, ledger: Ledger, batch: Batch) -> None:
        self._batch, self._log = batch, partitions.removed(ledger, partitions.LOG)
        self._clicks: list[Partition] = []
        if partitions.follows_impressions(batch.kind):
            self._clicks = [p for p in partitions.removed(ledger, batch.kind) if p.batch == batch.id]
            self._log += partitions.stored(ledger, partitions.LOG)

    def was_learned(self, version: Version, learned_paths: Callable[[Version], Collection[str]]) -> bool:
        manifest = version.manifest
        if not self._was_stored_at(version.created):
            return False
        # The list of a version's partitions is cleared with its files. Then the times of its rows must tell.
        is_joined = self._is_side_table_of(manifest.log_schema) or self._batch.kind.startswith(
            partitions.EVENTS
        )
        if not is_joined and (paths := set(learned_paths(version))):
            return any(partition.path in paths for partition in self._log_partitions(manifest.log_schema))
        return self._reaches(manifest.log_schema, manifest.lineage.first_time, manifest.seen_through)

    def was_in_holdout(self, schema: Schema, verdict: version_rows.Row) -> bool:
        first, last = (verdict["body"].get(end) for end in ("first_time", "last_time"))
        if not (first and self._was_stored_at(verdict["created"])):
            return False
        return self._reaches(schema, datetime.fromisoformat(first), datetime.fromisoformat(last))

    def _was_stored_at(self, time: datetime) -> bool:
        return self._batch.created <= time <= self._batch.removals[-1].time

    def _is_side_table_of(self, schema: Schema) -> bool:
        return self._batch.kind in map(partitions.side_table, schema.entities)

    def _reaches(self, schema: Schema, first: datetime, last: datetime) -> bool:
        """Whether the batch shaped any row between the two times. A side table may shape every row."""
        for objective in objectives_of(schema).further:
            if self._batch.kind == partitions.events(objective.name):
                return any(
                    first <= p.last_time and p.first_time <= last + objective.wait for p in self._clicks
                )
        return self._is_side_table_of(schema) or any(
            rows.first_time <= last and first <= rows.last_time for rows in self._log_partitions(schema)
        )

    def _log_partitions(self, schema: Schema) -> list[Partition]:
        """The partitions of the log that held the batch's rows or, for a batch of clicks, their labels."""
        if self._batch.kind != partitions.FEEDBACK:
            return [rows for rows in self._log if rows.batch == self._batch.id]
        return [
            rows
            for rows in self._log
            if self._was_stored_at(rows.created)
            and any(
                rows.first_time <= clicks.last_time
                and clicks.first_time <= rows.last_time + schema.click_wait
                for clicks in self._clicks
            )
        ]
