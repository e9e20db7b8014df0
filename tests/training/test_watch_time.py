"""A target that is never negative, such as a watch time, is never predicted to be."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import LABEL
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.scoring.model import load
from clickgate.storage import partitions
from clickgate.training.data.dataset import Dataset
from clickgate.training.ftrl import learner
from clickgate.training.search.building import train_dense
from tests.simulated import NoFeatures, plain_config, stored_rows


def watch_times(schema, rows, day, less=0.0):
    found = stored_rows(schema, rows, day=day, days=1)
    seconds = (10 * found[TRUE_PROBABILITY]) ** 3 * np.random.default_rng(day).lognormal(size=rows)
    return found.with_columns((seconds - less).cast(pl.Float32).alias(LABEL))


@pytest.mark.parametrize("family", ["fwfm", "fm-ftrl"])
def test_scores_stop_at_zero_unless_a_target_was_below_it(tmp_path, family):
    config = plain_config(task="regression", model=family, training={"epochs": 2})
    schema, later = config.log_schema, watch_times(config.log_schema, 2_000, 2)
    for less, lowest in ((0, 0), (5, -1)):
        parts = [watch_times(schema, 4_000, 0, less)], [watch_times(schema, 1_000, 1, less)]
        model = train_dense(
            Dataset.write(tmp_path / f"{less}", schema, *parts), config, tmp_path / f"m{less}"
        )
        assert model.outputs(later).min() < 0
        assert np.sign(model.score(later).min()) == lowest


def test_the_learner_stops_at_zero_until_it_meets_a_negative_target(make_workspace):
    workspace = make_workspace(entities={}, task="regression", model="fm-ftrl")
    schema, lowest = workspace.config.log_schema, []
    for day, less in enumerate((0, 5, 0)):
        rows = watch_times(schema, 3_000, day, less)
        partitions.append(workspace.storage, partitions.LOG, rows)
        learner.update(workspace.storage, workspace.config, NoFeatures())
        lowest.append(
            np.sign(
                load(learner.snapshot_before(workspace.storage, rows["_time"].max()).content)
                .score(rows)
                .min()
            )
        )
    assert lowest == [0, -1, -1]
