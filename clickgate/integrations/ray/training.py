"""Training and pruning on Ray Train. If a node is lost, those that are left go on from the checkpoint."""

import json
import math
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.operations import Compute
from clickgate.errors import ClickgateError, pack_error, unpack_error
from clickgate.integrations.ray import relay
from clickgate.integrations.ray.connection import as_raised_here, connect, resources_by_node
from clickgate.integrations.ray.parcels import Parcel
from clickgate.integrations.ray.tasks import threads_for
from clickgate.runtime.importing import large_imports
from clickgate.storage import scratch
from clickgate.storage.files import Files
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, Pruned
from clickgate.storage.stores import Storage
from clickgate.training import checkpoint_copies
from clickgate.training.builders import NetworkBuilder, Watch
from clickgate.training.data.dataset import Dataset

_MOST_CPUS_A_RANK = 8
"""A step is too small for more threads to help."""
_MOST_RESTARTS = 3
_ON_THE_HEAD = {"node:__internal_head__": 0.001}
_RESULT_FILE = "result.json"


@dataclass(frozen=True)
class _Run:
    """One step's files in the store."""

    folder: str
    origin: str | None
    checkpoints: str | None

    @property
    def failure(self) -> str:
        return f"{self.folder}/failure.json"

    @property
    def progress(self) -> str:
        return f"{self.folder}/progress"


class RayBuilder(NetworkBuilder):
    def __init__(self, storage: Storage, compute: Compute) -> None:
        self._storage, self._compute = storage, compute

    def train(
        self,
        dataset: Dataset,
        config: Config,
        out: Path,
        start_from: Path | None,
        checkpoints: Path | None,
        watch: Watch = None,
    ) -> dict[str, float]:
        return dict(self._on_ranks(_fit, dataset, config, out, start_from, checkpoints))

    def prune(
        self, dataset: Dataset, config: Config, dense: Path, out: Path, checkpoints: Path | None
    ) -> Pruned:
        weights = dense / DENSE_WEIGHTS_FILE
        return Pruned.model_validate(self._on_ranks(_prune, dataset, config, out, weights, checkpoints))

    def _on_ranks(
        self,
        step: Callable[..., Any],
        dataset: Dataset,
        config: Config,
        out: Path,
        origin: Path | None,
        checkpoints: Path | None,
    ) -> Any:
        files = self._storage.files
        connect(self._compute)
        with scratch.folder(self._storage) as folder, as_raised_here():
            run = _Run(
                folder,
                f"{folder}/origin/{origin.name}" if origin else None,
                checkpoint_copies.name_of(self._storage, checkpoints) if checkpoints else None,
            )
            scratch.upload(files, dataset.folder, f"{folder}/data")
            if origin and run.origin:
                files.upload(origin, run.origin)
            # Ray Train starts the ranks, so they must not start any of their own.
            alone = override(config, {"training": {"ranks": 1}})
            rank = Parcel.of(partial(_rank, self._storage, run, step, alone))
            control = Parcel.of(partial(_control, files, run, rank, config))
            # Ray Train's controller lives on its caller's node, which must outlast the others.
            task = ray.remote(num_cpus=0, resources=_ON_THE_HEAD)(Parcel.run).remote(control)
            relay.follow(task, files, run.progress)
            if files.exists(run.failure):
                raise unpack_error(files.read(run.failure))
            shutil.copytree(scratch.fetch(files, f"{folder}/out"), out, dirs_exist_ok=True)
            return json.loads(files.read(f"{folder}/{_RESULT_FILE}"))


def ranks_for(config: Config, cpus: list[int], gpus: list[int]) -> tuple[int, int, bool]:
    """The most ranks, the CPUs of each, and whether each has a GPU, given what the running nodes have.

    Ray Train starts with as many as fit, asks an autoscaler for the rest, and takes them in as they come.
    """
    on_gpus = (bool(gpus) or config.compute.rank_gpu) and config.training.device == "auto"
    nodes = max(len(gpus if on_gpus else cpus), 1)
    most = config.training.ranks if config.training.ranks > 1 else max(sum(gpus) if on_gpus else nodes, 1)
    share = min(cpus, default=1) // math.ceil(most / nodes)
    return most, config.compute.rank_cpus or max(min(share, _MOST_CPUS_A_RANK), 1), on_gpus


def _control(files: Files, run: _Run, rank: Parcel, config: Config) -> None:
    """On the head node: have Ray Train start the ranks, and start them again if a node is lost."""
    from pyarrow.fs import FSSpecHandler, PyFileSystem
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.exceptions import TrainingFailedError

    most, each, on_gpus = ranks_for(config, resources_by_node("CPU"), resources_by_node("GPU"))
    system, path = files.location(f"{run.folder}/ray")
    trainer = TorchTrainer(
        lambda: rank.run(),
        scaling_config=ScalingConfig(
            num_workers=(1, most),
            resources_per_worker={"CPU": each},
            use_gpu=on_gpus,
            placement_strategy="SPREAD",
        ),
        run_config=RunConfig(  # type: ignore[arg-type]  # Ray annotates its older class
            name="run",
            storage_filesystem=PyFileSystem(FSSpecHandler(system)),
            storage_path=path,
            failure_config=FailureConfig(max_failures=_MOST_RESTARTS),
            worker_runtime_env=threads_for(each),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise ClickgateError(f"Training on the Ray cluster failed: {cause} Train again to resume.") from None


def _rank(storage: Storage, run: _Run, step: Callable[..., Any], config: Config) -> None:
    """Run one rank. After a failure whose cause is known, and would recur, restarted ranks do nothing."""
    with large_imports():
        from clickgate.training.networks.ranks import Ranks

    files, out, ranks = storage.files, storage.state("out"), Ranks.current()
    if files.exists(run.failure):
        return
    try:
        dataset = Dataset.open(scratch.fetch(files, f"{run.folder}/data"))
        origin = files.local(run.origin) if run.origin else None
        with (
            relay.sending(files, run.progress),
            checkpoint_copies.mirrored(storage, run.checkpoints)
            if run.checkpoints
            else nullcontext() as checkpoints,
        ):
            result = step(dataset, config, out, origin, checkpoints)
    except ClickgateError as error:
        files.write(run.failure, pack_error(error))
        raise
    if ranks.is_first:
        scratch.upload(files, out, f"{run.folder}/out")
        files.write(f"{run.folder}/{_RESULT_FILE}", json.dumps(result).encode())


def _fit(dataset: Dataset, config: Config, out: Path, origin: Path | None, checkpoints: Path | None) -> Any:
    return NetworkBuilder().train(dataset, config, out, origin, checkpoints)


def _prune(dataset: Dataset, config: Config, out: Path, origin: Path, checkpoints: Path | None) -> Any:
    return NetworkBuilder().prune(dataset, config, origin.parent, out, checkpoints).model_dump(mode="json")
