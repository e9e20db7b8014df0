"""Runs `fit` or `prune` as several ranks under torchrun. Each rank runs `rank_main`."""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import torch

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.runtime.children import child
from clickgate.runtime.progress import receiving
from clickgate.training.data.dataset import Dataset

logger = logging.getLogger(__name__)

Step = Literal["fit", "prune"]


class RankJob(Frozen):
    step: Step
    data: Path
    config: Config
    out: Path
    origin: Path | None
    """`fit`'s `start_from`, or `prune`'s `dense`."""
    checkpoints: Path | None


def launch(
    step: Step, dataset: Dataset, config: Config, out: Path, origin: Path | None, checkpoints: Path | None
) -> Any:
    """Run `step` on `training.ranks` processes, and return its result as parsed JSON."""
    ranks = config.training.ranks
    if on_gpus(config) and torch.cuda.device_count() < ranks:
        raise InputError(f"training.ranks is {ranks}, but there are only {torch.cuda.device_count()} GPUs.")
    job = RankJob(
        step=step, data=dataset.folder, config=config, out=out, origin=origin, checkpoints=checkpoints
    )
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        folder = Path(scratch).resolve()
        (folder / "job.json").write_text(job.model_dump_json(exclude_unset=True), encoding="utf-8")
        # The ranks meet through files and talk over loopback, so nothing listens on the network.
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += [
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint={folder / 'agent'}",
            "--rdzv-conf=store_type=file",
        ]
        command += [
            "--local-addr=127.0.0.1",
            f"--log-dir={folder}",
            "-m",
            "clickgate.training.networks.rank_main",
            str(folder),
        ]
        environment = {
            "OMP_NUM_THREADS": str(max(torch.get_num_threads() // ranks, 1)),
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }
        with (
            child(
                command, environment=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as launcher,
            receiving() as receive,
        ):
            for line in launcher.stdout or ():
                if receive(line) is None:  # torch printed it
                    logger.info(line.rstrip())
            status = launcher.wait()
        if status:
            causes = sorted({path.read_text(encoding="utf-8") for path in folder.glob("cause-*")})
            raise ClickgateError(" ".join(causes) or f"torchrun ended with status {status}. Rerun to resume.")
        return json.loads((folder / "result.json").read_bytes())


def on_gpus(config: Config) -> bool:
    return config.training.device == "auto" and torch.cuda.is_available()
