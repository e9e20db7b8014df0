"""A run that is killed and started again ends in the bytes of one that never was."""

import itertools

import pytest

from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE
from clickgate.training.networks.fit import fit
from clickgate.training.networks.pruning.stages import prune
from clickgate.training.networks.trainer import Trainer
from tests.models.small import small_config


class KilledError(Exception):
    pass


def resumable(**training):
    """Labels, dropout and int8 all take part in pruning here, so that all their state has to survive."""
    training |= {"checkpoint_every": "0s", "dropout": 0.2, "batch_size": 1_024}
    return small_config(
        training=training, pruning={"profile": "memory", "distillation": 0.5, "tolerance": 0.05}
    )


def both_steps(dataset, config, folder, checkpoints=None):
    facts = fit(dataset, config, folder, checkpoints=checkpoints)
    pruned = prune(dataset, folder, config, folder, checkpoints=checkpoints)
    files = [(folder / name).read_bytes() for name in (DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE)]
    return facts, [(stage.name, stage.measure, stage.held) for stage in pruned.stages], files


@pytest.mark.integration
@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_a_run_killed_every_few_steps_ends_in_the_same_bytes(dataset, tmp_path, monkeypatch, method):
    config = resumable(method=method)
    expected = both_steps(dataset, config, tmp_path / "whole")
    step, calls = Trainer.step, itertools.count(1)

    def mortal_step(*arguments):
        step(*arguments)
        if next(calls) % 10 == 0:
            raise KilledError

    monkeypatch.setattr(Trainer, "step", mortal_step)
    found, kills = None, 0
    while found is None and kills < 20:
        try:
            found = both_steps(dataset, config, tmp_path / "killed", tmp_path / "checkpoints")
        except KilledError:
            kills += 1
    assert kills >= 8
    assert found == expected


@pytest.mark.parametrize("fault", ["another seed", "damaged"])
def test_a_checkpoint_that_does_not_fit_is_not_used(dataset, tmp_path, capsys, fault):
    config, checkpoints = small_config(model="lr"), tmp_path / "checkpoints"
    fit(
        dataset,
        small_config(model="lr", seed=int(fault == "another seed")),
        tmp_path,
        checkpoints=checkpoints,
    )
    if fault == "damaged":
        (file,) = checkpoints.iterdir()
        file.write_bytes(file.read_bytes()[:-10])

    assert fit(dataset, config, tmp_path, checkpoints=checkpoints) == fit(dataset, config, tmp_path)
    assert "Resuming" not in capsys.readouterr().err
