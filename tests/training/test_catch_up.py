"""A finished model learns newer rows."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.config.schema import LABEL
from clickgate.models.export import compile_model
from clickgate.models.families import FAMILIES
from clickgate.models.weights import load
from clickgate.objectives import objectives_of
from clickgate.scoring.model import load as load_compiled
from clickgate.storage.manifest import PRUNED_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.catch_up import catch_up, levelled
from clickgate.training.networks.fit import fit
from clickgate.training.networks.pruning.magnitude import sparsity_of
from clickgate.training.networks.pruning.stages import prune
from tests.models.small import small_config
from tests.simulated import stored_rows

pytestmark = pytest.mark.integration

CASES = {
    **{family: {"model": family} for family in FAMILIES},
    "memory profile": {"pruning": {"profile": "memory"}},
    "paper": {"training": {"method": "paper"}},
    "no linear term": {"training": {"linear": False}},
    "regression": {"task": "regression"},
}


def with_a_hit(rows):
    """A tenth of the rows show a new ad, which is clicked half the time."""
    number = pl.int_range(pl.len())
    is_hit = number % 10 == 0
    return rows.with_columns(
        pl.when(is_hit).then(pl.lit("hit")).otherwise("ad_id").alias("ad_id"),
        pl.when(is_hit).then(number % 20 == 0).otherwise(LABEL).cast(pl.Float32).alias(LABEL),
    )


@pytest.mark.parametrize("case", CASES)
def test_it_learns_the_rows_keeps_its_zeros_and_compiles(tmp_path, later, case):
    config = override(
        small_config(training={"epochs": 1}, pruning={"epochs": 1, "tolerance": 1}), CASES[case]
    )
    schema, later = config.log_schema, with_a_hit(later)
    newer = with_a_hit(stored_rows(schema, 4_000, day=2, days=1))
    dataset = Dataset.write(tmp_path / "data", schema, [stored_rows(schema, 4_000)], [newer])
    fit(dataset, config, tmp_path)
    sparsity = prune(dataset, tmp_path, config, tmp_path).sparsity
    before = load(tmp_path / PRUNED_WEIGHTS_FILE)
    scores = before.score(later)

    after = catch_up(levelled(before, dataset), sparsity, dataset, "validation", config, tmp_path)

    labels, weights, loss = (
        later[LABEL].to_numpy(),
        np.ones(later.height),
        objectives_of(schema).main.task.loss,
    )
    assert loss(labels, after.score(later), weights) < loss(labels, scores, weights)
    assert after.score(newer).mean() == pytest.approx(newer[LABEL].mean(), rel=0.05)
    np.testing.assert_array_equal(before.score(later), scores)
    for part, share in sparsity.items():
        assert sparsity_of(after.network.prunable()[part]) >= share - 0.001
        if part in "DRC":
            for old, new in zip(*(model.network.prunable()[part] for model in (before, after)), strict=True):
                assert not new[old == 0].any()
    if case not in ("poly2", "paper", "no linear term"):
        assert after.score(later)[::10].mean() > 0.4
    compile_model(after, tmp_path / "model")
    np.testing.assert_allclose(load_compiled(tmp_path / "model").score(later), after.score(later), atol=1e-3)


def test_a_pruned_mlp_catches_up_without_dropout(tmp_path, later):
    config = small_config(training={"epochs": 1}, pruning={"epochs": 1, "tolerance": 1})
    rows = [stored_rows(config.log_schema, 2_000, day=day, days=1) for day in (0, 2)]
    dataset = Dataset.write(tmp_path / "data", config.log_schema, rows[:1], rows[1:])
    fit(dataset, config, tmp_path)
    sparsity = prune(dataset, tmp_path, config, tmp_path).sparsity

    def scores(dropout):
        changed = override(config, {"training": {"dropout": dropout}})
        model = load(tmp_path / PRUNED_WEIGHTS_FILE)
        return catch_up(model, sparsity, dataset, "validation", changed, tmp_path).score(later)

    np.testing.assert_array_equal(scores(0.5), scores(0))
