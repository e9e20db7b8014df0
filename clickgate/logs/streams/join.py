"""Brings the log into line with both streams, in one transaction."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.logs import partitions
from clickgate.logs.partitions import Partition
from clickgate.logs.streams import changes, clicks, gaps, labelled, spans, state
from clickgate.logs.streams.state import Counts, Part, State, Waiting
from clickgate.logs.streams.summary import Joined
from clickgate.logs.times import EARLIEST
from clickgate.storage.workspace import Workspace

_CONTEXT = timedelta(days=1)
"""A gap is looked for this far beyond the wait on either side of an impression."""


def join(workspace: Workspace, *, complete: bool = False) -> Joined | None:
    """None in a workspace without two streams.

    `complete` says that every click of the impressions that now wait has been delivered.
    """
    # The last impressions may just have been removed.
    if not state.has_two_streams(workspace) and not state.load(workspace).totals.impressions:
        return None
    with workspace.ledger.lock("ingest"):
        joined, revisions = state.load(workspace), list[labelled.Revision]()
        if changed := changes.since(workspace, joined):
            joined, revisions = _Join(workspace, joined, changed, complete=False).run()
        if complete and joined.waiting:
            joined, more = _Join(workspace, joined, changes.since(workspace, joined), complete=True).run()
            revisions += more
    return Joined.of(
        joined,
        newly_labelled=sum(revision.new_rows for revision in revisions),
        newly_corrected=sum(revision.corrected for revision in revisions),
        newly_withdrawn=sum(revision.withdrawn for revision in revisions),
    )


class _Join:
    def __init__(
        self, workspace: Workspace, before: State, changed: changes.Changes, *, complete: bool
    ) -> None:
        self._workspace, self._before, self._changed, self._complete = workspace, before, changed, complete
        self._wait = workspace.config.clicks.wait
        self._clicks_until = clicks.newest_time(workspace)
        self._due_until = self._clicks_until - self._wait if self._clicks_until else EARLIEST - gaps.SLOT
        """The click stream has passed the wait of the impressions up to this time."""
        self._matcher = clicks.Matcher(workspace)
        self._clicked: dict[str, pl.Series] = {}
        self._parts: dict[str, Part] = {}
        """Those that this join changes, by path."""
        self._waiting = dict(before.waiting)

    def run(self) -> tuple[State, list[labelled.Revision]]:
        workspace, changed = self._workspace, self._changed
        for partition in changed.clicks:
            self._parts[partition.path] = Part(
                counts=Counts(clicks=clicks.read(workspace, [partition]).height)
            )
        touched = changes.concerned(workspace, changed) | self._newly_due()
        if self._complete:
            touched |= self._still_waiting()
        for partition in _in_order(touched.values()):
            self._match(partition)
        touched |= self._find_gaps(touched)
        revisions = [self._label(partition) for partition in _in_order(touched.values())]
        return self._commit(revisions), revisions

    def _newly_due(self) -> dict[str, Partition]:
        """Those over which the end of the click stream has moved, in either direction."""
        before = self._before.clicks_until
        if before == self._clicks_until:
            return {}
        first, last = sorted([before - self._wait if before else EARLIEST, self._due_until])
        return spans.impressions_in(self._workspace, [(first, last)])

    def _still_waiting(self) -> dict[str, Partition]:
        owners = {waiting.batch for waiting in self._waiting.values()}
        own = (p for batch in owners for p in partitions.of_batch(self._workspace, batch))
        return {p.path: p for p in own if p.path in self._waiting}

    def _match(self, partition: Partition) -> None:
        workspace, path = self._workspace, partition.path
        found = self._matcher.clicked(partition)
        clicked = self._clicked[path] = found.filter("in_time")[ID]
        slots = (
            partitions.scan(workspace, partition)
            .group_by(gaps.SLOT_OF_ROW)
            .agg(pl.len(), pl.col(ID).is_in(clicked.implode()).sum())
            .sort(TIME)
        )
        counts = Counts(
            impressions=partition.rows,
            in_time=len(clicked),
            late=found.height - len(clicked),
            repeated=int(found["clicks"].sum()) - found.height,
        )
        earlier = state.parts(workspace, [path]).get(path)
        # Clicks that were called complete are so no longer once some of them have been removed.
        stays_complete = earlier is not None and earlier.complete and counts.matched >= earlier.counts.matched
        complete = stays_complete or (self._complete and path in self._before.waiting)
        self._parts[path] = Part(counts=counts, slots=tuple(slots.collect().rows()), complete=complete)

    def _find_gaps(self, touched: dict[str, Partition]) -> dict[str, Partition]:
        """Note what gaps hold back of these and their neighbours, and return the neighbours that changed."""
        workspace, margin = self._workspace, self._wait + _CONTEXT
        moved = spans.of([*touched.values(), *self._changed.removed])
        neighbours = spans.impressions_in(workspace, spans.widened(moved, margin))
        context = spans.widened(spans.of(neighbours.values()), margin)
        known = state.parts(workspace, spans.impressions_in(workspace, context)) | self._parts
        held: set[int] = set()
        for since, until in context:
            first, last = gaps.slot_of(since), min(gaps.slot_of(until), gaps.slot_of(self._due_until))
            slots = (slot for part in known.values() for slot in part.slots if first <= slot[0] <= last)
            held |= gaps.held_slots(slots, self._wait, self._before.totals)
        changed = {}
        for partition in _in_order(neighbours.values()):
            path, part = partition.path, known[partition.path]
            own = () if part.complete else tuple(slot for slot, _, _ in part.slots if slot in held)
            if own != part.held:
                if path not in touched:
                    self._match(partition)
                    changed[path] = partition
                self._parts[path] = self._parts[path].model_copy(update={"held": own})
        return changed

    def _label(self, partition: Partition) -> labelled.Revision:
        workspace, path = self._workspace, partition.path
        part = self._parts[path]
        rows = (
            partitions.scan(workspace, partition)
            .select(
                ID,
                TIME,
                pl.col(ID).is_in(self._clicked.pop(path).implode()).cast(pl.Float32).alias(LABEL),
                due=(pl.col(TIME) <= self._due_until) | part.complete,
                held=gaps.SLOT_OF_ROW.is_in(part.held),
            )
            .collect()
        )
        # Clicked impressions wait like the others, or the newest rows of the log would all be clicks.
        settled, in_gaps = rows.filter("due", ~pl.col("held")), rows.filter("due", "held")[TIME]
        labels = labelled.not_in_log(workspace, partition, settled)
        stored = Counts(
            stored=labels.height,
            stored_clicks=int((labels[LABEL] == 1).sum()),
            duplicates=settled.height - labels.height,
        )
        self._parts[path] = part.model_copy(update={"counts": part.counts.plus([stored])})
        self._waiting.pop(path, None)
        if settled.height < rows.height:
            self._waiting[path] = Waiting(
                batch=str(partition.batch),
                rows=rows.height - settled.height,
                last_time=partition.last_time,
                in_gaps=len(in_gaps),
                gap=(in_gaps[0], in_gaps[-1]) if len(in_gaps) else None,
            )
        return labelled.revise(workspace, partition, labels)

    def _commit(self, revisions: list[labelled.Revision]) -> State:
        workspace, before = self._workspace, self._before
        # A batch that was removed and stored again may have the same paths as before.
        gone = {p.path for p in self._changed.removed} - self._parts.keys()
        replaced = state.parts(workspace, [*gone, *self._parts]).values()
        totals = before.totals.plus((p.counts for p in replaced), -1).plus(
            p.counts for p in self._parts.values()
        )
        corrected = sum(revision.corrected for revision in revisions)
        written = [partition for revision in revisions for partition in revision.written]
        wrong = [partition for revision in revisions for partition in revision.wrong]
        with workspace.ledger.transaction() as connection:
            partitions.remove(connection, wrong)
            partitions.commit(connection, written)
            after = State(
                position=self._changed.position(connection, before.position),
                wait=self._wait,
                clicks_until=self._clicks_until,
                totals=totals,
                corrected=before.corrected + corrected,
                waiting={path: rows for path, rows in self._waiting.items() if path not in gone},
            )
            state.forget(connection, gone)
            state.save(connection, after, self._parts)
        return after


def _in_order(found: Iterable[Partition]) -> list[Partition]:
    return sorted(found, key=lambda partition: (partition.first_time, partition.number))
