from itertools import pairwise

import polars as pl
import pytest
from pydantic import ValidationError

from clickgate.config.ftrl import Hashing
from clickgate.config.schema import Field
from clickgate.errors import InputError
from clickgate.features.encoding.hashing import Hasher
from clickgate.ingestion.values.cells import TYPES


def features(kind, cells, **settings):
    frame = pl.DataFrame({"x": pl.Series(cells, dtype=TYPES[kind]), "tags": [["p", "q"]] * len(cells)})
    starts, keys, values, _ = Hasher([Field("x", kind), Field("tags", "multi")], Hashing(**settings)).hash(
        frame
    )
    return [dict(zip(keys[a:b].tolist(), values[a:b].tolist(), strict=True)) for a, b in pairwise(starts)]


def test_a_number_is_shared_between_its_two_knots():
    four, five, eight, *others = features("numeric", [4, 5, 8, -4, 0, None])
    (low, *tags), (high, *_) = four, eight
    assert five == {low: 0.75, high: 0.25} | dict.fromkeys(tags, 1)
    assert len({next(iter(row)) for row in (four, eight, *others)}) == 5
    assert list(features("numeric", [5], knots_per_doubling=4)[0].values()) == [1, 1, 1]


def test_hashed_keys_never_change():
    crossed = {"crosses": [["x", "tags"]]}
    rows = features("numeric", [-0.3, 0, None], **crossed) + features("categorical", ["a"], **crossed)
    assert sum(key for row in rows for key in row) == 143964802396045477663


def test_a_cross_pairs_each_value_of_multi_valued_fields_up_to_a_limit():
    few, many = features("multi", [list("abc"), list(map(str, range(200)))], crosses=[["x", "tags"]])
    assert (len(few), len(many)) == (3 + 2 + 6, 200 + 2 + 256)


def test_a_wrong_cross_is_named():
    with pytest.raises(InputError, match=r"ftrl\.hashing\.crosses: 'z' is not"):
        Hasher([Field("a", "categorical")], Hashing(crosses=[["a", "z"]]))
    with pytest.raises(ValidationError, match="two or more different fields"):
        Hashing(crosses=[["a", "a"]])
