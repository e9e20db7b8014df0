"""Saves a run now and then, so that a killed one goes on from there and ends in the same bytes."""

import hashlib
import logging
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.runtime.release import VERSION
from clickgate.storage.files import whole_file
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.ranks import Ranks

logger = logging.getLogger(__name__)

Progress = TypeVar("Progress", bound=Frozen)
Tensors = dict[str, Tensor]

_FORMAT = 2


class Checkpoint:
    """One run's checkpoint, or none without a `path`. A file with another `key` is ignored and replaced."""

    def __init__(self, path: Path | None, key: str, every: timedelta) -> None:
        self._path, self._key, self._every = path, key, every.total_seconds()
        self._saved_at = time.monotonic()

    def load(self, kind: type[Progress]) -> tuple[Progress, Tensors] | None:
        if self._path is None or not self._path.exists():
            return None
        try:
            with safe_open(self._path, "pt") as file:
                header = file.metadata() or {}
                if header.get("key") != self._key:
                    return None
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except SafetensorError:
            logger.info(f"The checkpoint {self._path} is damaged; starting from the beginning.")
            return None
        return kind.model_validate_json(header["progress"]), tensors

    def save(self, progress: Frozen, tensors: Callable[[], Tensors], *, force: bool = False) -> None:
        """Saves only if the interval has passed, or with `force`."""
        due = force or time.monotonic() - self._saved_at >= self._every
        if self._path is None or not due or not Ranks.current().is_first:
            return
        with whole_file(self._path) as scratch:
            save_file(tensors(), scratch, {"key": self._key, "progress": progress.model_dump_json()})
        self._saved_at = time.monotonic()


NO_CHECKPOINT = Checkpoint(None, "", timedelta.max)


def checkpoint_for(
    folder: Path | None, name: str, dataset: Dataset, config: Config, origin: Path | None
) -> Checkpoint:
    """A checkpoint whose key covers the settings, the rows and `origin`, the weights that it starts from."""
    if folder is None:
        return NO_CHECKPOINT
    settings = config.model_dump_json(
        include={"model", "seed", "encoding", "training", "pruning", "gate"},
        exclude={"training": {"checkpoint_every"}},
    )
    key = hashlib.sha256(f"{_FORMAT} {VERSION} {settings} {dataset.summary.model_dump_json()}".encode())
    for path in (*dataset.shards("train"), *dataset.shards("validation"), *filter(None, [origin])):
        with path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    return Checkpoint(folder / f"{name}.safetensors", key.hexdigest(), config.training.checkpoint_every)


def restore(live: Tensors, saved: Tensors) -> None:
    for name, tensor in live.items():
        tensor.copy_(saved[name])
