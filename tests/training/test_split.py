from datetime import timedelta

import polars as pl
import pytest

from clickgate.config.values import MICROSECOND
from clickgate.errors import InputError
from clickgate.features.tables.pieces import Span
from clickgate.ingestion.sources.simulator import START
from clickgate.storage import partitions
from clickgate.training.data import split
from clickgate.training.data.shards import joined_shards
from tests.simulated import NoFeatures, stored_rows

pytestmark = pytest.mark.integration


def store(workspace, every=None):
    rows = stored_rows(workspace.config.log_schema, 5_000, days=10)
    rows = rows.with_columns(pl.col("_time").dt.truncate(every)) if every else rows
    for part in (rows[1::2], rows[::2]):  # two deliveries that overlap in time
        partitions.append(workspace.storage, partitions.LOG, part)
    return rows


def sizes(rows, boundaries):
    edges = (boundaries.train_from, boundaries.validation_from, boundaries.holdout_from)
    train, validation, holdout = ((rows["_time"] >= edge).sum() for edge in edges)
    return train - validation, validation - holdout, holdout


def test_the_parts_follow_each_other_in_their_shares_up_to_the_cap(make_workspace):
    for settings, expected in (
        ({"validation": 0.1, "holdout": 0.1}, (4_000, 500, 500)),
        ({"validation": 0.15, "holdout": 0.3}, (2_750, 750, 1_500)),
        ({"max_rows": 100}, (4_800, 100, 100)),
    ):
        workspace = make_workspace(split=settings)
        assert (
            sizes(store(workspace), split.choose_boundaries(workspace.storage, workspace.config)) == expected
        )


def test_shards_hold_each_row_once_in_time_order_and_never_divide_a_timestamp(make_workspace, monkeypatch):
    monkeypatch.setattr("clickgate.training.data.shards.SHARD_ROWS", 700)
    workspace = make_workspace()
    rows = store(workspace, every="12h")
    boundaries = split.choose_boundaries(workspace.storage, workspace.config)
    stored, schema = split.partitions_within(workspace.ledger, boundaries), workspace.config.log_schema

    span = Span(boundaries.train_from, boundaries.validation_from - MICROSECOND)
    shards = list(
        joined_shards(
            workspace.storage, workspace.config, NoFeatures(), stored, schema, span, lambda shard: shard
        )
    )

    expected = rows.filter(pl.col("_time") < boundaries.validation_from).sort("_time", "_id")
    assert pl.concat(shards)["_id"].equals(expected["_id"])
    assert len(shards) > 3
    assert sum(shard["_time"].n_unique() for shard in shards) == expected["_time"].n_unique()


def test_the_window_starts_training_unless_a_time_is_given(make_workspace):
    workspace = make_workspace(split={"window": "4d"})
    store(workspace, every="1h")
    assert split.choose_boundaries(workspace.storage, workspace.config).train_from == START + timedelta(
        days=5, hours=23
    )
    assert split.choose_boundaries(workspace.storage, workspace.config, since=START).train_from == START


def test_the_default_holdout_follows_the_margin_and_not_the_history(make_workspace):
    def holdout(days, margin):
        workspace = make_workspace(gate={"margin": margin})
        rows = stored_rows(workspace.config.log_schema, 20_000 * days, days=days)
        for part in rows.iter_slices(20_000):
            partitions.append(workspace.storage, partitions.LOG, part)
        return sizes(rows, split.choose_boundaries(workspace.storage, workspace.config))[2]

    thin = holdout(5, 0.005)
    assert thin == pytest.approx(0.146**2 / 0.005**2 / (0.138 * 0.862), rel=0.05)
    assert holdout(15, 0.005) == pytest.approx(thin, rel=0.05)
    assert holdout(15, 0.0025) == pytest.approx(4 * thin, rel=0.05)
    assert (holdout(15, 0.001), holdout(1, 0.001)) == (30_000, 4_000)


def test_durations_count_back_from_the_newest_row(make_workspace):
    workspace = make_workspace(split={"validation": "12h", "holdout": "1d"})
    store(workspace, every="1h")
    boundaries = split.choose_boundaries(workspace.storage, workspace.config)
    assert boundaries.holdout_from == START + timedelta(days=9)
    assert boundaries.validation_from == START + timedelta(days=8, hours=12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": {"holdout": "30d"}}, "split.holdout would leave"),
        ({"split": {"holdout": "1d"}, "columns": {"time": None}}, "no time column"),
        *(
            ({"split": {"holdout": size}}, "split.holdout: .* such as")
            for size in (0.5, 5_000, "0d", "1 week", True)
        ),
    ],
)
def test_a_size_that_cannot_be_met_is_refused(make_workspace, settings, message):
    with pytest.raises(InputError, match=message):
        workspace = make_workspace(**settings)
        store(workspace)
        split.choose_boundaries(workspace.storage, workspace.config)


def test_the_challenger_learns_all_that_a_rival_has_seen(make_workspace):
    workspace = make_workspace(split={"holdout": 0.3})
    store(workspace, every="1h")
    seen = START + timedelta(days=9)
    assert split.choose_boundaries(
        workspace.storage, workspace.config, seen_through=seen
    ).holdout_from == seen + timedelta(hours=1)


def test_only_the_newest_partitions_are_read(make_workspace, monkeypatch):
    workspace, read, scan = make_workspace(split={"max_rows": 100, "holdout": 0.1}), set(), partitions.scan
    rows = stored_rows(workspace.config.log_schema, 5_000, days=10)
    for part in rows.iter_slices(250):
        partitions.append(workspace.storage, partitions.LOG, part)
    monkeypatch.setattr(partitions, "scan", lambda *given: read.add(given[1].number) or scan(*given))
    assert sizes(rows, split.choose_boundaries(workspace.storage, workspace.config)) == (4_800, 100, 100)
    assert len(read) == 3


def test_a_log_with_too_few_distinct_times_cannot_be_split(make_workspace):
    workspace = make_workspace()
    store(workspace, every="1y")
    with pytest.raises(InputError, match="1 distinct times"):
        split.choose_boundaries(workspace.storage, workspace.config)
