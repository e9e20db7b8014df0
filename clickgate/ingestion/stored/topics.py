"""What the ledger remembers of each Kafka topic: how far it is stored, and how far its events are complete.

Events are complete only as far as the slowest partition has come. A partition holds the others back while it
has unread messages, cannot be reached, or has been silent for longer than its share of the messages explains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.stores import Storage

PARTITION, OFFSET, VALUE = "partition", "offset", "value"
MESSAGES = pl.Schema({PARTITION: pl.Int32(), OFFSET: pl.Int64(), VALUE: pl.String()})
_RECORD = "kafka/"
_MISSED = 3
"""A partition is silent once it was to be expected to have had so many more messages."""
_WORTH_TELLING = 100
_KEPT_LOSSES, _LOSS_SHOWN_FOR = 50, timedelta(days=7)


@dataclass(frozen=True)
class Fetched:
    """What one read of a topic brought. The dictionaries are by partition."""

    cluster: str
    messages: pl.DataFrame
    """They have the columns of `MESSAGES`."""
    starts: dict[int, int]
    """Where the read began. It differs from what was asked for if the broker no longer has that offset."""
    stops: dict[int, int]
    """Where the next read is to begin."""
    ends: dict[int, int | None]
    """The offset after the newest message, or None for a partition that could not be reached."""


class Progress(Frozen):
    """How far one partition has been read."""

    offset: int | None = None
    """The first message that has not been read. It is None until the partition has been reached."""
    end: int | None = None
    newest: datetime | None = None
    """The time of its newest event."""
    events: int = 0
    overtaken: int = 0
    """How many newer events the other partitions have had."""
    is_retired: bool = False
    """A person has said that nothing is missing from it. That holds until its next event."""

    @property
    def is_behind(self) -> bool:
        return self.offset is None or self.end is None or self.offset < self.end


class Loss(Frozen):
    """Messages that the broker no longer had when they were to be read."""

    partition: int
    wanted: int
    found: int
    noticed: datetime
    since: datetime | None = None
    until: datetime | None = None
    """For events, these two are the times between which some are missing, as far as that is known yet."""
    is_announced: bool = False

    def text(self, topic: str) -> str:
        where = f"partition {self.partition} of the Kafka topic {topic}"
        if self.found <= self.wanted:
            return f"Offset {self.wanted:,} of {where} no longer exists, so it was read again from its start"
        return (
            f"Kafka's retention removed offsets {self.wanted:,} to {self.found - 1:,} of {where} before they "
            "were read. Deliver those rows as a file, and ingest more often"
        )


class Position(Frozen):
    format: Literal[1] = 1
    topic: str
    cluster: str | None = None
    partitions: dict[int, Progress] = {}
    read_at: datetime | None = None
    complete_through: datetime | None = None
    """For a topic of events, the time up to which all have been read. It never goes back."""
    losses: tuple[Loss, ...] = ()

    @property
    def offsets(self) -> dict[int, int]:
        return {number: one.offset for number, one in self.partitions.items() if one.offset is not None}

    @property
    def lacking(self) -> list[tuple[datetime, datetime]]:
        """The stretches of time from which some events have been lost."""
        return [(loss.since, loss.until or loss.noticed) for loss in self.losses if loss.since]

    @property
    def summary(self) -> str:
        if self.read_at is None:
            return f"The Kafka topic {self.topic} has not been read yet."
        through = self.complete_through
        events = f" Its events are complete up to {through:%F %T} UTC." if through else ""
        lag = f"a lag of {self.lag():,} after the read at {self.read_at:%F %T} UTC"
        return f"The Kafka topic {self.topic} had {lag}.{events}"

    def lag(self, ends: dict[int, int | None] | None = None) -> int:
        """The messages that are not stored yet, by these `ends` or by those of the last read."""
        ends = {number: one.end for number, one in self.partitions.items()} if ends is None else ends
        return sum(max((end or 0) - self.offsets.get(number, 0), 0) for number, end in ends.items())

    def after(self, fetched: Fetched, times: pl.DataFrame, now: datetime) -> "Position":
        """The position once `fetched` is stored. `times` has the partition and the time of each event."""
        known = self.partitions if self.cluster == fetched.cluster else {}
        progress, losses = {}, list(self.losses)
        for number, end in fetched.ends.items():
            old, is_own = known.get(number, Progress()), pl.col(PARTITION) == number
            if old.offset is not None and fetched.starts.get(number, old.offset) != old.offset:
                found = fetched.starts[number]
                since = old.newest if found > old.offset else None
                losses.append(
                    Loss(partition=number, wanted=old.offset, found=found, noticed=now, since=since)
                )
            own = times.filter(is_own)[TIME].sort()
            newest = max(filter(None, (old.newest, *own[-1:])), default=None)
            later = times.filter(~is_own, pl.col(TIME) > newest).height if newest else times.height
            progress[number] = Progress(
                offset=fetched.stops.get(number, old.offset),
                end=end,
                newest=newest,
                events=old.events + len(own),
                overtaken=later + (0 if len(own) else old.overtaken),
                is_retired=old.is_retired and not len(own),
            )
            for place, loss in enumerate(losses):
                if loss.partition == number and loss.since and not loss.until and len(own):
                    losses[place] = loss.model_copy(update={"until": own[0]})
        changes = {
            "cluster": fetched.cluster,
            "partitions": progress,
            "losses": tuple(losses[-_KEPT_LOSSES:]),
        }
        return self.model_copy(update=changes | {"read_at": now})._advanced()

    def trusting_silence(self) -> "Position":
        """The position once a person has said that the silent partitions lack nothing."""
        silent = self._silent()
        progress = {
            number: one.model_copy(update={"is_retired": True}) if number in silent else one
            for number, one in self.partitions.items()
        }
        return self.model_copy(update={"partitions": progress})._advanced()

    def problems(self, now: datetime) -> Iterator[str]:
        """A sentence for each thing that needs a person."""
        yield from (
            f"{loss.text(self.topic)}." for loss in self.losses if now - loss.noticed < _LOSS_SHOWN_FOR
        )
        for number, one in self.partitions.items():
            if one.end is None:
                yield f"Partition {number} of the Kafka topic {self.topic} could not be reached."
        for number in self._silent(_WORTH_TELLING):
            yield (
                f"Partition {number} of the Kafka topic {self.topic} is silent while the others go on, so "
                "impressions wait for their labels. Check its producers. If it is no longer used, run "
                "`clickgate ingest --clicks-complete`."
            )

    def _advanced(self) -> "Position":
        silent, every = self._silent(), self.partitions.items()
        holding = [one.newest for number, one in every if one.is_behind or number in silent]
        known = [one.newest for _, one in every if one.newest]
        if None in holding or not known:
            return self
        reached = min([*filter(None, holding), max(known)])
        return self.model_copy(update={"complete_through": max(reached, self.complete_through or reached)})

    def _silent(self, missed: int = _MISSED) -> list[int]:
        used = [one.events for one in self.partitions.values() if one.events]

        def expected(one: Progress) -> float:
            if one.events:
                return one.overtaken * one.events / max(sum(used) - one.events - one.overtaken, 1)
            # One that has never had an event is expected to only if most of the others have.
            return sum(used) / len(used) if 2 * len(used) > len(self.partitions) else 0

        return [n for n, one in self.partitions.items() if not one.is_retired and expected(one) >= missed]


def position(ledger: Ledger, topic: str) -> Position:
    return ledger.record(_RECORD + topic, Position) or Position(topic=topic)


def positions(ledger: Ledger, config: Config) -> list[Position]:
    """The position in each topic that the settings name."""
    return [position(ledger, topic) for topic in (config.source.kafka.topics if config.source.kafka else ())]


def problems(storage: Storage, config: Config) -> list[str]:
    return [text for one in positions(storage.ledger, config) for text in one.problems(storage.now())]


def of_events(ledger: Ledger, config: Config) -> Position | None:
    kafka = config.source.kafka
    return position(ledger, kafka.events) if kafka and kafka.events else None


def keep(connection: Transaction, reached: Position, *, with_receipt: bool = True) -> None:
    records.put(connection, _RECORD + reached.topic, reached, with_receipt=with_receipt)
