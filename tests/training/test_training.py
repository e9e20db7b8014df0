import copy
import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit

from clickgate.config.schema import LABEL, WEIGHT
from clickgate.errors import ClickgateError
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.models import weights
from clickgate.objectives import CLICKS
from clickgate.objectives.metrics import auc
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks import rows as rows_module
from clickgate.training.networks.fit import fit, new_network, new_trainer
from clickgate.training.networks.loss import LogLoss
from clickgate.training.networks.recipe import recipe_for
from clickgate.training.networks.rows import EncodedRows, encoding_to_disk
from clickgate.training.networks.warm_start import copy_weights
from tests import simulated
from tests.models.small import small_config

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def encoder(dataset):
    return Encoder.fit(dataset.scan("train"), dataset.schema.fields, small_config().encoding)


@pytest.fixture
def train(dataset, encoder, tmp_path):
    with encoding_to_disk(encoder, dataset.objectives, tmp_path) as encode:
        yield encode(dataset.frames("train"))


@pytest.fixture(scope="module")
def champion(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("champion")
    fit(dataset, small_config(), folder)
    return folder / DENSE_WEIGHTS_FILE


def scores_after(dataset, config, folder, rows, **options):
    fit(dataset, config, folder, **options)
    return weights.load(folder / DENSE_WEIGHTS_FILE).score(rows)


def rewritten(dataset, folder, change):
    return Dataset.write(
        folder, dataset.schema, *(map(change, dataset.frames(p)) for p in ("train", "validation"))
    )


def test_an_epoch_over_several_chunks_visits_each_row_once(train, monkeypatch):
    monkeypatch.setattr(rows_module, "CHUNK_ROWS", 5_000)
    numbered, steps = (
        replace(train, targets=np.arange(len(train), dtype=np.float32)),
        train.steps_per_epoch(256),
    )
    batches = list(itertools.islice(numbered.shuffled(256, seed=0), 2 * steps))
    first, second = (
        torch.cat([b.targets for b in half]).long() for half in (batches[:steps], batches[steps:])
    )

    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(len(train)))
    assert not torch.equal(first, second)
    in_order = torch.cat([batch.ids for batch in train.in_order(1_000)])
    assert torch.equal(torch.cat([batch.ids for batch in batches[:steps]]), in_order[first])
    assert torch.equal(next(numbered.shuffled(256, 0, steps + 20)).targets, batches[steps + 20].targets)


def test_the_native_table_update_matches_the_one_in_torch_that_a_gpu_runs(encoder, train):
    trainers = [new_trainer(small_config(model="fwfm"), encoder, train, len(train)) for _ in range(2)]
    for table in trainers[1].tables.values():
        table.native = False
    for trainer in trainers:
        trainer.tables["embeddings"].keep_zeros = True
        trainer.network.tables["embeddings"].weight[::3, 1] = 0
        for batch in itertools.islice(trainer.batches(), 5):
            trainer.step(batch)
    torch.testing.assert_close(trainers[0].state(), trainers[1].state(), rtol=1e-3, atol=1e-4)
    assert not trainers[0].network.tables["embeddings"].weight[::3, 1].any()


def test_the_papers_method_is_plain_adam_on_every_weight(encoder, train):
    config = small_config(model="fwfm", training={"method": "paper", "regularisation": 1_000})
    trainer = new_trainer(config, encoder, train, len(train))
    plain = copy.deepcopy(trainer.network).requires_grad_()
    adam = torch.optim.Adam(plain.parameters(), lr=0.001, weight_decay=3e-4)
    for batch in itertools.islice(trainer.batches(), 4):
        trainer.step(batch)
        adam.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            plain(batch.ids, batch.values), batch.targets
        ).backward()
        adam.step()
    torch.testing.assert_close(trainer.network.state_dict(), plain.state_dict(), rtol=0, atol=2e-5)


def test_a_loss_of_nan_stops_the_run_and_writes_nothing(dataset, tmp_path):
    with pytest.raises(ClickgateError, match=r"NaN.*learning_rate"):
        fit(dataset, small_config(training={"learning_rate": 1e30}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_overfitting_stops_training_and_the_best_epoch_is_kept(dataset, tmp_path, capsys):
    facts = fit(dataset, small_config(training={"epochs": 30, "regularisation": 0}), tmp_path)
    by_epoch = [
        float(line.split()[-1]) for line in capsys.readouterr().err.splitlines() if "validation" in line
    ]
    validation = dataset.scan("validation").collect()
    saved = auc(validation[LABEL], weights.load(tmp_path / DENSE_WEIGHTS_FILE).score(validation))

    assert len(by_epoch) == facts["best_epoch"] + 2 < 30
    assert saved == pytest.approx(by_epoch[facts["best_epoch"] - 1], abs=1e-4)
    assert saved > by_epoch[-1]


def test_weighted_non_clicks_undo_their_down_sampling(dataset, later, tmp_path):
    def down_sampled(frame):
        kept = frame.filter((pl.col(LABEL) == 1) | (pl.int_range(pl.len()) % 4 == 0))
        return kept.with_columns((4 - 3 * pl.col(LABEL)).alias(WEIGHT))

    scores = scores_after(
        rewritten(dataset, tmp_path / "data", down_sampled), small_config(), tmp_path, later
    )
    assert scores.mean() == pytest.approx(later[TRUE_PROBABILITY].mean(), rel=0.1)


def test_calibration_follows_the_validation_rows(dataset, later, tmp_path):
    validation = dataset.scan("validation").collect()
    fewer_clicks = validation.filter((pl.col(LABEL) == 0) | (pl.int_range(pl.len()) % 2 == 0))
    shifted = Dataset.write(tmp_path / "data", dataset.schema, dataset.frames("train"), [fewer_clicks] * 10)
    scores = scores_after(shifted, small_config(), tmp_path, fewer_clicks)
    assert scores.mean() == pytest.approx(fewer_clicks[LABEL].mean(), rel=0.1)


@pytest.mark.parametrize(("overstated", "scale"), [(1.4, 1 / 1.4), (1, 1), (0.7, 1)])
def test_overstated_odds_are_scaled_down_and_no_others_are_touched(overstated, scale):
    random = np.random.default_rng(0)
    truth = random.normal(-1, 2, 20_000)
    clicks = (random.random(len(truth)) < expit(truth)).astype(np.float32)
    rows = EncodedRows(None, 0, clicks, np.ones_like(clicks))

    assert LogLoss(CLICKS).tempered(rows, truth * overstated).scale == pytest.approx(scale, abs=0.02)


def test_a_few_rows_of_one_class_still_give_a_model(dataset, later, tmp_path):
    few = rewritten(dataset, tmp_path / "data", lambda frame: frame.filter(pl.col(LABEL) == 0).head(3))
    assert np.isfinite(scores_after(few, small_config(), tmp_path, later)).all()


def test_more_data_gets_larger_batches_and_fewer_passes():
    small, large = (recipe_for(simulated.plain_config(), rows) for rows in (8_000, 10_000_000))
    assert small.batch_size < large.batch_size == 2048
    assert small.epochs > large.epochs == 1
    assert 8_000 < small.pruning_rows < large.pruning_rows < 10_000_000


def test_a_warm_start_on_a_grown_vocabulary_scores_as_the_champion_did(dataset, champion, later):
    config, earlier = small_config(), weights.load(champion)
    categories_only = later.with_columns(pl.col("price", "scroll_depth") * None)  # buckets move with the data
    rows = pl.concat([dataset.scan("train"), later.lazy()])
    grown = Encoder.fit(rows, dataset.schema.fields, config.encoding)
    network = new_network(config, grown)

    assert grown.feature_count > earlier.encoder.feature_count
    assert copy_weights(network, grown, earlier)
    network.shift.copy_(earlier.network.shift)
    heir = weights.Trained(network, dataset.schema, grown)
    np.testing.assert_allclose(heir.score(categories_only), earlier.score(categories_only), atol=1e-6)


def test_a_warm_start_beats_a_cold_one_on_few_new_rows(champion, later, tmp_path):
    config = small_config()
    recent = simulated.stored_rows(config.log_schema, 1_500, day=2, days=1)
    few = Dataset.write(tmp_path / "data", config.log_schema, [recent[:1_000]], [recent[1_000:]])
    cold = scores_after(few, config, tmp_path, later)
    warm = scores_after(few, config, tmp_path, later, start_from=champion)
    assert auc(later[LABEL], warm) > auc(later[LABEL], cold) + 0.01


def test_a_champion_of_another_shape_is_left_alone(dataset, champion, later, tmp_path, capsys):
    config = small_config(training={"embedding_size": 4, "epochs": 1})
    warm = scores_after(dataset, config, tmp_path, later, start_from=champion)
    assert "starts afresh" in capsys.readouterr().err
    np.testing.assert_array_equal(warm, scores_after(dataset, config, tmp_path, later))


def test_a_damaged_weights_file_is_refused(champion, tmp_path):
    (tmp_path / "cut").write_bytes(champion.read_bytes()[:-100])
    with pytest.raises(ClickgateError, match="damaged"):
        weights.load(tmp_path / "cut")


@pytest.mark.parametrize("family", ["nfm", "dcn", "finalmlp"])
def test_an_mlp_without_a_pair_term_finds_a_pure_interaction(family, tmp_path):
    config = small_config(model=family, training={"embedding_size": 32, "epochs": 4})
    random, schema = np.random.default_rng(0), config.log_schema
    site, device = random.integers(20, size=(2, 14_000))
    truth = expit(3 * (-1.0) ** (site + device))
    rows = simulated.stored_rows(schema, len(truth)).with_columns(
        pl.Series("site", site).cast(str),
        pl.Series("device", device).cast(str),
        pl.Series(LABEL, random.random(len(truth)) < truth).cast(pl.Float32),
    )
    learned = Dataset.write(tmp_path / "data", schema, [rows[:12_000]], [rows[12_000:13_000]])

    assert auc(rows[13_000:][LABEL], scores_after(learned, config, tmp_path, rows[13_000:])) > 0.85
