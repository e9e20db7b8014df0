import numpy as np
import polars as pl
import pytest

from benchmarks.inputs.samples import sample
from benchmarks.peers.quality import PEERS, Splits
from clickgate.config.ftrl import Ftrl
from clickgate.config.schema import LABEL, WEIGHT, Columns, Schema
from clickgate.ingestion.values.cells import TYPES
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.objectives.metrics import auc, rmse
from clickgate.scoring.model import load
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.ftrl.fit import fit
from tests.simulated import dataset, plain_config, stored_rows

pytestmark = pytest.mark.integration

PAIRS = Schema(columns=Columns(label="y", categorical=("a", "b", "c", "d")))
DEMO = plain_config().log_schema


def pure_interactions(rows=100_000):
    """Each value's taste has an opposite among the field's others, so no value says anything alone."""
    random = np.random.default_rng(0)
    values, tastes = random.integers(20, size=(4, rows)), random.choice([-1, 1], size=(4, 10, 2))
    a, b, c, d = (np.concatenate([taste, -taste])[value] for taste, value in zip(tastes, values, strict=True))
    clicked = random.random(rows) < 1 / (1 + np.exp(-0.7 * (a * b + c * d).sum(axis=1)))
    frame = pl.DataFrame(values.T, schema=list("abcd")).cast(pl.String)
    return frame.with_columns(pl.Series(LABEL, clicked, pl.Float32), pl.lit(1, pl.Float32).alias(WEIGHT))


def late_auc(schema, frame, **settings):
    scores = FactorizationMachine(schema, Ftrl(**settings)).learn(frame)
    return auc(frame[LABEL][-10_000:], scores[-10_000:])


@pytest.mark.parametrize("mode", [{}, {"batch_rows": 64}, {"threads": 2}], ids=str)
def test_embeddings_under_l1_learn_interactions_that_logistic_regression_cannot(mode):
    frame = pure_interactions()
    assert late_auc(PAIRS, frame, embedding_size=0, **mode) < 0.52
    assert late_auc(PAIRS, frame, embeddings={"l1": 0.1}, **mode) > 0.75


def test_crosses_let_logistic_regression_learn_them():
    assert (
        late_auc(PAIRS, pure_interactions(), embedding_size=0, hashing={"crosses": [["a", "b"], ["c", "d"]]})
        > 0.75
    )


def test_forgetting_follows_a_change_sooner_and_drops_ids_that_have_gone():
    before = stored_rows(DEMO, 150_000).with_columns(user_id="old " + pl.col("user_id"))
    frame = pl.concat([before, stored_rows(DEMO, 15_000, day=2, drift=True)])
    machines = [FactorizationMachine(DEMO, Ftrl(half_life=rows)) for rows in (None, 5_000)]
    stiff, supple = (auc(frame[LABEL][-10_000:], machine.learn(frame)[-10_000:]) for machine in machines)
    assert supple > stiff + 0.02
    kept, thinned = (np.count_nonzero(machine.weights().rows) for machine in machines)
    assert thinned < kept / 2


def test_raising_l1_shrinks_the_export(tmp_path):
    frame, sizes = stored_rows(DEMO, 20_000), []
    for l1 in (0.0, 0.5, 5.0):
        machine = FactorizationMachine(DEMO, Ftrl(linear={"l1": l1}, embeddings={"l1": l1}))
        machine.learn(frame)
        machine.export(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[0] > 1.5 * sizes[1] > 1.5**2 * sizes[2]


def test_regression_learns_alike_in_any_unit():
    frame, errors = stored_rows(DEMO, 20_000), []
    for offset, unit in ((0, 1), (1e6, 1e5)):
        labels = (offset + unit * frame["true_probability"]).cast(pl.Float32).alias(LABEL)
        machine = FactorizationMachine(plain_config(task="regression").log_schema, Ftrl())
        scores = machine.learn(frame.with_columns(labels))
        errors.append(rmse(labels[-5_000:], scores[-5_000:]) / labels.std())
    assert errors[1] == pytest.approx(errors[0], rel=1e-3) and errors[0] < 0.7


@pytest.mark.parametrize(("low", "high"), [(1950, 2020), (48.1, 48.3), (-122.5, -122.3)])
def test_a_number_that_varies_little_for_its_size_is_learned_and_stays_so_after_a_restart(
    tmp_path, low, high
):
    random, schema = np.random.default_rng(0), Schema(columns=Columns(label="y", numeric=("x",)))
    places = random.random(6_000)
    rates = np.where(abs(places - 0.5) < 0.2, 0.6, 0.1)
    rows = pl.DataFrame(
        {"x": low + (high - low) * places, LABEL: 1.0 * (random.random(6_000) < rates), WEIGHT: 1}
    )
    first, second = (FactorizationMachine(schema, Ftrl()) for _ in range(2))
    first.learn(rows[:4_000])
    second.restore(first.state())
    second.learn(rows[4_000:4_010])
    second.export(tmp_path / "model")
    assert auc(rows[4_010:][LABEL], load(tmp_path / "model").score(rows[4_010:])) > 0.72


def test_huge_sparse_values_and_weights_leave_the_model_finite(tmp_path):
    schema = Schema(columns=Columns(label="y", sparse=("s",)))
    values = [3e38, -3e38, float("nan"), None, 1.0]
    cells = [[{"name": str(j), "value": values[(i + j) % 5]} for j in range(i % 40)] for i in range(500)]
    frame = pl.DataFrame(
        {"s": pl.Series(cells, dtype=TYPES["sparse"]), LABEL: np.arange(500) % 2, WEIGHT: 1e30}
    )
    machine = FactorizationMachine(schema, Ftrl())
    machine.learn(frame)
    machine.export(tmp_path / "model")
    assert np.isfinite(load(tmp_path / "model").score(frame)).all()


def test_fit_gives_the_same_bytes_for_the_same_seed_and_others_for_another(tmp_path):
    data, files = dataset(tmp_path / "data", DEMO), []
    for seed in (1, 1, 2):
        assert fit(data, plain_config(seed=seed), tmp_path)["progressive_auc"] > 0.65
        files.append((tmp_path / MODEL_FILE).read_bytes())
    assert files[0] == files[1] != files[2]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["criteo", "kuairand"])
def test_on_real_logs_it_keeps_up_with_tuned_logistic_regression_and_l1_shrinks_it(
    shared_data, tmp_path, name
):
    data = sample(name, tmp_path)
    frames = data.dataset.scan("train").collect(), data.dataset.scan("validation").collect(), data.test
    _, (_, scores) = PEERS["logistic regression"].tune(Splits(data.dataset.schema, frames))
    found = []
    for settings in (Ftrl(), Ftrl(linear={"l1": 2}, embeddings={"l1": 2})):
        machine = FactorizationMachine(data.dataset.schema, settings)
        machine.learn(frames[0])
        machine.export(tmp_path / "model")
        own = auc(data.test[LABEL], load(tmp_path / "model").score(data.test))
        found.append((own, (tmp_path / "model").stat().st_size))
    peer = auc(data.test[LABEL], scores)
    print(f"{name}: logistic regression {peer:.4f}; FTRL and FTRL at L1 = 2, (AUC, bytes): {found}")
    assert found[0][0] > peer - 0.003
    assert found[1][1] < found[0][1] / 2
