"""The kernel's attention against the equation, and the encoder's reading of a history."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from clickgate.config.encoding import Encoding
from clickgate.config.schema import Columns, Schema
from clickgate.features.encoding.encoder import Encoder
from clickgate.scoring.compile import rounded_to, write_deepfwfm
from clickgate.scoring.model import load
from tests.scoring.test_kernel import brute_force, random_weights

COLUMNS = Columns(label="y", categorical=("site", "item"), histories={"seen": "item", "liked": "item"})
SCHEMA, LONGEST = Schema(task="regression", columns=COLUMNS), 21


def some_rows(count, items, seed):
    random = np.random.default_rng(seed)

    def lists(longest):
        return [
            random.integers(items, size=random.integers(longest + 1)).astype(str).tolist()
            for _ in range(count)
        ]

    drawn = {name: random.integers(items, size=count).astype(str) for name in ("site", "item")}
    return pl.DataFrame(drawn | {"seen": lists(LONGEST), "liked": lists(3)})


@pytest.fixture(scope="module")
def encoder():
    return Encoder.fit(some_rows(2_000, 200, 0).lazy(), SCHEMA.fields, Encoding(), SCHEMA.histories)


def by_the_equation(encoder, weights, rows):
    ids, values = encoder.encode(rows)
    expected = np.zeros(len(ids))
    for (field, listed), (sharpness, decay) in zip(encoder.histories.items(), weights.attention, strict=True):
        own, candidates = encoder.slot_fields == field, weights.embeddings[ids[:, listed]]
        likeness = np.einsum("rsk,rk->rs", weights.embeddings[ids[:, own]], candidates)
        logits = sharpness * likeness - decay * np.log1p(np.arange(own.sum()))
        values[:, own] = softmax(np.where(values[:, own] > 0, logits, -np.inf), axis=1)
        if weights.linear is not None:  # A history has no linear weights.
            expected -= (values[:, own] * weights.linear[ids[:, own]]).sum(axis=1)
    attended = type("Attended", (), {"slot_fields": encoder.slot_fields, "encode": lambda _: (ids, values)})
    return expected + brute_force(attended, weights, rows)


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    "shape", [{"k": 16}, {"k": 7, "linear": False}, {"k": 37, "d": 0.9, "f": 0.9}], ids=str
)
def test_own_shared_and_mixed_histories_follow_the_equation_at_any_batch_size(
    tmp_path, encoder, shape, precision
):
    weights = replace(random_weights(encoder, **shape), attention=np.array([[30, 0.7], [900, -1]]))
    write_deepfwfm(tmp_path / "model", SCHEMA, encoder, weights, family="deepfwfm", precision=precision)
    model, rows = load(tmp_path / "model"), some_rows(150, 220, 1)
    owners = [*range(40), *[41] * 75, *[42] * 35]
    rows = rows.with_columns(rows["seen"].gather(owners), rows["liked"].gather(owners[::-1]))
    expected = by_the_equation(encoder, rounded_to(weights, precision), rows)
    for batch in (1, 3, 33, 150):
        scores = np.concatenate([model.score(part) for part in rows.iter_slices(batch)])
        np.testing.assert_allclose(scores, expected, atol=5e-5)
    request = rows[40:110].to_dict(as_series=False) | {"seen": [rows["seen"][41].to_list()]}
    np.testing.assert_allclose(model.score_columns(request, 70), expected[40:110], atol=5e-5)


def test_a_history_has_its_fields_ids_newest_first_and_loses_its_oldest_values(encoder):
    items = [str(number) for number in range(30)]
    as_items = encoder.encode_columns({"item": items}, 30).ids[:, 1].tolist()
    ids, values = encoder.encode_columns({"seen": [[*items, "new"], None]}, 2)
    own = encoder.slot_fields == 2
    assert ids[0, own].tolist() == [encoder.unknown_ids[2], *as_items[:-LONGEST:-1]]
    assert (ids[1, own][0], values[1, own].tolist()) == (encoder.missing_ids[2], [1] + [0] * (LONGEST - 1))
    assert np.diff(encoder.offsets)[2] == 2


def test_a_history_must_list_a_categorical_field():
    with pytest.raises(
        ValueError, match=r"columns\.histories\.seen: 'price' must be a field under `categorical`"
    ):
        Schema(columns=Columns(label="y", numeric=("price",), histories={"seen": "price"}))
