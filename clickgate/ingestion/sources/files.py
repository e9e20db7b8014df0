"""A delivered file as a source of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from clickgate.config import Config
from clickgate.ingestion import formats
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.erasure import erasures, redacting
from clickgate.ingestion.files import incoming, unfinished
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.files.recognition import Fingerprint
from clickgate.ingestion.sources.row_source import UnfinishedError
from clickgate.ingestion.values.chunks import Chunk, Request
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Transaction
from clickgate.storage.stores import Storage


@dataclass(frozen=True)
class FileRows:
    """The `RowSource` of one file. Its position is the stamp under which it was pulled."""

    storage: Storage
    config: Config
    delivery: Delivery
    stamp: str
    """The file's stamp from before its fingerprint was taken."""
    fingerprint: Fingerprint
    is_pulled: bool = False
    """It was found in `source.folder`, rather than named."""

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if self.fingerprint.damage:
            raise self.fingerprint.damage
        return formats.read(self.delivery, request)

    def require_finished(self, broken_last_line: int | None) -> None:
        if self.delivery.stamp() != self.stamp:
            raise UnfinishedError("it changed while it was read")
        if broken_last_line and not self.fingerprint.content.is_closed:
            raise UnfinishedError(
                f"it stops in the middle of line {broken_last_line:,} "
                "(if that really is its end, add a line break)"
            )

    def placed(self, bad_rows: pl.DataFrame) -> pl.DataFrame:
        return bad_rows

    def keep_original(self, batch: Batch) -> None:
        erased = erasures.erased(self.storage.ledger)
        with redacting.without_erased(self.delivery, batch, self.config, erased) as original:
            if original:
                quarantine.keep_original(self.storage.files, batch.id, original)

    def commit(self, connection: Transaction) -> None:
        unfinished.forget(connection, self.delivery.address)
        if self.is_pulled:
            incoming.record_pulled(connection, self.storage, self.delivery.address, self.stamp)
