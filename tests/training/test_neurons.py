"""On a small log, most of a wide layer's neurons are pruned before training."""

import copy

import numpy as np
import pytest
import torch

from clickgate.models import weights
from clickgate.models.export import compile_model
from clickgate.models.mlp import Mlp
from clickgate.scoring.model import load
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE
from clickgate.training.networks.fit import fit
from clickgate.training.networks.pruning.stages import prune
from clickgate.training.networks.recipe import neurons_to_train
from tests import simulated


@pytest.mark.parametrize(
    ("changes", "rows", "width", "trained"),
    [
        ({}, 100_000, 400, 128),
        ({}, 100_000, 1_000, 320),
        ({}, 100_000, 64, 64),
        ({}, 500_000, 400, 400),
        ({"pruning": {"sparsity": {"D": 0}}}, 100_000, 400, 400),
        ({"pruning": {"sparsity": {"D": 0.5}}}, 100_000, 400, 400),
        ({"training": {"method": "paper"}}, 100_000, 400, 400),
    ],
)
def test_only_neurons_that_pruning_would_take_are_left_out(changes, rows, width, trained):
    assert neurons_to_train(simulated.plain_config(**changes), rows, width) == trained


@pytest.mark.parametrize("way", ["scoring", "dense", "sparse"])
def test_skipping_unused_neurons_changes_no_output_and_no_gradient(way):
    narrow, inputs = Mlp(7, (12, 10)), torch.randn(50, 7)
    narrow.keep_neurons([5, 4])
    whole = copy.deepcopy(narrow)
    whole.widths, found = (12, 10), []
    for mlp in (narrow, whole):
        mlp.train(way != "scoring").trains_sparsely = way == "sparse"
        outputs = mlp(inputs)
        found.append([outputs, mlp.last_layer(inputs), *torch.autograd.grad(outputs.sum(), [*mlp.weights])])
    torch.testing.assert_close(*found)
    whole.skip_unused_neurons()
    assert whole.widths == (5, 4)


def test_a_warm_start_on_a_larger_log_gets_its_neurons_back_and_scores_as_before():
    mlp, inputs = Mlp(7, (12, 10)).eval(), torch.randn(50, 7)
    mlp.keep_neurons([5, 4])
    before = mlp(inputs)
    mlp.revive_neurons([12, 10])

    assert mlp.widths == (12, 10)
    torch.testing.assert_close(mlp(inputs), before)
    [gradient] = torch.autograd.grad(mlp(inputs).sum(), [mlp.output])
    assert gradient[4:].any()


@pytest.mark.integration
def test_the_default_network_is_pruned_to_a_hundredth_of_its_whole_size(dataset, later, tmp_path):
    config = simulated.plain_config(training={"epochs": 1}, pruning={"epochs": 1, "tolerance": 1})
    fit(dataset, config, tmp_path)
    prune(dataset, tmp_path, config, tmp_path)
    parent, pruned = (weights.load(tmp_path / name) for name in (DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE))

    assert [int(layer.any(1).sum()) for layer in parent.network.mlp.weights] == [128] * 3
    assert [int(layer.count_nonzero()) for layer in pruned.network.mlp.weights[1:]] == [1_600] * 2
    compile_model(pruned, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").score(later), pruned.score(later), atol=1e-5)
