"""Reads a topic from given offsets.

The ledger holds the offsets, and the `ingest` lock lets one reader store at a time. So the consumer is given
all the partitions and joins no group, and no rebalance can take one away in the middle of a batch.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from clickgate.config.addresses import address_in, with_environment
from clickgate.config.source import Kafka
from clickgate.errors import ClickgateError, InputError
from clickgate.ingestion.stored.topics import MESSAGES, Fetched, Position

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 10.0
MOST_MESSAGES, _MOST_BYTES = 250_000, 256 << 20
"""One read ends at about these."""
_AT_ONCE = 10_000
_DEFAULTS = {"group.id": "clickgate", "fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 50}
_NEEDED = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": True}


class Client:
    def __init__(self, settings: Kafka) -> None:
        try:
            import confluent_kafka
        except ModuleNotFoundError:
            raise InputError("source.kafka needs confluent-kafka. Install clickgate[kafka].") from None
        self._kafka, self._last_fault = confluent_kafka, ""
        options = {
            name: with_environment(value, f"source.kafka.options.{name}") if isinstance(value, str) else value
            for name, value in settings.options.items()
        }
        own = {"bootstrap.servers": address_in(settings.servers, "source.kafka.servers"), "log_level": 0}
        try:
            self._consumer = confluent_kafka.Consumer(
                _DEFAULTS | own | options | _NEEDED | {"error_cb": self._note}
            )
        except confluent_kafka.KafkaException as error:
            raise InputError(f"source.kafka.options: {error.args[0].str()}") from None

    def close(self) -> None:
        self._consumer.close()

    def extent(self, topic: str) -> tuple[str, dict[int, tuple[int, int] | None]]:
        """The cluster's id, and each partition's first and next offset, or None if it cannot be reached."""
        try:
            found = self._consumer.list_topics(topic, PATIENCE_SECONDS)
        except self._kafka.KafkaException as error:
            self._consumer.poll(0)  # This brings the cause, such as a wrong password, to `_note`.
            raise ClickgateError(
                f"Kafka does not answer: {self._last_fault or error.args[0].str()}"
            ) from None
        if fault := found.topics[topic].error:
            raise ClickgateError(f"The Kafka topic {topic} cannot be read: {fault.str()}")
        extents: dict[int, tuple[int, int] | None] = {}
        silent: set[int] = set()
        for number, partition in sorted(found.topics[topic].partitions.items()):
            extents[number] = None if partition.leader in silent else self._offsets(topic, number)
            silent |= set() if extents[number] else {partition.leader}
        return str(found.cluster_id), extents

    def read(self, position: Position) -> Fetched:
        """The messages after `position` that are there now, up to about `MOST_MESSAGES`."""
        cluster, extents = self.extent(position.topic)
        asked, starts = position.offsets if position.cluster == cluster else {}, {}
        for number, extent in extents.items():
            if extent:
                wanted = asked.get(number, extent[0])
                starts[number] = wanted if extent[0] <= wanted <= extent[1] else extent[0]
        ends = {number: extent and extent[1] for number, extent in extents.items()}
        stops, unread = dict(starts), {n: end for n, end in ends.items() if end and starts[n] < end}
        frames = [pl.DataFrame(schema=MESSAGES)]
        if unread:
            self._consumer.assign([self._kafka.TopicPartition(position.topic, n, starts[n]) for n in unread])
            try:
                frames += self._frames(unread, stops)
            finally:
                self._consumer.unassign()
        return Fetched(cluster, pl.concat(frames, rechunk=True), starts, stops, ends)

    def _frames(self, ends: Mapping[int, int], stops: dict[int, int]) -> Iterator[pl.DataFrame]:
        """Read up to `ends`, and keep `stops` up to date. Later messages are left for the next read."""
        left, count, size, heard = dict(ends), 0, 0, time.monotonic()
        while left and count < MOST_MESSAGES and size < _MOST_BYTES:
            if time.monotonic() - heard > PATIENCE_SECONDS:
                logger.info(f"Kafka has stopped sending partition {min(left)}, which will be tried again")
                return
            rows = []
            for message in self._consumer.consume(_AT_ONCE, 0.05):
                number, offset = message.partition(), message.offset() or 0
                if number not in left:
                    continue
                if fault := message.error():
                    self._on_fault(fault, number, left, stops)
                    continue
                if offset < left[number]:
                    value = message.value()  # An escape such as \xff is no JSON, so its message is set aside.
                    rows.append((number, offset, value.decode(errors="backslashreplace") if value else None))
                stops[number] = min(offset + 1, left[number])
                if stops[number] == left[number]:
                    del left[number]
            if rows:
                frame = pl.DataFrame(dict(zip(MESSAGES, zip(*rows, strict=True), strict=True)), MESSAGES)
                count, size, heard = count + len(rows), size + int(frame.estimated_size()), time.monotonic()
                yield frame

    def _on_fault(self, fault: Any, number: int, left: dict[int, int], stops: dict[int, int]) -> None:
        codes = self._kafka.KafkaError
        if fault.code() == codes._PARTITION_EOF:  # Its last offsets may be a transaction's marks.
            stops[number] = left.pop(number)
        elif fault.code() == codes._AUTO_OFFSET_RESET:  # The next read finds what retention has removed.
            del left[number]
        else:
            raise ClickgateError(f"Kafka refused to send partition {number}: {fault.str()}")

    def _offsets(self, topic: str, number: int) -> tuple[int, int] | None:
        try:
            return self._consumer.get_watermark_offsets(
                self._kafka.TopicPartition(topic, number), PATIENCE_SECONDS
            )
        except self._kafka.KafkaException:
            return None

    def _note(self, fault: Any) -> None:
        if fault.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = fault.str()
