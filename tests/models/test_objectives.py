"""A compiled model gives every objective the scores of its torch network."""

import numpy as np
import pytest
import torch

from clickgate.features.encoding.encoder import Encoder
from clickgate.models.export import compile_model, round_tables
from clickgate.models.weights import Trained
from clickgate.models.weights import load as load_weights
from clickgate.scoring.model import load
from clickgate.training.networks.fit import new_network
from tests.models.small import small_config
from tests.simulated import stored_rows

OBJECTIVES = {"like": {}, "watch": {"task": "regression"}}


@pytest.mark.parametrize(
    ("family", "kept", "precision"),
    [
        ("deepfwfm", 1.0, "float32"),
        ("deepfwfm", 0.1, "float32"),
        ("deepfwfm", 0.1, "int8"),
        ("deepfm", 0.1, "float32"),
        ("lr", 1.0, "float32"),
        ("mmoe", 1.0, "float32"),
    ],
)
def test_blocks_and_single_rows_give_each_objective_its_own_scores(family, kept, precision, tmp_path):
    config = small_config(model=family, objectives=OBJECTIVES)
    rows = stored_rows(config.log_schema, 500)
    encoder = Encoder.fit(rows.lazy(), config.log_schema.fields, config.encoding)
    network = new_network(config, encoder)
    for weight in network.parameters():
        weight.data.normal_(0, 0.3)
    for weight in (weight for part in network.prunable().values() for weight in part):
        weight.data *= torch.rand_like(weight) < kept
    network.shift.copy_(torch.tensor([0.1, -2.0, 40.0]))
    network.scale.copy_(torch.tensor([0.9, 0.8, 7.0]))
    Trained(network, config.log_schema, encoder, round_tables(network, precision)).save(tmp_path / "weights")
    trained = load_weights(tmp_path / "weights")
    compile_model(trained, tmp_path / "model")
    model = load(tmp_path / "model")

    for count in (500, 21, 3, 1, 0):
        found = model.score_objectives(rows.head(count))
        assert list(found) == ["click", "like", "watch"]
        for objective, outputs in zip(model.objectives, trained.outputs(rows)[:count].T, strict=True):
            np.testing.assert_allclose(found[objective.name], objective.task.scores(outputs), atol=1e-4)
            assert np.array_equal(
                model.for_objective(objective.name).score(rows.head(count)), found[objective.name]
            )
