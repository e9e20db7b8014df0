"""Brings the log into line with the stored impressions and events, in one transaction for each scope."""

from collections.abc import Iterable
from contextlib import closing
from datetime import datetime, timedelta
from statistics import fmean

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, SCORE, TIME
from clickgate.ingestion.stored import topics
from clickgate.ingestion.stored.two_streams import LOGGED
from clickgate.ingestion.values.times import EARLIEST
from clickgate.labels import changes, gaps, labelled, matching, scope, state, summary
from clickgate.labels.database import Database, clear_spilled
from clickgate.labels.positions import POSITION
from clickgate.labels.scope import Scope, spans_of, widened
from clickgate.labels.served.traffic import KEYS, PLACE, PLACES, PRESUMED, ROUTE
from clickgate.labels.state import Counts, Gap, Part, State, Waiting
from clickgate.storage import extents, partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

_CONTEXT = timedelta(days=1)
"""A gap is looked for this far beyond the wait on either side of an impression."""
_NOTHING_DUE = EARLIEST - gaps.SLOT
_FOLDER = "matching"
_KEYS = pl.Schema({name: KEYS[name] for name in (PLACE, ID, TIME, LOGGED)})


def join(storage: Storage, config: Config, *, complete: bool = False) -> summary.JoinResult | None:
    """Label and correct the log. Returns None if there are no two streams and no served row has changed.

    `complete` says that every click of the impressions that now wait has been delivered.
    """
    revisions = list[labelled.Revision]()
    if scopes := [one for one in scope.every(storage, config) if state.is_in_use(one)]:
        with storage.ledger.lock("ingest"):
            clear_spilled(storage, _FOLDER)
            for one in scopes:
                if changed := changes.since(one, joined := state.load(one)):
                    revisions.append(_Join(one, joined, changed, complete=False).run())
                if complete and (joined := state.load(one)).waiting:
                    revisions.append(_Join(one, joined, changes.since(one, joined), complete=True).run())
    return summary.after_join(
        storage,
        config,
        labelled=sum(revision.new_rows for revision in revisions),
        corrected=sum(revision.corrected for revision in revisions),
        withdrawn=sum(revision.withdrawn for revision in revisions),
    )


def end_of_clicks(
    scope: Scope, before: State, heard: datetime | None, kafka: topics.Position | None
) -> datetime | None:
    """How far the clicks of a scope's impressions have come. A "shown, not clicked" counts too.

    `heard` is the newest of those that are in no batch. For served impressions None sets no limit.
    """
    reached = (kafka.complete_through, before.clicks_until) if kafka else ()
    complete = max(filter(None, reached), default=None)
    if scope.is_served:
        return complete
    in_batches = extents.newest_time_in_batches(scope.storage.ledger, partitions.FEEDBACK)
    newest = max(filter(None, (in_batches, heard)), default=None)
    return newest and complete and min(newest, complete) if kafka else newest


class _Join:
    def __init__(self, scope: Scope, before: State, changed: changes.Changes, *, complete: bool) -> None:
        self._scope, self._before, self._changed, self._complete = scope, before, changed, complete
        self._storage, self._config, self._wait = scope.storage, scope.config, scope.event.wait
        self._heard = before.heard
        self._labels: dict[str, pl.DataFrame] = {}
        """For each row of a partition, whether it was clicked in time or null if not shown, and where."""
        self._parts: dict[str, Part] = {}
        """The records of the partitions that this join changes, by path."""
        self._waiting = dict(before.waiting)
        self._kafka = topics.of_events(self._storage.ledger, self._config)

    def run(self) -> labelled.Revision:
        scope, changed = self._scope, self._changed
        for partition in (p for p in changed.events if p.batch):
            clicks = matching.events_in(scope, partition).select(pl.sum("happened")).collect().item()
            self._parts[partition.path] = Part(counts=Counts(clicks=clicks))
        touched = changes.concerned(scope, changed, self._before.position)
        if self._complete or changed.new_shown:
            touched |= self._still_waiting()
        self._match(touched)
        clicks_until = end_of_clicks(scope, self._before, self._heard, self._kafka)
        touched |= self._match(self._newly_due(clicks_until))
        # A served window is stored only once its wait has passed.
        due_until = clicks_until - self._wait if clicks_until else None if scope.is_served else _NOTHING_DUE
        touched |= self._find_gaps(touched, due_until)
        revision = labelled.Revision(scope)
        for partition in _in_order(touched.values()):
            revision.label(partition, self._settled(partition, due_until))
        self._commit(revision, clicks_until)
        return revision

    def _newly_due(self, clicks_until: datetime | None) -> dict[str, Partition]:
        """The partitions of impressions over which the end of the clicks has moved, in either direction."""
        ends = (self._before.clicks_until, clicks_until)
        first, last = sorted(end - self._wait if end else EARLIEST for end in ends)
        return self._scope.impressions_in([(first, last)]) if ends[0] != ends[1] else {}

    def _still_waiting(self) -> dict[str, Partition]:
        owners = {waiting.batch for waiting in self._waiting.values()}
        own = (p for batch in owners for p in partitions.of_batch(self._storage.ledger, batch))
        return {p.path: p for p in own if p.path in self._waiting}

    def _match(self, wanted: dict[str, Partition]) -> dict[str, Partition]:
        """Look up the events of the `wanted` partitions not matched yet, in one pass. Returns `wanted`."""
        if not (listed := [partition for path, partition in wanted.items() if path not in self._labels]):
            return wanted
        logged = pl.col(LOGGED if self._scope.is_served else TIME).alias(LOGGED)
        keys = (
            partitions.scan(self._storage, partition)
            .select((pl.int_range(pl.len()) + index * PLACES).alias(PLACE), ID, TIME, logged)
            .collect()
            for index, partition in enumerate(listed)
        )
        earlier = state.parts(self._scope, (partition.path for partition in listed))
        # A partition that was rewritten without some of its rows is as complete as it was.
        gone = {p.path: p.batch for p in self._changed.removed if p.kind == self._scope.kind}
        rewritten = {gone[path] for path, part in state.parts(self._scope, gone).items() if part.complete}
        earlier = {p.path: Part(complete=True) for p in listed if p.batch in rewritten} | earlier
        with closing(Database(self._storage, _FOLDER)) as database:
            database.create("impressions", _KEYS, keys)
            matching.match(self._scope, database, "FROM impressions")
            for index, partition in enumerate(listed):
                found = database.frame(
                    f"SELECT * REPLACE (_place % {PLACES} AS _place) FROM found"
                    f" WHERE _place BETWEEN {index * PLACES} AND {(index + 1) * PLACES - 1}"
                )
                self._note(partition, found, earlier.get(partition.path))
        return wanted

    def _note(self, partition: Partition, found: pl.DataFrame, earlier: Part | None) -> None:
        path, is_served = partition.path, self._scope.is_served
        shown = (pl.col("events").is_not_null() | pl.col(PRESUMED)) if is_served else pl.lit(True)
        # The setting also reaches back to windows for which nobody reported what was shown.
        if is_served and self._config.clicks.shown == "predicted" and not found["reported"].any():
            shown |= pl.col(ROUTE) == "predict"
        rows = (
            partitions.scan(self._storage, partition)
            .with_columns(pl.int_range(pl.len()).alias(PLACE))
            .select(PLACE, TIME, *((SCORE, ROUTE, PRESUMED) if is_served else ()))
            .collect()
            .join(found, on=PLACE, how="left", maintain_order="left")
            .with_columns(label=pl.when(shown).then(pl.col("in_time").fill_null(False)))
        )
        self._labels[path], rows = rows["label", POSITION], rows.drop_nulls("label")
        self._heard = max(filter(None, (self._heard, found.select(pl.max("heard")).item())), default=None)
        clicked, in_time = int((found["events"] > 0).sum()), int(found["in_time"].sum())
        counts = Counts(
            impressions=rows.height,
            in_time=in_time,
            late=clicked - in_time,
            repeated=int(found["events"].sum()) - clicked,
            by_service=int(found["by_service"].sum()),
        )
        # Clicks that were called complete are so no longer once some of them have been removed.
        stays_complete = earlier is not None and earlier.complete and counts.matched >= earlier.counts.matched
        self._parts[path] = Part(
            counts=counts,
            slots=tuple(rows.group_by(gaps.SLOT_OF_ROW).agg(pl.len(), pl.sum("label")).sort(TIME).rows()),
            score=rows.select(pl.mean(SCORE)).item() if is_served else None,
            complete=stays_complete or (self._complete and path in self._before.waiting),
        )

    def _find_gaps(self, touched: dict[str, Partition], due_until: datetime | None) -> dict[str, Partition]:
        """Note which rows in and near these partitions a gap holds back. Returns those that changed."""
        scope, margin = self._scope, self._wait + _CONTEXT
        moved = spans_of([*touched.values(), *self._changed.removed])
        neighbours = scope.impressions_in(widened(moved, margin))
        context = widened(spans_of(neighbours.values()), margin)
        known = state.parts(scope, scope.impressions_in(context)) | self._parts
        scores = [part.score for part in known.values() if part.score is not None]
        held: dict[int, Gap | None] = {}
        for since, until in context:
            first, last = gaps.slot_of(since), gaps.slot_of(min(until, due_until or until))
            slots = (slot for part in known.values() for slot in part.slots if first <= slot[0] <= last)
            held |= gaps.held_slots(slots, self._wait, self._before.totals, fmean(scores) if scores else None)
        for since, until in self._kafka.lacking if self._kafka else ():
            held |= dict.fromkeys(
                range(gaps.slot_of(since - self._wait), gaps.slot_of(until) + 1), "no clicks"
            )
        changed = {}
        for path in neighbours:
            part = known[path]
            own = () if part.complete else tuple(slot for slot, _, _ in part.slots if slot in held)
            gap = next(filter(None, map(held.get, own)), None)
            if (own, gap) != (part.held, part.gap):
                changed[path] = {"held": own, "gap": gap}
        matched = self._match({path: neighbours[path] for path in changed})
        self._parts |= {path: self._parts[path].model_copy(update=new) for path, new in changed.items()}
        return matched

    def _settled(self, partition: Partition, due_until: datetime | None) -> pl.DataFrame:
        """Each id with the label that the log is to have for it, or with null, and its reported position."""
        path, label = partition.path, self._scope.event.label
        part, rows = self._parts[path], partitions.scan(self._storage, partition).select(ID, TIME).collect()
        # Clicked impressions wait like the others, or the newest rows of the log would all be clicks.
        is_due = pl.lit(True) if due_until is None or part.complete else pl.col(TIME) <= due_until
        found = self._labels.pop(path)
        rows = rows.with_columns(found["label"].cast(pl.Float32).alias(label), found[POSITION])
        due, is_held = rows.drop_nulls(label).filter(is_due), gaps.SLOT_OF_ROW.is_in(part.held)
        settled, in_gaps = due.filter(~is_held), due.filter(is_held)[TIME]
        labels = settled.filter(~labelled.held_elsewhere(self._scope, partition, settled[ID]))
        stored = Counts(
            stored=labels.height,
            stored_clicks=int((labels[label] == 1).sum()),
            duplicates=settled.height - labels.height,
        )
        self._parts[path] = part.model_copy(update={"counts": part.counts.plus([stored])})
        self._waiting.pop(path, None)
        if settled.height < part.counts.impressions:
            self._waiting[path] = Waiting(
                batch=str(partition.batch),
                rows=part.counts.impressions - settled.height,
                last_time=partition.last_time,
                in_gaps=len(in_gaps),
                gap=(in_gaps[0], in_gaps[-1]) if len(in_gaps) else None,
            )
        return rows.select(ID).join(labels[ID, label, POSITION], on=ID, how="left")

    def _commit(self, revision: labelled.Revision, clicks_until: datetime | None) -> None:
        scope, before = self._scope, self._before
        # A batch that was removed and stored again may have the same paths as before.
        gone = {p.path for p in self._changed.removed} - self._parts.keys()
        replaced = (part.counts for part in state.parts(scope, [*gone, *self._parts]).values())
        totals = before.totals.plus(replaced, -1).plus(part.counts for part in self._parts.values())
        # The service's events are always new, and mostly change nothing that a backup would have to match.
        with self._storage.ledger.transaction(routine=not (self._parts or gone)) as connection:
            revision.commit(connection)
            after = State(
                position=self._changed.position(connection, before.position),
                wait=self._wait,
                shown=self._config.clicks.shown,
                clicks_until=clicks_until,
                heard=self._heard,
                totals=totals,
                corrected=before.corrected + revision.corrected,
                waiting=self._waiting,
            )
            state.save(connection, scope, after, self._parts)
            state.forget(connection, scope.kind, gone)


def _in_order(found: Iterable[Partition]) -> list[Partition]:
    return sorted(found, key=lambda partition: (partition.first_time, partition.number))
