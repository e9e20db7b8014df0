"""Where raw logs arrive and how they are read."""

import codecs
from datetime import timedelta
from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import StringConstraints, field_validator

from clickgate.config.values import Duration, Frozen, Share

Format = Literal["csv", "jsonl", "parquet", "libsvm", "libsvm-fields", "libffm", "vw"]


class Source(Frozen):
    """A setting left at `null` is worked out from each file."""

    folder: Annotated[str, StringConstraints(min_length=1)] = "incoming"
    """The folder that `ingest` without a file, and the `ingest_logs` DAG, pull from."""
    format: Format | None = None
    """Of text files. Parquet is always recognised."""
    encoding: str | None = None
    separator: Annotated[str, StringConstraints(pattern=r"^( |[\t!#-/:-@\[-`{-~\x01\x1f]{1,3})$")] | None = (
        None
    )
    quotes: Literal["doubled", "backslash", "none"] = "doubled"
    """How a quote stands inside a quoted cell. With `none` no cell is quoted, and a quote is plain text."""
    header: tuple[str, ...] | None = None
    """Column names, for files that have no header line."""
    decimal: Literal[".", ","] | None = None
    labels: dict[str, Literal[0, 1]] = {}
    """Further spellings of a click (1) or of none (0). The empty one stands for a missing label."""
    time_format: str | None = None
    """A strftime pattern, for times that are neither ISO 8601 nor epoch numbers."""
    time_zone: str = "UTC"
    """The zone of times that do not name their own."""
    max_bad_share: Share = 0.05
    """A batch with a larger share of bad rows is quarantined whole."""
    duplicate_window: Duration = timedelta(days=7)
    """Two rows with one id are duplicates at least as long as their times are this close."""
    keep_copies: bool = False
    """Without `columns.id`: store every row of every new file, even where it repeats another file."""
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
