"""Models that go on learning from a version's weights, a few rows at a time."""

import tempfile
from pathlib import Path
from typing import Protocol

import polars as pl

from clickgate.config import Config
from clickgate.config.families import ONLINE_FAMILY
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.runtime.importing import large_imports
from clickgate.storage.manifest import LEARNER_FILE, PRUNED_WEIGHTS_FILE, Manifest
from clickgate.training.data.dataset import Dataset

_ROWS_BESIDE = 5_000


class Learner(Protocol):
    def learn(self, rows: pl.DataFrame) -> bytes:
        """Learn joined rows, and return the compiled model."""

    def state(self) -> bytes:
        """What `restored` needs to go on from here."""


def state_file(manifest: Manifest) -> str:
    """The file of a version that holds the state of its learner."""
    return LEARNER_FILE if manifest.family == ONLINE_FAMILY else PRUNED_WEIGHTS_FILE


def restored(manifest: Manifest, state: bytes, config: Config) -> Learner:
    if manifest.family == ONLINE_FAMILY:
        return FtrlLearner(FactorizationMachine.from_file(state, config.ftrl.threads, config.seed))
    return NetworkLearner(state, manifest.sparsity, config)


class FtrlLearner:
    def __init__(self, machine: FactorizationMachine) -> None:
        self._machine = machine

    def learn(self, rows: pl.DataFrame) -> bytes:
        self._machine.learn(rows)
        with tempfile.TemporaryDirectory(prefix="clickgate-update-") as folder:
            self._machine.export(path := Path(folder, "model"), rows)
            return path.read_bytes()

    def state(self) -> bytes:
        return self._machine.as_file()


class NetworkLearner:
    """It catches up as in a routine retrain, so what was pruned stays pruned."""

    def __init__(self, state: bytes, sparsity: dict[str, float], config: Config) -> None:
        with large_imports():
            from clickgate.models.weights import load

        with tempfile.TemporaryDirectory(prefix="clickgate-update-") as folder:
            Path(folder, "weights").write_bytes(state)
            self._model = load(Path(folder, "weights"))
        self._sparsity, self._config = sparsity, config
        self._earlier_rows: pl.DataFrame | None = None

    def learn(self, rows: pl.DataFrame) -> bytes:
        from clickgate.models.export import compile_model
        from clickgate.training.networks.catch_up import catch_up, levelled_on

        beside, self._earlier_rows = self._earlier_rows, rows.tail(_ROWS_BESIDE).rechunk()
        with tempfile.TemporaryDirectory(prefix="clickgate-update-") as name:
            folder, model = Path(name), levelled_on(self._model, rows)
            dataset = Dataset.write(folder, model.schema, [rows], [rows if beside is None else beside])
            self._model = catch_up(model, self._sparsity, dataset, "train", self._config, folder)
            compile_model(self._model, folder / "model")
            return (folder / "model").read_bytes()

    def state(self) -> bytes:
        with tempfile.TemporaryDirectory(prefix="clickgate-update-") as folder:
            self._model.save(path := Path(folder, "weights"))
            return path.read_bytes()
