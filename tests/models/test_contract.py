"""What every model promises, whichever way it is trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickgate.config import Config
from clickgate.config.families import Family
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.models import weights
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.objectives.metrics import auc, rmse
from clickgate.scoring.model import CompiledModel, load
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, MODEL_FILE, PRUNED_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.ftrl.choosing import choose
from clickgate.training.ftrl.freezing import freeze
from clickgate.training.search.building import train_dense, train_pruned
from tests.models.small import small_config

pytestmark = pytest.mark.integration

PARTS = {
    "fm": "F",
    "fwfm": "RF",
    "deepfm": "DF",
    "nfm": "DF",
    "dcn": "DCF",
    "dcnv2": "DCF",
    "finalmlp": "DF",
    "mmoe": "DRF",
    "xdeepfm": "DCF",
    "deepfwfm": "DRF",
}


@dataclass
class Run:
    config: Config
    folder: Path
    model: CompiledModel
    sparsity: dict[str, float]


def train(dataset, config, folder):
    train_dense(dataset, config, folder)
    return Run(config, folder, *train_pruned(dataset, config, folder))


@pytest.fixture(scope="module", params=get_args(Family))
def run(request, dataset, tmp_path_factory):
    config = small_config(model=request.param, pruning={"tolerance": 0.02})
    return train(dataset, config, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def strange(later):
    """Ordinary rows, then rows of values that training never saw, then rows with nothing in them."""
    # Common ids only: FTRL gives a rare one its embedding in the very step that scores it.
    rows = later.filter(pl.col("user_id").str.contains(r"-\d$"), pl.col("ad_id").str.contains(r"-\d$")).head(
        20
    )
    unseen = rows.with_columns(
        pl.col("user_id", "ad_id", "site", "device") + "-new",
        interests=pl.lit(["new", "topic-1"]),
        price=pl.lit(1e30),
        scroll_depth=pl.lit(-5.0),
    )
    return pl.concat([rows, unseen, rows.clear(5)])


def test_it_learns_most_of_what_there_is_to_learn(run, later):
    best = auc(later[LABEL], later[TRUE_PROBABILITY])
    assert auc(later[LABEL], run.model.score(later)) - 0.5 > 0.65 * (best - 0.5)


def test_it_predicts_about_as_many_clicks_as_there_are(run, later):
    # The level comes from the newest 3,000 rows, whose click rate has a standard error of 5%.
    assert run.model.score(later).mean() == pytest.approx(later[TRUE_PROBABILITY].mean(), rel=0.1)


def test_the_same_seed_gives_the_same_bytes(run, dataset, tmp_path):
    again = train(dataset, run.config, tmp_path)
    for file in run.folder.glob("*.safetensors"):
        assert (again.folder / file.name).read_bytes() == file.read_bytes(), file.name


def test_another_seed_gives_another_model(run, dataset, later, tmp_path):
    first, second = (
        train_dense(
            dataset, small_config(model=run.config.model, seed=seed, training={"epochs": 1}), tmp_path
        )
        for seed in (1, 2)
    )
    assert not np.array_equal(first.score(later), second.score(later))


def test_its_file_loads_to_the_same_scores(run, later):
    np.testing.assert_array_equal(load(run.folder / MODEL_FILE).score(later), run.model.score(later))


def test_unseen_and_missing_values_get_a_probability(run, strange):
    scores = run.model.score(strange)
    assert len(scores) == len(strange)
    assert ((scores > 0) & (scores < 1)).all()


def test_it_serves_the_scores_that_it_trained_to(run, dataset, strange, tmp_path):
    if run.config.model == "fm-ftrl":
        settings, passes, _ = choose(dataset, run.config.ftrl, run.config.seed, tmp_path / "trial")
        machine = FactorizationMachine(dataset.schema, settings, run.config.seed)
        for part in ("train", "validation") * passes:
            for frame in dataset.frames(part):
                machine.learn(frame)
            if (part, passes) == ("train", 1):  # with one pass, the model before catching up goes on learning
                freeze(machine, dataset, ["train"], tmp_path / MODEL_FILE)
        shift = freeze(machine, dataset, ["train", "validation"], tmp_path / MODEL_FILE)
        state, trained = {name: value.copy() for name, value in machine.state().items()}, []
        # A new value must not get its embedding in the very step that scores it.
        settings = settings.model_copy(
            update={"embeddings": settings.embeddings.model_copy(update={"min_count": 10**6})}
        )
        for row in strange.with_columns(pl.col(LABEL, WEIGHT).fill_null(1)).iter_slices(1):
            machine = FactorizationMachine(dataset.schema, settings, run.config.seed)
            machine.restore(state)
            trained.extend(
                expit(logit(machine.learn(row)) + shift)
            )  # it scores a row before it learns from it
    else:
        trained = weights.load(run.folder / PRUNED_WEIGHTS_FILE).score(strange)
    np.testing.assert_allclose(run.model.score(strange), trained, atol=1e-5)


def test_every_part_that_it_has_is_pruned_to_its_target(run):
    assert "".join(run.sparsity) == PARTS.get(run.config.model, "")
    for part in run.sparsity:
        for weight in weights.load(run.folder / PRUNED_WEIGHTS_FILE).network.prunable()[part]:
            zeros, wanted = int((weight == 0).sum()), run.config.pruning.targets[part] * weight.numel()
            assert wanted - 1e-6 <= zeros < wanted + 1


def test_it_fits_a_regression_target_in_the_targets_own_units(run, dataset, later, tmp_path):
    def as_seconds(frame):
        return frame.with_columns((100 + 40 * pl.col(TRUE_PROBABILITY)).cast(pl.Float32).alias(LABEL))

    config = small_config(model=run.config.model, task="regression", pruning={"epochs": 2})
    parts = (map(as_seconds, dataset.frames(part)) for part in ("train", "validation"))
    found = train(Dataset.write(tmp_path / "data", config.log_schema, *parts), config, tmp_path)
    target, scores = as_seconds(later)[LABEL], found.model.score(later)
    assert rmse(target, scores) < 0.8 * target.std()
    if config.model != "fm-ftrl":
        np.testing.assert_allclose(
            scores, weights.load(tmp_path / PRUNED_WEIGHTS_FILE).score(later), rtol=1e-5
        )
        assert weights.load(tmp_path / DENSE_WEIGHTS_FILE).schema.task == "regression"
