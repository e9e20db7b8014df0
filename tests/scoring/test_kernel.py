import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from clickgate.config.encoding import Encoding
from clickgate.features.encoding.encoder import Encoder
from clickgate.scoring.compile import DeepFwFMWeights, rounded_to, without_dead_neurons, write_deepfwfm
from clickgate.scoring.model import load
from tests.simulated import plain_config, stored_rows

SCHEMA = plain_config(task="regression").log_schema


@pytest.fixture(scope="module")
def encoder():
    return Encoder.fit(stored_rows(SCHEMA, 3_000).lazy(), SCHEMA.fields, Encoding(numbers="log_squared"))


@pytest.fixture(scope="module")
def rows():
    """Later rows, so some values are unseen; and every seventh cell is missing."""
    later = stored_rows(SCHEMA, 150, day=20)
    return later.with_columns(
        pl.when((pl.int_range(pl.len()) + shift) % 7 > 0).then(field.name)
        for shift, field in enumerate(SCHEMA.fields)
    )


def random_weights(encoder, k=10, hidden=(50, 37, 21), d=0.0, r=0.0, f=0.0, linear=True):
    random, fields = np.random.default_rng(0), len(encoder.fields)

    def draw(sparsity, spread, *shape):
        return (random.normal(0, spread, shape) * (random.random(shape) >= sparsity)).astype(np.float32)

    sizes = (fields * k, *hidden)
    return DeepFwFMWeights(
        bias=-0.7,
        linear=draw(f, 0.1, encoder.feature_count) if linear else None,
        embeddings=draw(f, 0.1, encoder.feature_count, k),
        field_linear=draw(0, 0.3, fields, k),
        pairs=draw(r, 0.5, fields, fields),
        layers=[
            (draw(d, (n * (1.01 - d)) ** -0.5, m, n), draw(0, 0.2, m))
            for n, m in zip(sizes, hidden, strict=False)
        ],
        output=draw(0, 0.3, hidden[-1]) if hidden else None,
    )


def brute_force(encoder, weights, frame):
    logits = []
    for ids, values in zip(*encoder.encode(frame), strict=True):
        logit, embedded = weights.bias, np.zeros(weights.field_linear.shape)
        for field, feature, value in zip(encoder.slot_fields, ids, values.tolist(), strict=True):
            embedded[field] += value * weights.embeddings[feature]
            logit += 0 if weights.linear is None else value * float(weights.linear[feature])
        for i, left in enumerate(embedded):
            logit += left @ weights.field_linear[i]
            logit += sum(weights.pairs[i, j] * (left @ embedded[j]) for j in range(i + 1, len(embedded)))
        hidden = embedded.reshape(-1)
        for matrix, bias in weights.layers:
            hidden = np.maximum(matrix @ hidden + bias, 0)
        logits.append(logit + (hidden @ weights.output if weights.layers else 0))
    return np.array(logits)


def compiled(folder, encoder, weights, precision="float32"):
    write_deepfwfm(folder / "model", SCHEMA, encoder, weights, family="deepfwfm", precision=precision)
    return load(folder / "model")


SHAPES = {
    "dense": {},
    "pruned": {"d": 0.9, "r": 0.8, "f": 0.4},
    "nearly all pruned": {"d": 0.97, "r": 0.95, "f": 0.9},
    "all pruned": {"d": 1, "r": 1, "f": 1},
    "no linear weights": {"d": 0.8, "linear": False},
    "no MLP": {"hidden": ()},
    "logistic regression": {"k": 0, "hidden": ()},
    "embeddings of several vectors": {"k": 37, "d": 0.9, "f": 0.9},
    "embeddings of exactly one vector": {"k": 16, "linear": False},
    "one neuron": {"k": 1, "hidden": (1,)},
}


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_kernel_agrees_with_a_brute_force_loop_at_any_batch_size(tmp_path, encoder, rows, shape, precision):
    weights = random_weights(encoder, **SHAPES[shape])
    model = compiled(tmp_path, encoder, weights, precision)
    expected = brute_force(encoder, rounded_to(weights, precision), rows)
    for batch in (1, 3, 17, 33, 150):
        scores = np.concatenate([model.score(part) for part in rows.iter_slices(batch)])
        np.testing.assert_allclose(scores, expected, atol=2e-5, rtol=1e-5)


def test_dense_and_sparse_layers_mix_in_one_model(tmp_path, encoder, rows):
    dense, sparse = random_weights(encoder), random_weights(encoder, d=0.9)
    weights = replace(dense, layers=[sparse.layers[0], dense.layers[1], sparse.layers[2]])
    model = compiled(tmp_path, encoder, weights)
    np.testing.assert_allclose(model.score(rows), brute_force(encoder, weights, rows), atol=2e-5)


def test_many_small_batches_leave_nothing_behind_that_spoils_a_large_one(tmp_path, encoder, rows):
    """The scratch space is used again, and what grew in its idle lanes would turn into NaN."""
    weights = random_weights(encoder, hidden=(200, 200, 20))
    weights = replace(weights, layers=[(30 * matrix, bias) for matrix, bias in weights.layers])
    model = compiled(tmp_path, encoder, weights)
    expected = model.score(rows)
    for _ in range(100):
        model.score(rows.head(5))
    np.testing.assert_array_equal(model.score(rows), expected)


def test_removing_dead_neurons_shrinks_the_mlp_and_keeps_its_function(encoder, rows):
    weights = random_weights(encoder, d=0.95)
    alive = without_dead_neurons(weights)
    assert 0 < sum(len(bias) for _, bias in alive.layers) < 0.8 * sum(len(bias) for _, bias in weights.layers)
    np.testing.assert_allclose(
        brute_force(encoder, alive, rows), brute_force(encoder, weights, rows), atol=1e-9
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 3e-4), ("int8", 3e-3)])
def test_quantising_rounds_slightly_keeps_zeros_and_is_done_once(encoder, precision, tolerance):
    weights = random_weights(encoder, f=0.5)
    once = rounded_to(weights, precision)
    assert 0 < np.abs(once.embeddings - weights.embeddings).max() < tolerance
    assert not once.embeddings[weights.embeddings == 0].any()
    np.testing.assert_array_equal(rounded_to(once, precision).embeddings, once.embeddings)


def test_memory_profile_is_ten_times_smaller_even_with_random_masks(tmp_path):
    many = pl.select(user_id=pl.int_range(100_000).cast(pl.String))
    frame = stored_rows(SCHEMA, 100_000).with_columns(many)
    encoder = Encoder.fit(frame.lazy(), SCHEMA.fields, Encoding(min_count=1))
    dense = compiled(tmp_path, encoder, random_weights(encoder))
    dense_file = (tmp_path / "model").stat().st_size
    small = compiled(tmp_path, encoder, random_weights(encoder, d=0.99, r=0.95, f=0.9), "int8")
    vocabulary = encoder.to_tensors()["keys"].nbytes
    assert small.weight_bytes * 10 < dense.weight_bytes
    assert ((tmp_path / "model").stat().st_size - vocabulary) * 10 < dense_file - vocabulary


def test_threads_sharing_a_model_get_the_scores_of_one_thread(tmp_path, encoder):
    model = compiled(tmp_path, encoder, random_weights(encoder, d=0.9))
    frame = stored_rows(SCHEMA, 20_000)
    alone = model.score(frame, threads=1)
    np.testing.assert_array_equal(model.score(frame, threads=3), alone)
    with ThreadPoolExecutor(4) as pool:
        together = np.concatenate(list(pool.map(model.score, frame.iter_slices(160))))
    np.testing.assert_array_equal(together, alone)


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", ""), ("haswell", "+avx2,+fma,+bmi2")])
def test_kernels_compiled_for_an_older_cpu_pass_the_same_tests(tmp_path, cpu, features):
    environment = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    tests = [
        __file__,
        "tests/features/encoding",
        "tests/training/ftrl/test_equations.py",
        "tests/models/test_equations.py",
    ]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=os.environ | environment, check=True)
