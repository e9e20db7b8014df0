"""`train` chooses FTRL's rates and passes to suit the rows."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

import clickgate
from clickgate.config import Config
from clickgate.config.schema import LABEL, TIME, WEIGHT, Columns
from clickgate.ingestion.sources.simulator import START
from clickgate.objectives.metrics import auc, rmse
from clickgate.scoring.model import load
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.ftrl.fit import fit
from tests.training.ftrl import test_unseen

pytestmark = pytest.mark.integration

RATINGS = Columns(label="rating", categorical=("user", "film"))


def fitted(folder, rows, columns, **settings):
    config, cut = Config(columns=columns, model="fm-ftrl", **settings), rows.height * 9 // 10
    rows = rows.with_columns(pl.lit(START).alias(TIME), pl.lit(1.0).alias(WEIGHT))
    facts = fit(Dataset.write(folder / "data", config.log_schema, [rows[:cut]], [rows[cut:]]), config, folder)
    return load(folder / MODEL_FILE), facts


def one_hot(rows, names):
    codes = [rows[name].rank("dense").to_numpy().astype(int) for name in names]
    return sparse.hstack([sparse.eye(code.max() + 1, format="csr")[code] for code in codes], "csr")


def ratings(rows=60_000):
    """Stars from each user's and film's own level, from how their tastes meet, and from chance."""
    random = np.random.default_rng(0)
    users, films = random.integers(400, size=rows), random.zipf(1.2, rows) % 700
    tastes = (random.normal(0, 0.45, (400, 5))[users] * random.normal(0, 0.45, (700, 5))[films]).sum(1)
    stars = 3.5 + random.normal(0, 0.4, 400)[users] + random.normal(0, 0.5, 700)[films] + tastes
    stars = np.clip(np.round(stars + random.normal(0, 0.8, rows)), 1, 5)
    return pl.DataFrame({"user": users.astype(str), "film": films.astype(str), LABEL: stars.astype("f4")})


def test_it_beats_the_best_biases_alone_on_ratings(tmp_path):
    rows, cut = ratings(), 50_000
    model, facts = fitted(tmp_path, rows[:cut], RATINGS, task="regression")
    inputs, stars = one_hot(rows, ["user", "film"]), rows[LABEL].to_numpy()
    biases = (Ridge(penalty).fit(inputs[:cut], stars[:cut]).predict(inputs[cut:]) for penalty in (1, 3, 10))
    assert rmse(stars[cut:], model.score(rows[cut:])) < min(rmse(stars[cut:], one) for one in biases) - 0.02
    assert facts["passes"] > 1


@pytest.mark.parametrize("ftrl", [{"choose": False}, {"linear": {"l1": 0.2}}], ids=str)
def test_settings_that_were_given_stay(tmp_path, ftrl):
    _, facts = fitted(tmp_path, ratings(10_000), RATINGS, task="regression", ftrl=ftrl)
    assert (facts["passes"], facts["embedding_size"], facts["embedding_rate"]) == (1, 8, 0.03)


@pytest.mark.parametrize("new_rate", [0.012, 0.08])
def test_unseen_ids_still_score_the_rate_of_earlier_new_ids(tmp_path, new_rate):
    model, _ = fitted(tmp_path, test_unseen.log(0, 100_000, 0.25, new_rate), test_unseen.SCHEMA.columns)
    assert model.score(test_unseen.log(1, 1_000, new_share=1)).mean() == pytest.approx(new_rate, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "least"), [(None, 0.96), (58_000, 0.9)])
def test_on_frappe_as_libsvm_text_it_beats_tuned_logistic_regression(shared_data, tmp_path, rows, least):
    train, test = (pl.read_csv(shared_data / f"frappe/{name}.csv.gz") for name in ("train", "valid"))
    train, names = train[:rows], train.columns[1:]
    line = pl.concat_str("label", *(pl.format("{}:1", name) for name in names), separator=" ")
    for name, frame in (("train", train), ("test", test)):
        frame.select(line).write_csv(tmp_path / f"{name}.libfm", include_header=False)
    root = clickgate.init(tmp_path / "frappe", source=tmp_path / "train.libfm").workspace
    assert clickgate.run(root, tmp_path / "train.libfm", model="fm-ftrl").champion == "v1"
    own = clickgate.evaluate(root, tmp_path / "test.libfm").auc

    inputs, cut = one_hot(pl.concat([train, test]), names), train.height
    peers = (LogisticRegression(C=c, max_iter=500).fit(inputs[:cut], train["label"]) for c in (0.3, 1, 3, 10))
    peer = max(auc(test["label"], model.decision_function(inputs[cut:])) for model in peers)
    print(f"{cut:,} rows: fm-ftrl {own:.4f}, logistic regression {peer:.4f}")
    assert own > max(peer, least)
