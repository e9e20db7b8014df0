"""Stores what one read of a Kafka topic brought, in the transaction that moves the topic's offsets on."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.errors import InputError
from clickgate.ingestion.checks.good_rows import GoodRows
from clickgate.ingestion.intake.batch_intake import BatchIntake
from clickgate.ingestion.sources import messages
from clickgate.ingestion.sources.messages import MessageRows
from clickgate.ingestion.stored import stored_settings, topics
from clickgate.ingestion.stored.topics import PARTITION, Fetched, Position
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.ingestion.values.chunks import LINE, REASON
from clickgate.storage import batches, partitions
from clickgate.storage.batches import KAFKA, Batch
from clickgate.storage.stores import Storage

_MOST_CULPRITS = 20
_FURTHEST_COUNTED_AHEAD = timedelta(minutes=1)
"""An event from further in the future does not show how far its partition has come."""
_NO_TIMES = pl.DataFrame(schema={PARTITION: pl.Int32, TIME: TIME_TYPE})


def store(storage: Storage, config: Config, before: Position, fetched: Fetched) -> list[Batch]:
    """Store each kind of message as a batch. The caller holds the `ingest` lock.

    The offsets commit with the last batch. Events of further objectives that a kill has left stored before
    it are found to be duplicates when they are read again.
    """
    sources = sources_of(storage, config, before.topic, fetched)
    reached, stored = position_after(storage, before, fetched, sources), []
    for source in sources:
        stored_settings.require(storage, config, source.kind)
        identity = repr(
            (before.topic, source.kind, fetched.cluster, fetched.starts, fetched.stops, before.losses)
        )
        name, is_last = f"kafka-{hashlib.sha256(identity.encode()).hexdigest()[:16]}", source is sources[-1]
        if not batches.get(storage.ledger, name):
            batch = _draft(storage, source, name).model_copy(
                update={"turn": batches.next_turn(storage.ledger)}
            )
            stored.append(_MessageIntake(replace(source, reached=reached if is_last else None), batch).run())
            if is_last:
                return stored
    # Nothing was stored. A backup need not match a position in which only the time has moved.
    with storage.ledger.transaction(routine=reached.offsets == before.offsets) as connection:
        topics.keep(connection, reached, with_receipt=reached.offsets != before.offsets)
    return stored


def replay(storage: Storage, config: Config, batch: Batch) -> Batch:
    lines = messages.as_lines(messages.kept_messages(storage, batch))
    source = MessageRows(storage, config, batch.source.removeprefix(KAFKA), batch.kind, lines)
    return _MessageIntake(source, batch).run()


def sources_of(storage: Storage, config: Config, topic: str, fetched: Fetched) -> list[MessageRows]:
    kafka = config.source.kafka
    if kafka and topic == kafka.events:
        by_kind = list(messages.by_event(config, fetched.messages))
    else:
        kind = partitions.IMPRESSIONS if config.kafka_has_two_streams else partitions.LOG
        by_kind = [(kind, fetched.messages)] if fetched.messages.height else []
    return [MessageRows(storage, config, topic, kind, messages.as_lines(own)) for kind, own in by_kind]


def position_after(
    storage: Storage, before: Position, fetched: Fetched, sources: list[MessageRows]
) -> Position:
    events = (source for source in sources if partitions.follows_impressions(source.kind))
    times, now = pl.concat([_NO_TIMES, *map(_times_of, events)]), storage.now()
    if not storage.has_simulated_clock:
        times = times.filter(pl.col(TIME) <= now + _FURTHEST_COUNTED_AHEAD)
    return before.after(fetched, times, now)


def good_rows(source: MessageRows) -> list[pl.DataFrame]:
    """The rows as they would be stored, without the bad ones. Nothing is stored or quarantined."""
    try:
        return list(_typed(source))
    except InputError:
        spared = _without_culprits(source)
        return list(_typed(spared)) if spared else []


class _MessageIntake(BatchIntake):
    """However many messages are bad, they never take the good ones beside them into quarantine."""

    def __init__(self, source: MessageRows, batch: Batch, *, is_retry: bool = False) -> None:
        tolerant = source.config.source.model_copy(update={"max_bad_share": 1.0})
        config = source.config.model_copy(update={"source": tolerant})
        super().__init__(source.storage, config, source, batch, always_reports=False)
        self._messages, self._batch, self._is_retry = source, batch, is_retry

    def refuse(self, reason: str, **facts: Any) -> Batch:
        if facts.get("unreadable") and not self._is_retry and (spared := _without_culprits(self._messages)):
            self._writer.discard()
            return _MessageIntake(spared, self._batch, is_retry=True).run()
        return super().refuse(reason, **facts)


def _draft(storage: Storage, source: MessageRows, name: str = "") -> Batch:
    return Batch(
        id=name, kind=source.kind, source=KAFKA + source.topic, status="quarantined", created=storage.now()
    )


def _typed(source: MessageRows) -> GoodRows:
    return GoodRows(source.storage, source.config, source.chunks, _draft(source.storage, source))


def _times_of(source: MessageRows) -> pl.DataFrame:
    try:
        return source.times()
    except InputError:
        spared = _without_culprits(source)
        return spared.times() if spared else _NO_TIMES


def _without_culprits(source: MessageRows) -> MessageRows | None:
    """The source, with a reason on each of the few messages that keep it from being read. None if not few."""
    culprits = dict(islice(_culprits(source), _MOST_CULPRITS + 1))
    if not 0 < len(culprits) <= _MOST_CULPRITS:
        return None
    reason = pl.col(LINE).replace_strict(culprits, default=pl.col(REASON), return_dtype=pl.String)
    spared = source.among(source.lines.with_columns(reason.alias(REASON)))
    return None if _fault_of(spared) else spared


def _culprits(source: MessageRows) -> Iterator[tuple[int, str]]:
    if fault := _fault_of(source):
        lines = source.lines
        if lines.height == 1:
            yield lines[LINE][0], f"cannot be read: {fault}"
            return
        for half in (lines[: lines.height // 2], lines[lines.height // 2 :]):
            yield from _culprits(source.among(half))


def _fault_of(source: MessageRows) -> InputError | None:
    try:
        deque(_typed(source), 0)
    except InputError as fault:
        return fault
    return None
