"""Scoring rows of the stored log must not give them counts that hold their own clicks."""

import logging

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.feature_repo.store import FeastStore
from clickgate.workflows.scoring import evaluate
from tests.serving import rig

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def world(make_workspace):
    return rig.with_features(make_workspace("demo"), rows=500)


def test_the_models_columns_give_the_scores_of_the_whole_frame(world):
    model = clickgate.load(world.workspace.root)
    np.testing.assert_allclose(
        model.predict(world.raw[model.columns]), world.model.score(world.rows), atol=1e-6
    )


@pytest.mark.parametrize("times", ["absent", "half"])
def test_evaluate_measures_stored_rows_without_their_time_as_it_does_with_it(
    world, tmp_path, caplog, monkeypatch, times
):
    monkeypatch.setattr(logging.getLogger("clickgate"), "propagate", True)  # A command switches it off.
    caplog.set_level("INFO", "clickgate")
    half = world.raw.with_columns(pl.when(pl.int_range(pl.len()) % 2 == 0).then("time"))
    (half if times == "half" else world.raw.drop("time")).write_parquet(tmp_path / "untimed.parquet")
    world.raw.write_parquet(tmp_path / "timed.parquet")

    expected = evaluate(world.workspace, tmp_path / "timed.parquet")
    assert "no time" not in caplog.text
    found = evaluate(world.workspace, tmp_path / "untimed.parquet")
    assert found.model_dump(exclude={"warnings"}) == expected.model_dump(exclude={"warnings"})
    assert "no time" in caplog.text


@pytest.mark.parametrize("absent", [["time"], ["time", "click"]], ids=["labelled", "unlabelled"])
def test_predict_gives_stored_rows_without_a_time_the_counts_from_before_them(world, absent):
    scores = clickgate.load(world.workspace.root).predict(world.raw.drop(absent))
    np.testing.assert_allclose(scores, world.model.score(world.rows), atol=1e-6)


def test_new_rows_without_a_time_get_the_latest_counts_even_if_a_few_equal_stored_ones(world):
    price = pl.when(pl.int_range(pl.len()) < 20).then("price").otherwise(pl.col("price") + 0.001)
    asked = world.rows.select(name for name, _ in world.schema.log_fields).with_columns(price)
    latest = world.model.score(
        FeastStore(world.workspace.storage, world.workspace.config).join(asked, world.schema)
    )
    np.testing.assert_allclose(
        clickgate.load(world.workspace.root).predict(asked),
        latest,
        atol=1e-6,
    )
