from datetime import timedelta

import polars as pl
import pytest

from clickgate.errors import InputError
from clickgate.features import split
from clickgate.logs import partitions
from clickgate.logs.simulator import START
from tests.simulated import stored_rows


def store(workspace, every=None):
    rows = stored_rows(workspace.config.log_schema, 5_000, days=10)
    rows = rows.with_columns(pl.col("_time").dt.truncate(every)) if every else rows
    for part in (rows[1::2], rows[::2]):  # two deliveries that overlap in time
        partitions.append(workspace, partitions.LOG, part)
    return rows


def sizes(rows, boundaries):
    edges = (boundaries.train_from, boundaries.validation_from, boundaries.holdout_from)
    train, validation, holdout = ((rows["_time"] >= edge).sum() for edge in edges)
    return train - validation, validation - holdout, holdout


def test_the_parts_follow_each_other_in_their_shares_up_to_the_cap(make_workspace):
    for settings, expected in (({}, (4_000, 500, 500)), ({"max_rows": 100}, (4_800, 100, 100))):
        workspace = make_workspace(split=settings)
        assert sizes(store(workspace), split.choose_boundaries(workspace)) == expected


def test_shards_hold_each_row_once_in_time_order_and_never_divide_a_timestamp(make_workspace, monkeypatch):
    monkeypatch.setattr(split, "SHARD_ROWS", 700)
    workspace = make_workspace()
    rows = store(workspace, every="12h")
    boundaries = split.choose_boundaries(workspace)
    stored, schema = split.partitions_within(workspace, boundaries), workspace.config.log_schema

    shards = list(split.shards(workspace, stored, schema, boundaries.train_from, boundaries.validation_from))

    expected = rows.filter(pl.col("_time") < boundaries.validation_from).sort("_time", "_id")
    assert pl.concat(shards)["_id"].equals(expected["_id"])
    assert len(shards) > 3
    assert sum(shard["_time"].n_unique() for shard in shards) == expected["_time"].n_unique()


def test_the_latest_of_the_window_and_a_requested_onset_starts_training(make_workspace):
    workspace = make_workspace(split={"window": "4d"})
    store(workspace, every="1h")
    assert split.choose_boundaries(workspace).train_from == START + timedelta(days=5, hours=23)
    split.request_window(workspace, since=START + timedelta(days=8))
    assert split.choose_boundaries(workspace).train_from == START + timedelta(days=8)
    assert split.choose_boundaries(workspace, since=START).train_from == START


def test_a_log_with_too_few_distinct_times_cannot_be_split(make_workspace):
    workspace = make_workspace()
    store(workspace, every="1y")
    with pytest.raises(InputError, match="1 distinct times"):
        split.choose_boundaries(workspace)
