import itertools

import numpy as np
import polars as pl
import pytest
import torch

from clickgate.config.schema import LABEL
from clickgate.models import weights
from clickgate.models.export import compile_model
from clickgate.objectives.metrics import auc
from clickgate.scoring.model import load
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.fit import fit
from clickgate.training.networks.pruning import pruner
from clickgate.training.networks.pruning.magnitude import prune_exactly, prune_roughly, scheduled, sparsity_of
from clickgate.training.networks.pruning.stages import prune, pruning_trainer
from clickgate.training.networks.rows import encoding_to_disk
from tests.models.small import small_config

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def dense(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    fit(dataset, small_config(), folder)
    return folder


@pytest.fixture
def pruned_with(dataset, dense, tmp_path):
    def run(**settings):
        outcome = prune(dataset, dense, small_config(pruning=settings), tmp_path)
        return outcome, weights.load(tmp_path / PRUNED_WEIGHTS_FILE)

    return run


def test_the_schedule_is_the_papers_curve_and_lands_on_its_target():
    steps = 100 * np.log(0.01) / np.log(0.99)
    for k in (0, 1_000, 20_000):
        assert scheduled(0.9, k / steps) == pytest.approx(0.9 * (1 - 0.99 ** (k / 100)) / 0.99)
    assert scheduled(0.9, 1) == 0.9


def test_the_smallest_weights_go_and_ties_do_not_overshoot():
    weight = torch.tensor([[3.0, -1, 1, 0.5], [1, -4, 1, 2]])
    prune_exactly(weight, 0.375)
    assert weight.tolist() == [[3, 0, 0, 0], [1, -4, 1, 2]]


def test_a_sampled_threshold_is_close_although_the_columns_differ():
    weight = torch.randn(20_000, 10, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 0, 10)
    prune_roughly(weight, 0.7)
    assert sparsity_of([weight]) == pytest.approx(0.7, abs=0.02)


def test_the_latency_profile_holds_at_every_stage(pruned_with, dense, later):
    outcome, model = pruned_with()
    parent = weights.load(dense / DENSE_WEIGHTS_FILE)

    assert [list(stage.sparsity) for stage in outcome.stages] == [[], ["D"], ["D", "R"], ["D", "R", "F"]]
    assert all(stage.held for stage in outcome.stages)
    assert outcome.sparsity == pytest.approx({"D": 0.99, "R": 0.95, "F": 0.4}, abs=0.025)
    assert outcome.stages[-1].weight_bytes < outcome.stages[0].weight_bytes
    assert auc(later[LABEL], model.score(later)) > auc(later[LABEL], parent.score(later)) - 0.003
    assert outcome.facts["alive_neurons"] == sum(layer.sum() for layer in model.network.mlp.alive()) < 80
    assert 0.5 < outcome.facts["auc_without_mlp"] < 1


def test_a_stage_that_loses_too_much_gives_way_to_the_last_that_held(pruned_with):
    outcome, model = pruned_with(sparsity={"F": 0.9999, "L": 0.9999}, tolerance=0.01)
    last_held = [stage for stage in outcome.stages if stage.held][-1]

    assert not outcome.stages[-1].held
    assert outcome.sparsity == last_held.sparsity != {}
    assert sparsity_of(model.network.prunable()["L"]) < 0.5


def test_when_no_stage_holds_the_dense_parent_is_kept(pruned_with, dense, tmp_path):
    outcome, _ = pruned_with(sparsity={"D": 0, "R": 0, "F": 0, "L": 0.9999}, epochs=0.01, tolerance=0)
    assert outcome.sparsity == {}
    assert (tmp_path / PRUNED_WEIGHTS_FILE).read_bytes() == (dense / DENSE_WEIGHTS_FILE).read_bytes()


def test_the_memory_profile_is_small_and_torch_holds_the_rounded_weights(pruned_with, later, tmp_path):
    outcome, model = pruned_with(profile="memory", tolerance=0.02)
    compile_model(weights.load(tmp_path / PRUNED_WEIGHTS_FILE), tmp_path / "compiled")

    assert model.precision == "int8"
    assert outcome.stages[-1].weight_bytes < outcome.stages[0].weight_bytes / 4
    np.testing.assert_allclose(load(tmp_path / "compiled").score(later), model.score(later), atol=1e-5)


def test_one_threshold_for_each_field_prunes_each_alike(pruned_with):
    def by_field(threshold):
        _, model = pruned_with(
            sparsity={"D": 0, "R": 0}, embedding_threshold=threshold, tolerance=1, epochs=1
        )
        table = model.network.tables["embeddings"].weight
        return [sparsity_of([table[a:b]]) for a, b in itertools.pairwise(model.encoder.offsets)]

    assert np.ptp(by_field("field")) < 0.05 < np.ptp(by_field("global"))


def test_a_weight_pruned_on_the_ramp_may_grow_back_but_not_after_it(dataset, dense, tmp_path):
    parent, config = weights.load(dense / DENSE_WEIGHTS_FILE), small_config(pruning={"sparsity": {"D": 0.9}})
    with encoding_to_disk(parent.encoder, parent.objectives, tmp_path) as encode:
        trainer = pruning_trainer(parent, encode(dataset.frames("train")), config, dataset.summary.train_rows)
        run = pruner.Pruner(trainer, config.pruning)
        plan = run.plans[0]
        zeros = [trainer.network.mlp.weights[0] == 0 for _ in run.take_steps(plan)]
    assert (zeros[19] & ~zeros[20]).any()
    assert torch.equal(zeros[plan.ramp_end - 1], zeros[-1])


def test_a_short_run_prunes_on_the_newest_rows(dataset, tmp_path):
    rows = dataset.scan("train").collect()
    sharded = Dataset.write(tmp_path, dataset.schema, rows.iter_slices(1_000), dataset.frames("validation"))
    assert pl.concat(sharded.newest_frames(2_500)).equals(rows.tail(2_500))
    assert pl.concat(sharded.newest_frames(10**6)).equals(rows)
