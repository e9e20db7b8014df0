"""The `source` section of the settings."""

import codecs
from datetime import timedelta
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import StringConstraints, field_validator, model_validator

from clickgate.config.values import Duration, Frozen, Share

Format = Literal["csv", "jsonl", "parquet", "libsvm", "libsvm-fields", "libffm", "vw"]


Topic = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Kafka(Frozen):
    """Kafka topics of JSON messages, which `ingest` and `follow` read as well as `source.folder`. It needs
    `clickgate[kafka]`.
    """

    servers: Annotated[str, StringConstraints(min_length=1)]
    """The brokers to ask first, as `HOST:PORT` with commas between them. `${NAME}` reads the environment."""
    impressions: Topic | None = None
    """The topic in which each message is one row of the log."""
    events: Topic | None = None
    """The topic of the clicks that follow impressions, and of further objectives' events."""
    options: dict[str, str | bool | int] = {}
    """librdkafka's settings, such as those for TLS and SASL. `${NAME}` reads the environment."""

    @property
    def topics(self) -> list[str]:
        """In the order of reading: then every event that has been read finds its impression."""
        return list(filter(None, (self.events, self.impressions)))

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        if self.impressions == self.events:
            raise ValueError("name a topic for impressions, another for events, or both")
        return self


class Source(Frozen):
    """Where raw logs arrive and how they are read. A setting left at `null` is worked out from each file.
    `format`, `separator` and `header` apply to logs, and not to side tables or clicks.
    """

    folder: Annotated[str, StringConstraints(min_length=1)] = "incoming"
    """The folder or fsspec address that `ingest` without a file, and the `ingest_logs` DAG, pull from.
    `${NAME}` reads the environment. The workspace's own files are never read.
    """
    kafka: Kafka | None = None
    format: Format | None = None
    """The format of text files. Parquet is always recognised."""
    encoding: str | None = None
    """The encoding of text files: any Python codec, such as `cp1252` or `gb18030`."""
    separator: Annotated[str, StringConstraints(pattern=r"^( |[\t!#-/:-@\[-`{-~\x01\x1f]{1,3})$")] | None = (
        None
    )
    """What separates cells: a space, which stands for any run of spaces, or up to three other characters."""
    quotes: Literal["doubled", "backslash", "none"] = "doubled"
    """How a quote stands inside a quoted cell. Spark writes `backslash`. With `none` no cell is quoted, and a
    quote is plain text.
    """
    header: tuple[str, ...] | None = None
    """The names of the columns, for files that have no header line."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers."""
    labels: dict[str, Literal[0, 1]] = {}
    """Further spellings of a click (1) or of none (0), as in `{click: 1, view: 0}`. `{"": 0}` takes an empty
    label as no click.
    """
    time_format: str | None = None
    """A strftime pattern, such as `"%d/%m/%Y %H:%M"`, for times that are neither ISO 8601 nor epoch numbers.
    """
    time_zone: str = "UTC"
    """The zone of times that do not name their own. A time that a change of the clocks repeats or skips makes
    a bad row.
    """
    max_bad_share: Share = 0.05
    """A batch with a larger share of bad rows is quarantined whole."""
    duplicate_window: Duration = timedelta(days=7)
    """A row's id is looked for among the stored rows at least this far from its time."""
    keep_copies: bool = False
    """In a log without `columns.id`, stores every row of every new file, even where it repeats another file.
    """
    max_time_gap: Duration | None = timedelta(days=90)
    """A few rows this far in time from all others are bad rows. `null` believes every time."""

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("name a text encoding, such as utf-8, utf-16 or cp1252") from None
        return name and codecs.lookup(name).name

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError("name a zone such as UTC or Europe/Berlin")
        return name

    @field_validator("header")
    @classmethod
    def _names_differ(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names is not None and (not names or len(set(names)) < len(names)):
            raise ValueError("list every column once, in the file's order")
        return names
