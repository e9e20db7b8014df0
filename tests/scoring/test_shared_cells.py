"""A hashed model sums a large shared cell once, and gives the scores of rows that each hold it."""

import numpy as np
import pytest

from clickgate.config.ftrl import Hashing
from clickgate.config.schema import Columns, Schema
from clickgate.features.encoding.columns import to_frame
from clickgate.features.encoding.hashing import Hasher
from clickgate.scoring import hashed
from clickgate.scoring.model import load

SCHEMA = Schema(
    columns=Columns(
        label="y", categorical=("ad", "page"), multi=("seen",), vectors=("look",), sparse=("pairs",)
    )
)
LARGE = {
    "page": ["x" * 50_000],
    "seen": [[f"v{number}" for number in range(600)]],
    "look": [np.linspace(-1, 2, 600).tolist()],
    "pairs": [[{"name": f"p{number}", "value": 0.5} for number in range(600)]],
}
ROWS = 50


def model_with(path, crosses, size):
    random, slots = np.random.default_rng(0), np.arange(0, 2**10, 2)
    rows = random.normal(0, 0.02, (len(slots), size + 1)).astype(np.float32)
    weights = hashed.HashedWeights(-1.0, 0.9, slots, rows, random.normal(0, 0.002, len(SCHEMA.fields)))
    hashed.write_hashed(path / "model", SCHEMA, Hashing(bits=10, crosses=crosses), weights)
    return load(path / "model")


@pytest.mark.parametrize("size", [0, 8, 20])
@pytest.mark.parametrize("crosses", [(), (("ad", "seen"), ("seen", "page"))], ids=["plain", "crossed"])
@pytest.mark.parametrize("large", [*([name] for name in LARGE), [*LARGE]], ids="+".join)
def test_scores_are_those_of_rows_that_each_hold_the_cell(tmp_path, large, crosses, size):
    model = model_with(tmp_path, crosses, size)
    columns = {"ad": [f"ad-{number}" for number in range(ROWS)], **{name: LARGE[name] for name in large}}
    expected = model.score(to_frame(columns, SCHEMA.fields, ROWS))
    assert expected.std() > 1e-4
    np.testing.assert_allclose(model.score_columns(columns, ROWS), expected, atol=1e-5)


def test_a_large_shared_cell_is_hashed_once_and_long_lists_a_part_at_a_time(tmp_path, monkeypatch):
    model, sizes, real = model_with(tmp_path, (), 8), [], Hasher.hash
    columns = LARGE | {"ad": [f"ad-{number}" for number in range(ROWS)]}
    frame = to_frame(columns, SCHEMA.fields, ROWS)
    whole, unknown = model.score(frame), model.unknown_counts(frame)
    monkeypatch.setattr(
        Hasher, "hash", lambda *given: sizes.append(len((found := real(*given)).keys)) or found
    )
    model.score_columns(columns, ROWS)
    assert sum(sizes) < 2_000

    monkeypatch.setattr(hashed, "_VALUES_AT_ONCE", 5_000)
    np.testing.assert_array_equal(model.score(frame), whole)
    assert model.unknown_counts(frame) == unknown and max(sizes) < 7_000
