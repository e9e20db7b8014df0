"""Kafka's messages as a source of rows. Each message is read as one line of JSON Lines would be."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from fsspec.implementations.local import LocalFileSystem

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.erasure import erasures, redacting
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.formats import json_lines
from clickgate.ingestion.rows import Roles, read_cells
from clickgate.ingestion.stored import topics
from clickgate.ingestion.stored.topics import OFFSET, PARTITION, VALUE, Position
from clickgate.ingestion.values import cells, limits, times
from clickgate.ingestion.values.chunks import LINE, MARKS, REASON, TEXT, Chunk, Request, own_columns
from clickgate.storage import partitions
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Transaction
from clickgate.storage.stores import Storage

EVENT = "event"
"""The key with which a message names a further objective. One without it is a click."""
_PLACE = r"^topic \S+, partition (\d+), offset (\d+): "
_MESSAGES_FOR_A_SCHEMA = 1_000
"""Fewer messages may all lack an optional key by chance."""


def as_lines(messages: pl.DataFrame) -> pl.DataFrame:
    """Each message's partition and offset, with its LINE and TEXT, and a REASON for any unreadable one."""
    text = pl.col(VALUE).str.strip_prefix("\ufeff").str.replace_many(["\n", "\r"], [" "])
    lines = messages.select(
        PARTITION,
        OFFSET,
        pl.int_range(1, pl.len() + 1).alias(LINE),
        pl.when(text.str.contains(r"\S")).then(text).otherwise(pl.lit("null")).alias(TEXT),
    )
    return lines.with_columns(
        pl.when(pl.col(TEXT).str.len_bytes() > limits.LINE_CHARACTERS)
        .then(pl.lit(f"is longer than the limit of {limits.LINE_CHARACTERS:,} bytes"))
        .when(pl.col(TEXT).str.contains("\x00", literal=True))
        .then(pl.lit("is binary; messages must be JSON"))
        .alias(REASON)
    )


def by_event(config: Config, messages: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """The messages of a topic of events by their kind of partition. Clicks come last, with all strays."""
    names = _event_names(messages[VALUE])
    for name in config.objectives:
        if (own := messages.filter(names == name)).height:
            yield partitions.events(name), own
    if (clicks := messages.filter(~names.is_in([*config.objectives]).fill_null(False))).height:
        yield partitions.FEEDBACK, clicks


def kept_messages(storage: Storage, batch: Batch) -> pl.DataFrame:
    """The messages that quarantine keeps of a batch. Only the bad ones still have a partition and offset."""
    texts = Path(quarantine.original(storage.files, batch).path).read_text("utf-8").split("\n")[:-1]
    place = pl.col("reason").str.extract_groups(_PLACE).struct.rename_fields([PARTITION, OFFSET])
    places = quarantine.bad_rows(storage.files, batch).select("line", place.struct.unnest())
    kept = pl.DataFrame({VALUE: texts}).with_columns(line=pl.int_range(1, pl.len() + 1))
    kept = kept.filter(pl.col(VALUE).str.contains(r"\S"))  # An erasure leaves blank lines.
    return kept.join(places, on="line", how="left", maintain_order="left").drop("line").cast(topics.MESSAGES)


@dataclass(frozen=True)
class MessageRows:
    """The `RowSource` of some messages that feed partitions of one `kind`."""

    storage: Storage
    config: Config
    topic: str
    kind: str
    lines: pl.DataFrame
    """As `as_lines` gives them."""
    reached: Position | None = None
    """The position that is committed with the rows."""

    def chunks(self, request: Request) -> Iterator[Chunk]:
        lines = self.lines.select(MARKS)
        if self.kind == partitions.FEEDBACK:
            lines = lines.with_columns(pl.coalesce(REASON, self._unknown_events()))
        for chunk in json_lines.read(iter([lines]), request):
            rows = chunk.rows
            roles = Roles.of_kind(self.config, self.kind, own_columns(rows))
            if self.kind == partitions.FEEDBACK and roles.label:  # Only "shown" has to say what it is.
                rows = rows.with_columns(cells.single(rows[roles.label]).fill_null("true"))
            absent = [name for name in roles.names if name not in rows.columns]
            if self.lines.height < _MESSAGES_FOR_A_SCHEMA or rows.is_empty():
                rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
            yield chunk._replace(rows=rows)

    def require_finished(self, broken_last_line: int | None) -> None:
        """A message is always whole."""

    def placed(self, bad_rows: pl.DataFrame) -> pl.DataFrame:
        places = self.lines.select(PARTITION, OFFSET, line=LINE)
        place = pl.format("topic {}, partition {}, offset {}: ", pl.lit(self.topic), PARTITION, OFFSET)
        return bad_rows.join(places, on="line", how="left", maintain_order="left").select(
            "line", (place.fill_null("") + pl.col("reason")).alias("reason"), "text"
        )

    def keep_original(self, batch: Batch) -> None:
        with tempfile.TemporaryDirectory(prefix="clickgate-messages-") as folder:
            Path(folder, "original").write_text("\n".join([*self.lines[TEXT], ""]), "utf-8", newline="")
            written = Delivery(LocalFileSystem(), f"{folder}/original", copy_of=batch.source)
            erased = erasures.erased(self.storage.ledger)
            with redacting.without_erased(written, batch, self.config, erased) as original:
                if original:  # A replay has numbered the lines anew.
                    self.storage.files.upload(Path(original.path), path := f"{batch.folder}/original")
                    self.storage.files.forget_copy(path)

    def commit(self, connection: Transaction) -> None:
        if self.reached:
            topics.keep(connection, self.reached)

    def times(self) -> pl.DataFrame:
        """The partition and the time of each event whose time can be read."""
        found = [pl.DataFrame(schema={LINE: pl.Int64, TIME: cells.TIME_TYPE})]
        for rows, _, _ in read_cells(self.chunks, self.config, self.kind, lambda _: None):
            if (name := Roles.of_kind(self.config, self.kind, own_columns(rows)).time) in rows.columns:
                parsed = times.parse(cells.single(rows[str(name)]), self.config.source)
                found.append(rows.select(LINE, parsed.alias(TIME)).drop_nulls())
        return pl.concat(found).join(self.lines, on=LINE).select(PARTITION, TIME)

    def among(self, lines: pl.DataFrame) -> "MessageRows":
        return replace(self, lines=lines)

    def _unknown_events(self) -> pl.Series:
        names, known = _event_names(self.lines[TEXT]), ["click", self.config.columns.label]
        problem = f"' is neither {' nor '.join(dict.fromkeys([*known, *self.config.objectives]))}"
        reasons = f"{EVENT}: '" + names.str.head(40) + problem
        return reasons.set(names.is_in(known).fill_null(False), None).alias(REASON)


def _event_names(texts: pl.Series) -> pl.Series:
    named = texts.str.contains(f'"{EVENT}"', literal=True).fill_null(False)
    return texts.set(~named, None).str.json_path_match(f"$.{EVENT}")
