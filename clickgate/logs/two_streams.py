"""Says whether a workspace has two streams, and refuses the files from which a join could only go wrong."""

import polars as pl

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.logs import partitions
from clickgate.logs.formats.chunks import folded, own_columns
from clickgate.logs.rows import Roles, binary_labels
from clickgate.storage.workspace import Workspace

UNTIMED = "untimed"
"""A column of feedback. Where it is true the event came without a time, and `_time` is when it arrived."""


def has_two_streams(workspace: Workspace) -> bool:
    """`run --clicks` needs no setting, so stored impressions count as well."""
    return workspace.config.clicks.separate or partitions.last(workspace, partitions.IMPRESSIONS) is not None


def require_no_labels(rows: pl.DataFrame, config: Config) -> None:
    """A label column that is empty, or all zeros, is only a placeholder."""
    for name in own_columns(rows):
        if (
            folded(name) == folded(config.columns.label)
            and (binary_labels(rows[name], config.source.labels) == 1).any()
        ):
            raise InputError(
                f"it was to hold impressions without a label, but its column {name} has clicks. Store a log "
                "that has its labels with `clicks.separate: false` and without --clicks"
            )


def require_click_times(rows: pl.DataFrame, roles: Roles) -> None:
    if roles.time is None:
        raise InputError(
            "a click needs its time, which tells whether it came within clicks.wait. "
            f"Set clicks.time to that column; the file has {', '.join(own_columns(rows)[:20])}"
        )
