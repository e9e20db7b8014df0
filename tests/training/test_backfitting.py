import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from clickgate.config import Config
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.features.encoding.encoder import Encoder
from clickgate.objectives import objectives_of
from clickgate.training.networks.fit import new_trainer
from clickgate.training.networks.linear import backfitting
from clickgate.training.networks.linear.linear_term import fit_linear_term
from clickgate.training.networks.linear.priors import Curve, Independent, Quadratic
from clickgate.training.networks.rows import encoding_to_disk
from clickgate.training.networks.trainer import outputs_of

pytestmark = pytest.mark.integration

ROWS = 40_000
COLUMNS = {"label": "y", "categorical": ["strong", "weak", "noise"], "numeric": ["x"], "multi": ["tags"]}


def world(bias=-0.5, task="binary"):
    """Rows, and the logits that their labels were drawn from."""
    random = np.random.default_rng(0)
    ids, tags = random.integers(300, size=(3, ROWS)), random.integers(20, size=(ROWS, 2))
    x = random.uniform(-2, 2, ROWS)
    logits = bias + random.normal(0, 1, 300)[ids[0]] + random.normal(0, 0.3, 300)[ids[1]] + np.sin(x)
    logits += random.normal(0, 0.5, 20)[tags].mean(1)
    labels = random.random(ROWS) < expit(logits) if task == "binary" else random.normal(logits, 1) * 1_000
    columns = dict(zip(COLUMNS["categorical"], ids.astype(str), strict=True))
    columns |= {"x": x, "tags": tags.astype(str).tolist(), LABEL: labels, WEIGHT: np.ones(ROWS)}
    return pl.DataFrame(columns).cast({LABEL: pl.Float32, WEIGHT: pl.Float32}), logits


def backfitted(frame, folder, **settings):
    """Each categorical field's penalty, and the fitted logits."""
    config = Config.model_validate({"columns": COLUMNS, "model": "lr", **settings})
    encoder = Encoder.fit(frame.lazy(), config.log_schema.fields, config.encoding)
    with encoding_to_disk(encoder, objectives_of(config.log_schema), folder) as encode:
        trainer = new_trainer(config, encoder, encode([frame]), frame.height)
        priors = backfitting.first_priors(encoder)
        backfitting.backfit(trainer, encoder, [priors], trainer.training_outputs(), folder)
        outputs = outputs_of(trainer.network, trainer.rows)
    return {
        field.name: getattr(prior, "penalty", None)
        for field, prior in zip(encoder.fields, priors, strict=True)
    }, outputs


@pytest.mark.parametrize("prior", [Independent(), Curve(7)])
def test_a_step_solves_the_penalised_least_squares_with_a_free_bias(prior):
    random = np.random.default_rng(0)
    design, targets = np.eye(7)[random.integers(7, size=500)], random.normal(3, 1, 500)
    rows = np.eye(7)
    if isinstance(prior, Independent):
        penalties = [50**0.5 * rows]
    else:
        slopes = rows[3:] - rows[2:-1]
        penalties = [10**0.5 * rows, 300**0.5 * slopes, 1_000**0.5 * (slopes[1:] - slopes[:-1])]
    stacked = np.vstack([design, *penalties])
    with_bias = np.column_stack([stacked, np.arange(len(stacked)) < 500])
    expected = np.linalg.lstsq(with_bias, np.pad(targets, (0, len(stacked) - 500)))[0][:7]

    loss = Quadratic(-targets @ design, design.sum(0), design.sum(0), -targets.sum(), 500, 1)

    assert prior.step(loss, np.zeros(7)) == pytest.approx(expected)


def test_each_field_gets_the_penalty_of_its_true_spread(tmp_path):
    frame, logits = world()

    penalties, outputs = backfitted(frame, tmp_path)

    assert penalties["strong"] == pytest.approx(1, rel=0.3)
    assert penalties["weak"] == pytest.approx(1 / 0.3**2, rel=0.3)
    assert penalties["noise"] > 200
    assert np.std(outputs - logits) < 0.32


def test_a_regression_gets_the_noise_over_the_spread_whatever_its_unit(tmp_path):
    penalties, _ = backfitted(world(task="regression")[0], tmp_path, task="regression")

    assert penalties["weak"] == pytest.approx(1 / 0.3**2, rel=0.3)


def test_an_id_that_takes_all_of_the_rare_clicks_does_not_overshoot(tmp_path):
    frame, _ = world(bias=-12)
    favourite = (frame["strong"] == "7").to_numpy()
    frame = frame.with_columns(pl.Series(LABEL, favourite & (np.arange(ROWS) % 2 == 0), pl.Float32))

    scores = expit(backfitted(frame, tmp_path)[1])

    assert scores[favourite].mean() == pytest.approx(frame[LABEL].filter(favourite).mean(), abs=0.1)
    assert scores[~favourite].mean() < 0.001


@pytest.mark.parametrize("numbers", ["buckets", "log_squared"])
def test_rows_read_in_several_chunks_give_the_same_fit(tmp_path, monkeypatch, numbers):
    whole = backfitted(world()[0], tmp_path, encoding={"numbers": numbers})[1]
    monkeypatch.setattr(backfitting, "_CHUNK_ROWS", 7_001)

    assert backfitted(world()[0], tmp_path, encoding={"numbers": numbers})[1] == pytest.approx(
        whole, abs=1e-3
    )


@pytest.mark.parametrize("family", ["deepfwfm", "poly2"])
def test_the_epochs_leave_the_fitted_linear_term_as_it_is(tmp_path, family):
    frame, config = world()[0], Config.model_validate({"columns": COLUMNS, "model": family})
    encoder = Encoder.fit(frame.lazy(), config.log_schema.fields, config.encoding)
    with encoding_to_disk(encoder, objectives_of(config.log_schema), tmp_path) as encode:
        trainer = new_trainer(config, encoder, encode([frame]), frame.height)
        fit_linear_term(trainer, encoder, tmp_path)
        weight = trainer.network.named_tables()["linear"].weight
        own, pairs = weight[: encoder.feature_count], weight[encoder.feature_count :]
        fitted = own.clone()

        trainer.step(next(trainer.batches()))

    assert fitted.any()
    assert own.equal(fitted)
    assert pairs.any() == (family == "poly2")
