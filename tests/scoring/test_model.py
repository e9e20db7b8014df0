import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from onnx import TensorProto, helper, numpy_helper

from clickgate.config.encoding import Encoding
from clickgate.config.ftrl import Ftrl
from clickgate.errors import ClickgateError
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.objectives import CLICKS
from clickgate.scoring import file
from clickgate.scoring.compile import write_deepfwfm, write_onnx
from clickgate.scoring.model import load
from tests.scoring.test_kernel import random_weights
from tests.simulated import plain_config, stored_rows

SCHEMA = plain_config().log_schema
ROWS = stored_rows(SCHEMA, 2_000)
ENGINES = ("fields", "onnx", "hashed")


def linear_graph(weights):
    nodes = [
        helper.make_node("Gather", ["weights", "ids"], ["found"]),
        helper.make_node("Einsum", ["found", "values"], ["logit"], equation="rs,rs->r"),
    ]
    kinds = {"ids": TensorProto.INT32, "values": TensorProto.FLOAT, "logit": TensorProto.FLOAT}
    *inputs, output = (helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items())
    graph = helper.make_graph(
        nodes, "linear", inputs, [output], [numpy_helper.from_array(weights, "weights")]
    )
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


@pytest.fixture(scope="module")
def encoder():
    return Encoder.fit(ROWS.lazy(), SCHEMA.fields, Encoding())


@pytest.fixture(scope="module")
def folder(tmp_path_factory, encoder):
    folder, weights = tmp_path_factory.mktemp("models"), random_weights(encoder, d=0.9, r=0.5, f=0.9)
    write_deepfwfm(folder / "fields", SCHEMA, encoder, weights, family="deepfwfm")
    write_onnx(folder / "onnx", SCHEMA, encoder, linear_graph(weights.linear), family="lr")
    machine = FactorizationMachine(SCHEMA, Ftrl(hashing={"bits": 20}))
    machine.learn(ROWS)
    machine.export(folder / "hashed")
    return folder


def test_an_onnx_graph_is_fed_the_encoded_rows(folder, encoder):
    ids, values = encoder.encode(ROWS)
    logits = (random_weights(encoder, f=0.9).linear[ids] * values).sum(axis=1)
    np.testing.assert_allclose(load(folder / "onnx").score(ROWS), 1 / (1 + np.exp(-logits)), atol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
def test_raw_columns_and_lists_score_as_conformed_frames_do(folder, engine):
    model, rows = load((folder / engine).read_bytes()), ROWS[:50]
    expected = model.score(rows.with_columns(site=pl.lit(None, pl.String), device=pl.lit("device-1")))
    raw = rows.drop("site").with_columns(
        pl.col("price").cast(pl.String), pl.col("interests").list.join(","), device=pl.lit("device-1")
    )
    np.testing.assert_array_equal(model.score(raw), expected)
    columns = rows.drop("site").to_dict(as_series=False) | {"device": ["device-1"]}
    np.testing.assert_array_equal(model.score_columns(columns, 50), expected)
    assert expected.std() > 0 and model.score(rows[:0]).shape == model.score_columns({}, 0).shape == (0,)


@pytest.mark.parametrize("engine", ENGINES)
def test_rekeyed_ids_are_scored_and_counted_as_unknown(folder, engine):
    model = load(folder / engine)
    rekeyed = ROWS[:100].with_columns(device="x" + pl.col("device"), interests=pl.lit(["topic-1", "p", "q"]))
    counts = model.unknown_counts(rekeyed)
    assert (counts["device"], counts["placement"]) == (100, 0)
    assert counts["interests"] == pytest.approx(100 * 2 / 3), "one new value must not count as a whole list"
    assert ((model.score(rekeyed) > 0) & (model.score(rekeyed) < 1)).all()


def test_pair_strengths_are_symmetric_and_zero_where_pruned(folder, encoder):
    upper = np.abs(np.triu(random_weights(encoder, r=0.5).pairs, 1))
    np.testing.assert_array_equal(load(folder / "fields").pair_strengths(), upper + upper.T)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_flipped_bit_or_a_cut_anywhere_is_refused(folder, engine):
    content = (folder / engine).read_bytes()
    for place in np.linspace(0, len(content) - 1, 150, dtype=int):
        flipped = content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        for damaged in (flipped, content[:place]):
            with pytest.raises(ClickgateError, match="damaged"):
                load(damaged)


@pytest.mark.parametrize("engine", ["fields", "hashed"])
def test_tensors_that_disagree_are_refused_even_under_a_good_checksum(folder, engine):
    tensors = file.unpack((folder / engine).read_bytes())
    for name, tensor in tensors.items():
        if tensor.size:
            with pytest.raises(ClickgateError, match="damaged"):
                load(file.pack(tensors | {name: tensor[: len(tensor) // 2]}))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    file.write(
        tmp_path / "model",
        file.Header(format=file.FORMAT + 1, family="lr", engine="fields", log_schema=SCHEMA),
        {},
    )
    with pytest.raises(ClickgateError, match="upgrade"):
        load(tmp_path / "model")


def test_weights_that_are_not_finite_do_not_compile(tmp_path, encoder):
    weights = random_weights(encoder)
    weights.layers[1][0][0, 0] = np.nan
    with pytest.raises(ClickgateError, match="not finite"):
        write_deepfwfm(tmp_path / "model", SCHEMA, encoder, weights, family="deepfwfm")


_FRESH_PROCESS = """
import sys, pathlib, polars, numba.core.caching as caching
if sys.argv[2] == "nowhere":
    caching.CacheImpl._locator_classes = []
from clickgate.scoring.model import load
from clickgate.scoring.network_kernel import score
print(load(pathlib.Path(sys.argv[1])).score(polars.DataFrame({"site": ["site-1"]}))[0])
print(bool(score.stats.cache_hits), "torch" in sys.modules)
"""


@pytest.mark.parametrize(("cache", "cached"), [("usual", "True"), ("nowhere", "False")])
@pytest.mark.integration
def test_a_new_process_scores_without_torch_whether_or_not_it_can_cache(folder, cache, cached):
    expected = load(folder / "fields").score(pl.DataFrame({"site": ["site-1"]}))[0]
    command = [sys.executable, "-c", _FRESH_PROCESS, folder / "fields", cache]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(expected), cached, "False"]


def test_a_logit_gets_the_same_probability_alone_as_among_others():
    logits = np.array([-1e9, -36, -3.25, 0, 0.5, 36, np.inf, np.nan], np.float32)
    alone = np.concatenate([CLICKS.scores(logits[place : place + 1]) for place in range(len(logits))])
    np.testing.assert_allclose(alone, CLICKS.scores(logits), rtol=1e-15)
    assert 0 < alone[0] < alone[-2] < 1
