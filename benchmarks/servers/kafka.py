"""librdkafka's mock cluster, which speaks Kafka's protocol on loopback. It keeps 5 MB of a partition."""

import ctypes
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import confluent_kafka
import polars as pl

BROKERS = 3


class Cluster:
    def __init__(self, library: ctypes.CDLL, handle: ctypes.c_void_p) -> None:
        self._library, self._handle = library, handle
        self.servers: str = library.rd_kafka_mock_cluster_bootstraps(handle).decode()
        self._producer = confluent_kafka.Producer({"bootstrap.servers": self.servers, "log_level": 0})
        self._turns: dict[str, Iterator[int]] = {}

    def create(self, topic: str, partitions: int) -> None:
        """Partition n is led by broker n % 3 + 1."""
        self._call("topic_create", topic.encode(), partitions, BROKERS)
        self._turns[topic] = itertools.cycle(range(partitions))
        for number in range(partitions):
            self.lead(topic, number, number % BROKERS + 1)

    def lead(self, topic: str, partition: int, broker: int) -> None:
        self._call("partition_set_leader", topic.encode(), partition, broker)

    def drop(self, broker: int) -> None:
        self._call("broker_set_down", broker)

    def restore(self, broker: int) -> None:
        self._call("broker_set_up", broker)

    def send(
        self, topic: str, rows: pl.DataFrame | Iterable[bytes | None], partition: int | None = None
    ) -> None:
        """Send each row as a JSON message, to the partitions in turn unless one is named."""
        for value in rows.write_ndjson().encode().splitlines() if isinstance(rows, pl.DataFrame) else rows:
            own = next(self._turns[topic]) if partition is None else partition
            while True:
                try:
                    self._producer.produce(topic, value, partition=own)
                    break
                except BufferError:
                    self._producer.poll(0.05)
        if self._producer.flush(60):
            raise RuntimeError("The mock cluster did not take all the messages.")

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, f"rd_kafka_mock_{name}")(self._handle, *arguments):
            raise RuntimeError(f"rd_kafka_mock_{name} failed with {code}.")


@contextmanager
def running(**topics: int) -> Iterator[Cluster]:
    """Three brokers with these topics, each with so many partitions."""
    library = ctypes.CDLL(confluent_kafka.cimpl.__file__)  # Python's own API cannot drop a broker.
    library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    settings, fault = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
    library.rd_kafka_conf_set(settings, b"log_level", b"0", fault, len(fault))
    owner = ctypes.c_void_p(library.rd_kafka_new(0, settings, fault, len(fault)))
    handle = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, BROKERS))
    try:
        cluster = Cluster(library, handle)
        for topic, partitions in topics.items():
            cluster.create(topic, partitions)
        yield cluster
    finally:
        library.rd_kafka_mock_cluster_destroy(handle)
        library.rd_kafka_destroy(owner)
