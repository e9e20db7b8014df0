"""Multi-valued cells at the default settings: the newest values of a long list reach the model."""

import numpy as np
import polars as pl
import pytest

from clickgate.config import Config
from clickgate.config.encoding import MOST_VALUES, Encoding
from clickgate.config.schema import LABEL, TIME, WEIGHT, Columns, Field, Recent
from clickgate.features.encoding import encoder_kernel
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import START
from clickgate.objectives.metrics import auc
from clickgate.training.data.dataset import Dataset
from clickgate.training.search.building import train_dense

FIELDS = [Field("seen", "multi")]


def lists(*lengths):
    return pl.DataFrame({"seen": [[str(n) for n in range(length)] for length in lengths]})


def fitted(rows):
    return Encoder.fit(rows.lazy(), FIELDS, Encoding())


def ids_read(encoder, values):
    """From a frame, as in training, and from a list, as in a request."""
    ids, shares = encoder.encode(pl.DataFrame({"seen": [values]}))
    np.testing.assert_equal(encoder.encode_columns({"seen": [values]}, 1), (ids, shares))
    return ids[shares > 0].tolist()


@pytest.mark.integration
def test_a_model_learns_from_the_newest_of_the_clicks_that_recent_keeps(tmp_path):
    random, config = np.random.default_rng(0), Config(model="lr", columns=Columns(label="y", multi=("seen",)))
    items, is_keen = random.integers(50, size=(6_000, Recent(of="ad").last)), random.random(6_000) < 0.5
    items[is_keen, -4:] += 50
    clicked = random.random(6_000) < np.where(is_keen, 0.6, 0.1)
    rows = pl.DataFrame({"seen": items.astype(str).tolist(), LABEL: clicked.astype("f4")})
    rows = rows.with_columns(pl.lit(START).alias(TIME), pl.lit(1.0).alias(WEIGHT))
    dataset = Dataset.write(tmp_path / "data", config.log_schema, [rows[:4_000]], [rows[4_000:5_000]])

    scores = train_dense(dataset, config, tmp_path).score(rows[5_000:])

    assert auc(clicked[5_000:], scores) > auc(clicked[5_000:], is_keen[5_000:]) - 0.02


@pytest.mark.parametrize("length", [17, 50, 1_000])
def test_the_longest_list_that_recent_can_keep_is_read_whole(length):
    assert Recent(of="ad", last=length).last <= MOST_VALUES
    rows = lists(length, length, 3)
    assert len(set(ids_read(fitted(rows), rows["seen"][0].to_list()))) == length


def test_a_list_that_has_outgrown_those_in_training_loses_its_oldest_values():
    encoder = fitted(lists(5, 5))
    assert ids_read(encoder, ["old", "older", "0", "1", "2", None, "3", "4"]) == ids_read(encoder, [*"01234"])


def test_one_huge_cell_does_not_widen_every_row():
    assert len(fitted(lists(900, *[3] * 2_000)).slot_fields) == 64


def test_a_stored_encoder_that_reads_the_first_values_still_does_and_can_give_a_warm_start():
    encoder = fitted(lists(3, 3))
    tensors = encoder.to_tensors()
    tensors["fields"][0, 0] = encoder_kernel.FIRST_CATEGORIES
    stored = Encoder.from_tensors(FIELDS, tensors)
    assert ids_read(stored, [*"012", "new"]) == ids_read(encoder, [*"012"])
    assert encoder.ids_in(stored).tolist() == list(range(encoder.feature_count))
