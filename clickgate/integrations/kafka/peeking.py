"""Reads ahead of what `ingest` has stored, so that `follow` need not store a batch every few seconds.

The rows are held in memory alone. Kafka still has them, so a kill loses none, and `ingest` stores them later.
"""

import threading
from collections import defaultdict
from typing import NamedTuple

import polars as pl

from clickgate.config import Config
from clickgate.config.source import Kafka
from clickgate.ingestion.intake import messages
from clickgate.ingestion.stored import topics
from clickgate.ingestion.stored.topics import Position
from clickgate.integrations.kafka.client import MOST_MESSAGES, Client
from clickgate.labels.fresh import Unstored
from clickgate.storage.stores import Storage

_MOST_ROWS = 2 * MOST_MESSAGES


class _Read(NamedTuple):
    topic: str
    stops: dict[int, int]
    kind: str
    rows: pl.DataFrame


class Peek:
    """One thread calls `read`, and any may ask for `unstored`."""

    def __init__(self, kafka: Kafka) -> None:
        self.settings, self._client = kafka, Client(kafka)
        self._reads: list[_Read] = []
        self._positions: dict[str, Position] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._client.close()

    @property
    def is_full(self) -> bool:
        """It reads no more until `ingest` has stored what it holds."""
        return sum(read.rows.height for read in self._reads) >= _MOST_ROWS

    def unstored(self) -> Unstored:
        with self._lock:
            reads, positions = self._reads, dict(self._positions)
        by_kind = defaultdict(list)
        for read in reads:
            by_kind[read.kind].append(read.rows)
        impressions = positions.get(self.settings.impressions or "")
        lacks_impressions = bool(
            impressions and any(one.is_behind for one in impressions.partitions.values())
        )
        return Unstored(by_kind, positions.get(self.settings.events or ""), lacks_impressions)

    def read(self, storage: Storage, config: Config) -> bool:
        """Take in what has come, and let go of what has been stored. Returns whether anything has come."""
        has_news = False
        for topic in self.settings.topics:
            stored, own = topics.position(storage.ledger, topic), self._positions.get(topic)
            kept = [one for one in self._reads if one.topic != topic or not _covers(stored, one.stops)]
            if own is None or _covers(stored, own.offsets):
                own = stored
            with self._lock:
                self._reads, self._positions[topic] = kept, own
            if not self.is_full:
                has_news |= self._read_on(storage, config, own)
        return has_news

    def _read_on(self, storage: Storage, config: Config, before: Position) -> bool:
        fetched = self._client.read(before)
        sources = messages.sources_of(storage, config, before.topic, fetched)
        reached = messages.position_after(storage, before, fetched, sources)
        new = [
            _Read(before.topic, fetched.stops, source.kind, rows)
            for source in sources
            for rows in messages.good_rows(source)
        ]
        with self._lock:
            self._reads, self._positions[before.topic] = [*self._reads, *new], reached
        return bool(new)


def _covers(position: Position, offsets: dict[int, int]) -> bool:
    return all(position.offsets.get(number, -1) >= offset for number, offset in offsets.items())
