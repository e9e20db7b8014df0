"""How a family's model is trained, pruned and compiled. Each step reads folders and fills one.

The pipeline and every experiment build their models with these, so neither asks which family it has.
"""

import shutil
from pathlib import Path
from typing import Any, Protocol

from clickgate.config import Config
from clickgate.features.dataset import Dataset
from clickgate.registry.manifest import (
    DENSE_WEIGHTS_FILE,
    MODEL_FILE,
    PARENT_FILE,
    PRUNED_WEIGHTS_FILE,
    Pruned,
)
from clickgate.runtime.importing import large_imports


class Builder(Protocol):
    def settings(self, config: Config) -> dict[str, Any]:
        """The family's own settings that shape its model."""

    def train(
        self, dataset: Dataset, config: Config, out: Path, start_from: Path | None, checkpoints: Path | None
    ) -> dict[str, float]:
        """Returns figures about the run. `start_from` is an earlier model's dense weights."""

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned: ...

    def compile(self, dense: Path, pruned: Path | None, out: Path) -> None:
        """Write `out/MODEL_FILE` and the rest that a version keeps. Without `pruned` the model is dense."""


class NetworkBuilder:
    """Every torch family."""

    def settings(self, config: Config) -> dict[str, Any]:
        how_it_runs = {"training": {"checkpoint_every", "device"}}
        own = config.model_dump(mode="json", include={"encoding", "training", "pruning"}, exclude=how_it_runs)
        # Pruning's tolerance follows the gate's margin unless it is set.
        return own | ({"gate": {"margin": config.gate.margin}} if config.pruning.tolerance is None else {})

    def train(
        self, dataset: Dataset, config: Config, out: Path, start_from: Path | None, checkpoints: Path | None
    ) -> dict[str, float]:
        with large_imports():
            from clickgate.training.fit import fit

        return fit(dataset, config, out, start_from=start_from, checkpoints=checkpoints)

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned:
        with large_imports():
            from clickgate.training.pruning.stages import prune

        return prune(dataset, dense, config, out, checkpoints=checkpoints)

    def compile(self, dense: Path, pruned: Path | None, out: Path) -> None:
        with large_imports():
            from clickgate.models.export import compile_model
            from clickgate.models.weights import load

        sources = {PARENT_FILE if pruned else MODEL_FILE: dense / DENSE_WEIGHTS_FILE}
        if pruned:
            sources[MODEL_FILE] = pruned / PRUNED_WEIGHTS_FILE
        for name, weights in sources.items():
            compile_model(load(weights), out / name)
            shutil.copyfile(weights, out / weights.name)


class FtrlBuilder:
    """The factorization machine. Its L1 penalty prunes it as it learns, and it is written compiled."""

    def settings(self, config: Config) -> dict[str, Any]:
        return config.model_dump(mode="json", include={"ftrl"}, exclude={"ftrl": {"threads"}})

    def train(
        self, dataset: Dataset, config: Config, out: Path, start_from: Path | None, checkpoints: Path | None
    ) -> dict[str, float]:
        from clickgate.online.fit import fit

        out.mkdir(parents=True, exist_ok=True)
        return fit(dataset, config, out)

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned:
        return Pruned()

    def compile(self, dense: Path, pruned: Path | None, out: Path) -> None:
        shutil.copyfile(dense / MODEL_FILE, out / MODEL_FILE)


def builder_for(config: Config) -> Builder:
    return FtrlBuilder() if config.serves_online_family else NetworkBuilder()
