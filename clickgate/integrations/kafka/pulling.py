"""Stores all that is new in a workspace's topics."""

import logging
from collections.abc import Iterator
from contextlib import closing

from clickgate.config import Config
from clickgate.config.source import Kafka
from clickgate.ingestion.intake import messages
from clickgate.ingestion.stored import topics
from clickgate.ingestion.storing import logged
from clickgate.integrations.kafka.client import Client
from clickgate.storage.batches import Batch
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)


def pull(storage: Storage, config: Config, kafka: Kafka) -> Iterator[Batch]:
    """Read each topic up to where it ended when this began, and yield each batch once it is committed."""
    with closing(Client(kafka)) as client:
        for topic in kafka.topics:
            logger.info(f"Ingesting the Kafka topic {topic}")
            goal: dict[int, int | None] | None = None
            while True:
                with storage.ledger.lock("ingest"):
                    before = topics.position(storage.ledger, topic)
                    fetched = client.read(before)
                    stored = messages.store(storage, config, before, fetched)
                yield from (logged(storage.files, batch) for batch in stored)
                goal = goal or fetched.ends
                if not (fetched.messages.height and topics.position(storage.ledger, topic).lag(goal)):
                    break


def lags(storage: Storage, kafka: Kafka) -> dict[str, int]:
    """Ask the brokers how many messages of each topic are not stored yet."""
    found = {}
    with closing(Client(kafka)) as client:
        for topic in kafka.topics:
            position, (cluster, extents) = topics.position(storage.ledger, topic), client.extent(topic)
            stored = position.offsets if position.cluster == cluster else {}
            reached = ((stored.get(number, 0), *extent) for number, extent in extents.items() if extent)
            found[topic] = sum(max(end - max(offset, first), 0) for offset, first, end in reached)
    return found
