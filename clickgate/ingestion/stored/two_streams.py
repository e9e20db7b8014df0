"""What intake must know of impressions that get their labels from separate events, in `clickgate.labels`."""

from pathlib import PurePosixPath

import polars as pl

from clickgate.config import Config
from clickgate.config.clicks import Clicks
from clickgate.config.schema import ID
from clickgate.errors import InputError
from clickgate.ingestion.rows import Roles, binary_labels
from clickgate.ingestion.values.chunks import folded, own_columns
from clickgate.storage import partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

SERVED = "served"
"""The kind of partition that holds served impressions, without labels, once their window has closed."""
LOGGED = partitions.LOGGED
UNTIMED = "untimed"
"""A column of feedback. Where it is true the event came without a time, and `_time` is when it arrived."""


def has_two_streams(ledger: Ledger, clicks: Clicks) -> bool:
    """Whether clicks come apart from impressions: by the setting, or since unlabelled ones are stored."""
    return clicks.separate or partitions.last(ledger, partitions.IMPRESSIONS) is not None


def derived_from(storage: Storage, impressions: Partition) -> list[Partition]:
    """The partitions of the log that hold labelled rows of these impressions. They share its batch.

    Most are named after their impressions. One that is not, having been rewritten, is known by its ids.
    """
    batch = partitions.of_batch(storage.ledger, str(impressions.batch))
    prefixes = tuple(f"{name_of(p)}-" for p in batch if p.kind == impressions.kind)

    def is_derived(rows: Partition) -> bool:
        if name_of(rows).startswith(prefixes):
            return name_of(rows).startswith(f"{name_of(impressions)}-")
        theirs, ours = (partitions.scan(storage, p).select(ID) for p in (rows, impressions))
        return not theirs.join(ours, on=ID, how="semi").collect().is_empty()

    return [p for p in batch if p.kind == partitions.LOG and is_derived(p)]


def name_of(partition: Partition) -> str:
    return PurePosixPath(partition.path).stem


def require_no_labels(rows: pl.DataFrame, config: Config) -> None:
    """Refuse impressions that have clicks. A label column that is empty or all zeros is a placeholder."""
    for name in own_columns(rows):
        if (
            folded(name) == folded(config.columns.label)
            and (binary_labels(rows[name], config.source.labels) == 1).any()
        ):
            raise InputError(
                f"it was to hold impressions without a label, but its column {name} has clicks. A log that "
                "has its labels needs `clicks.separate: false`, and no file of clicks beside it"
            )


def require_click_times(rows: pl.DataFrame, roles: Roles) -> None:
    if roles.time is None:
        raise InputError(
            "a click needs its time, which tells whether it came within clicks.wait. "
            f"Set clicks.time to that column; the file has {', '.join(own_columns(rows)[:20])}"
        )
