"""How a family's model is trained, pruned and compiled. Each step reads folders and fills one.

The pipeline and every experiment build their models with these, so neither asks which family it has.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from clickgate.config import Config
from clickgate.objectives.metrics import Floats
from clickgate.runtime.importing import large_imports
from clickgate.storage.manifest import (
    CURVE_FILE,
    DENSE_WEIGHTS_FILE,
    EARLIER_FILE,
    LEARNER_FILE,
    MODEL_FILE,
    PARENT_FILE,
    PRUNED_WEIGHTS_FILE,
    Pruned,
)
from clickgate.training.data.dataset import Dataset
from clickgate.training.validation import score_validation

Sparsity = dict[str, float]
Watch = Callable[[float], None] | None
"""A function that gets each point of a training's curve, and may end the training by raising."""


class Builder(Protocol):
    can_continue: bool
    """Whether a routine retrain may go on from the champion's weights."""

    def settings(self, config: Config) -> dict[str, Any]:
        """The family's own settings that shape its model."""

    def train(
        self,
        dataset: Dataset,
        config: Config,
        out: Path,
        start_from: Path | None,
        checkpoints: Path | None,
        watch: Watch = None,
    ) -> dict[str, float]:
        """Train into `out`, and return figures about the run. `start_from` is an earlier model's weights."""

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned: ...

    def compile(self, dense: Path, pruned: Path | None, out: Path) -> None:
        """Write `out/MODEL_FILE` and the rest that a version keeps. Without `pruned` the model is dense."""

    def finish(
        self, dataset: Dataset, config: Config, dense: Path, pruned: Path, sparsity: Sparsity, out: Path
    ) -> None:
        """As `compile`, after learning the validation rows. The model before that is `out/EARLIER_FILE`."""

    def validation_scores(self, dataset: Dataset, dense: Path) -> Floats:
        """The validation rows' scores from the model that `train` wrote, before it learned them."""


class NetworkBuilder:
    """Builds every torch family."""

    can_continue = True

    def settings(self, config: Config) -> dict[str, Any]:
        how_it_runs = {"training": {"checkpoint_every", "device", "full_every"}}
        own = config.model_dump(mode="json", include={"encoding", "training", "pruning"}, exclude=how_it_runs)
        # Pruning's tolerance follows the gate's margin unless it is set, and its measure may add a loss.
        gate: dict[str, Any] = {"margin": config.gate.margin} if config.pruning.tolerance is None else {}
        gate |= {"measure": config.gate.measure} if config.gate.measure == "grouped_auc" else {}
        return own | ({"gate": gate} if gate else {})

    def train(
        self,
        dataset: Dataset,
        config: Config,
        out: Path,
        start_from: Path | None,
        checkpoints: Path | None,
        watch: Watch = None,
    ) -> dict[str, float]:
        with large_imports():
            from clickgate.training.networks.fit import fit

        return fit(dataset, config, out, start_from=start_from, checkpoints=checkpoints, watch=watch)

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned:
        with large_imports():
            from clickgate.training.networks.pruning.stages import prune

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

    def finish(
        self, dataset: Dataset, config: Config, dense: Path, pruned: Path, sparsity: Sparsity, out: Path
    ) -> None:
        if not config.training.catch_up:
            self.compile(dense, pruned, out)
            return
        with large_imports():
            from clickgate.models.export import compile_model
            from clickgate.models.weights import load
            from clickgate.training.networks.catch_up import catch_up, levelled

        earlier = load(pruned / PRUNED_WEIGHTS_FILE)
        if not earlier.levels:  # a continued champion's level follows these rows already
            earlier = levelled(earlier, dataset)
        compile_model(earlier, out / EARLIER_FILE)
        model = catch_up(earlier, sparsity, dataset, "validation", config, out)
        model.save(out / PRUNED_WEIGHTS_FILE)
        compile_model(model, out / MODEL_FILE)
        # The parent catches up too, so that the gate sees what pruning cost. A continued model has none.
        if (dense / DENSE_WEIGHTS_FILE).exists():
            if sparsity:
                parent = levelled(load(dense / DENSE_WEIGHTS_FILE), dataset)
                model = catch_up(parent, {}, dataset, "validation", config, out)
            model.save(out / DENSE_WEIGHTS_FILE)
            compile_model(model, out / PARENT_FILE)

    def validation_scores(self, dataset: Dataset, dense: Path) -> Floats:
        from clickgate.models.weights import load

        return score_validation(dataset, load(dense / DENSE_WEIGHTS_FILE).score)


class FtrlBuilder:
    """The factorization machine. Its L1 penalty prunes it as it learns, and it is written compiled."""

    can_continue = False
    """FTRL goes on from its own weights in the online learner, not in a routine retrain."""

    def settings(self, config: Config) -> dict[str, Any]:
        own = config.model_dump(mode="json", include={"ftrl"}, exclude={"ftrl": {"threads"}})
        return own | ({"training": {"where": config.training.where}} if config.training.where else {})

    def train(
        self,
        dataset: Dataset,
        config: Config,
        out: Path,
        start_from: Path | None,
        checkpoints: Path | None,
        watch: Watch = None,
    ) -> dict[str, float]:
        from clickgate.training.ftrl.fit import fit

        out.mkdir(parents=True, exist_ok=True)
        return fit(dataset, config, out, watch)

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned:
        return Pruned()

    def compile(self, dense: Path, pruned: Path | None, out: Path) -> None:
        shutil.copyfile(dense / MODEL_FILE, out / MODEL_FILE)

    def finish(
        self, dataset: Dataset, config: Config, dense: Path, pruned: Path, sparsity: Sparsity, out: Path
    ) -> None:
        """Only copies the files, since `train` has learned the validation rows already."""
        for name in (MODEL_FILE, EARLIER_FILE, LEARNER_FILE):
            shutil.copyfile(dense / name, out / name)

    def validation_scores(self, dataset: Dataset, dense: Path) -> Floats:
        from clickgate.scoring.model import load

        return score_validation(dataset, load(dense / EARLIER_FILE).score)


def builder_for(config: Config) -> Builder:
    return FtrlBuilder() if config.serves_online_family else NetworkBuilder()


def curve_in(dense: Path) -> tuple[float, ...]:
    """The learning curve of the training that filled this folder. A continued champion has none."""
    return tuple(json.loads((dense / CURVE_FILE).read_bytes())) if (dense / CURVE_FILE).exists() else ()
