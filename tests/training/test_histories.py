"""Every family trains with a history, and its compiled model scores as its network does."""

import copy

import numpy as np
import polars as pl
import pytest
import torch

from benchmarks.inputs.histories import related_items
from clickgate.config.loading import override
from clickgate.config.schema import Columns, Entity, Recent, Schema
from clickgate.features.encoding.encoder import Encoder
from clickgate.models import weights
from clickgate.objectives import objectives_of
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.fit import new_network
from clickgate.training.networks.optimisers.row_optimiser import TableOptimiser
from clickgate.training.search.building import train_dense

SMALL = {"epochs": 1, "hidden": [16], "cin": [4], "embedding_size": 6}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return related_items(tmp_path_factory.mktemp("rows"), 2_000)


@pytest.mark.parametrize(
    "changes",
    [
        *({"model": family} for family in ("deepfwfm", "fm", "lr", "poly2", "dcn", "xdeepfm", "mmoe")),
        {"training": {"method": "paper"}},
        {"objectives": {"like": {}}},
        pytest.param({"training": {"ranks": 2}}, marks=pytest.mark.integration),
    ],
    ids=str,
)
def test_the_compiled_model_agrees_with_the_network(data, tmp_path, changes):
    config = override(override(data.config, {"training": SMALL}), changes)
    liked = [pl.col("_label").shuffle(0).alias(one.column) for one in _further(config)]
    liked += [pl.lit(1.0, pl.Float32).alias(one.maturity) for one in _further(config)]
    parts = (
        [rows.with_columns(liked) for rows in data.dataset.frames(part)] for part in ("train", "validation")
    )
    compiled = train_dense(Dataset.write(tmp_path / "rows", config.log_schema, *parts), config, tmp_path)
    trained = weights.load(tmp_path / "dense" / DENSE_WEIGHTS_FILE)
    rows = data.test.with_columns(pl.col("seen").list.head(pl.int_range(pl.len()) % 31))
    assert bool(trained.encoder.histories) == trained.network.embedded
    np.testing.assert_allclose(compiled.score(rows), trained.score(rows), atol=1e-5)


def _further(config):
    return objectives_of(config.log_schema).further


def test_the_native_path_of_training_gives_attention_the_gradient_that_torch_does(data):
    schema, config = data.config.log_schema, override(data.config, {"training": SMALL, "model": "fwfm"})
    encoder = Encoder.fit(data.dataset.scan("train"), schema.fields, config.encoding, schema.histories)
    native = new_network(config, encoder)
    native.named_tables()["embeddings"].weight.normal_(0, 0.3)
    rows = data.test.with_columns(pl.col("seen").list.head(pl.int_range(pl.len()) % 31))
    ids, values = map(torch.from_numpy, encoder.encode(rows))
    plain, lookup = copy.deepcopy(native).eval(), native.lookup(ids, values)
    pooled = {name: TableOptimiser(table).read(lookup) for name, table in native.named_tables().items()}
    found, expected = (
        torch.autograd.grad(outputs.square().sum(), network.attentions[0].weights)[0]
        for network, outputs in ((native, native.combine(pooled)), (plain, plain.uncalibrated(ids, values)))
    )
    assert expected.abs().min() > 0.01
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_recent_is_a_history_if_the_model_reads_the_column_that_it_lists():
    entities = {"user": Entity(key="user", recent=Recent(of="ad"))}
    for fields, histories in ((("ad",), {"user_recent": "ad"}), (("site",), {})):
        assert (
            Schema(columns=Columns(label="y", categorical=fields), entities=entities).histories == histories
        )
