"""Two real ranks under torchrun. Every such run ends by checking that their weights are identical."""

import itertools
import multiprocessing
import time

import numpy as np
import polars as pl
import psutil
import pytest

from clickgate.config.schema import ID, LABEL
from clickgate.errors import ClickgateError
from clickgate.models import weights
from clickgate.objectives.metrics import auc
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE
from clickgate.training.networks.fit import fit
from clickgate.training.networks.pruning.stages import prune
from clickgate.training.networks.ranks import Ranks
from clickgate.training.networks.rows import Batch, EncodedRows
from tests.models.small import small_config

pytestmark = pytest.mark.integration


def test_ranks_get_equal_shares_that_do_not_overlap(later):
    frames = [later[:101], later[101:300]]
    first, second = (pl.concat(Ranks(rank, 2).share(frames))[ID] for rank in range(2))
    assert len(first) == len(second) == 149
    assert pl.concat([first, second]).is_unique().all()


def batches_of_two_ranks(rows, batch_size, seed, first_step=0):
    """What two ranks learn from together, since another order of rows alone moves the AUC by 0.002."""
    whole = next(rows.in_order(len(rows)))
    steps = rows.steps_per_epoch(batch_size)
    for step in itertools.count(first_step):
        order = np.random.default_rng([seed, step // steps]).permutation(len(rows) // 2)
        picked = 2 * np.array_split(order, steps)[step % steps]
        yield Batch(
            *(tensor[np.r_[picked, picked + 1]] for tensor in vars(whole).values() if tensor is not None)
        )


def test_two_ranks_reach_the_auc_of_one(dataset, later, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(EncodedRows, "shuffled", batches_of_two_ranks)  # in this process, not in the ranks

    def auc_of(file):
        return auc(later[LABEL], weights.load(tmp_path / file).score(later))

    found = {1: [], 2: []}
    for ranks, seed in itertools.product(found, range(3)):
        config = small_config(seed=seed, training={"ranks": ranks})
        fit(dataset, config, tmp_path)
        found[ranks].append(auc_of(DENSE_WEIGHTS_FILE))

    assert np.mean(found[2]) == pytest.approx(np.mean(found[1]), abs=0.002)
    assert found[2] != found[1]
    assert list(prune(dataset, tmp_path, config, tmp_path).sparsity) == ["D", "R", "F"]
    assert "holds: validation AUC" in capsys.readouterr().err  # logged here, and not printed by the rank
    assert auc_of(PRUNED_WEIGHTS_FILE) == pytest.approx(found[2][-1], abs=0.002)


@pytest.mark.slow
def test_a_ranks_failure_reaches_the_caller_with_its_cause(dataset, tmp_path):
    with pytest.raises(ClickgateError, match="NaN"):
        fit(dataset, small_config(training={"ranks": 2, "learning_rate": 1e30}), tmp_path)


@pytest.mark.slow
def test_a_killed_run_leaves_no_rank_behind_and_resumes_to_the_same_bytes(dataset, tmp_path, capfd):
    training = {"ranks": 2, "checkpoint_every": "0s", "epochs": 8, "patience": 8}
    config, checkpoints = small_config(training=training), tmp_path / "checkpoints"
    run = multiprocessing.get_context("spawn").Process(
        target=fit, args=(dataset, config, tmp_path / "killed"), kwargs={"checkpoints": checkpoints}
    )
    run.start()
    while run.is_alive() and not (checkpoints / "fit.safetensors").exists():
        time.sleep(0.05)
    children = psutil.Process(run.pid).children(recursive=True)
    listening = {c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"}
    run.kill()
    run.join()
    _, alive = psutil.wait_procs(children, timeout=60)

    assert len(children) == 4  # the keeper, torchrun and two ranks
    assert listening <= {"127.0.0.1", "::1"}
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert not (tmp_path / "killed" / DENSE_WEIGHTS_FILE).exists()
    fit(dataset, config, tmp_path / "killed", checkpoints=checkpoints)
    assert "Resuming training" in capfd.readouterr().err
    fit(dataset, config, tmp_path / "whole")
    assert len({(tmp_path / name / DENSE_WEIGHTS_FILE).read_bytes() for name in ("killed", "whole")}) == 1
