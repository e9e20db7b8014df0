"""Scoring rows of the stored log must not give them counts that hold their own clicks."""

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.feature_repo.store import FeastStore
from clickgate.workflows.scoring import evaluate
from tests.serving import rig


@pytest.fixture(scope="module")
def world(make_workspace):
    return rig.with_features(make_workspace("demo"), rows=500)


def test_the_models_columns_give_the_scores_of_the_whole_frame(world):
    model = clickgate.load(world.workspace.root)
    np.testing.assert_allclose(
        model.predict(world.raw[model.columns]), world.model.score(world.rows), atol=1e-6
    )


@pytest.mark.parametrize("times", ["absent", "half"])
def test_evaluate_measures_stored_rows_without_their_time_as_it_does_with_it(world, tmp_path, capsys, times):
    half = world.raw.with_columns(pl.when(pl.int_range(pl.len()) % 2 == 0).then("time"))
    (half if times == "half" else world.raw.drop("time")).write_parquet(tmp_path / "untimed.parquet")
    world.raw.write_parquet(tmp_path / "timed.parquet")

    expected = evaluate(world.workspace, tmp_path / "timed.parquet")
    assert "no time" not in capsys.readouterr().err
    assert evaluate(world.workspace, tmp_path / "untimed.parquet") == expected
    assert "no time" in capsys.readouterr().err


def test_a_new_labelled_row_gets_the_latest_counts_and_predicting_on_one_warns(world, capsys):
    new = world.rows.select(name for name, _ in world.schema.log_fields).with_columns(price=-1.0, _label=1.0)
    judged = FeastStore(world.workspace, judging=True).join(new, world.schema)
    assert judged.equals(FeastStore(world.workspace).join(new, world.schema))
    assert "clickgate evaluate" in capsys.readouterr().err
