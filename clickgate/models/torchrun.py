"""Runs `fit` or `prune` as several ranks under torchrun. Each rank runs this module."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import torch
import torch.distributed as dist

from clickgate.children import child
from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.features.dataset import Dataset

Step = Literal["fit", "prune"]


class _Order(Frozen):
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
    """Returns the step's result, as JSON has it."""
    ranks = config.training.ranks
    if _on_gpus(config) and torch.cuda.device_count() < ranks:
        raise InputError(f"training.ranks is {ranks}, but there are only {torch.cuda.device_count()} GPUs.")
    order = _Order(
        step=step, data=dataset.folder, config=config, out=out, origin=origin, checkpoints=checkpoints
    )
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        folder = Path(scratch).resolve()
        (folder / "order.json").write_text(order.model_dump_json(exclude_unset=True), encoding="utf-8")
        # The ranks meet through files and talk over loopback, so nothing listens on the network.
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += [
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint={folder / 'agent'}",
            "--rdzv-conf=store_type=file",
        ]
        command += ["--local-addr=127.0.0.1", f"--log-dir={folder}", "-m", __name__, str(folder)]
        environment = {
            "OMP_NUM_THREADS": str(max(torch.get_num_threads() // ranks, 1)),
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }
        with child(command, environment=environment, stdout=2) as launcher:
            status = launcher.wait()
        if status:
            causes = sorted({path.read_text(encoding="utf-8") for path in folder.glob("cause-*")})
            raise ClickgateError(" ".join(causes) or f"torchrun ended with status {status}. Rerun to resume.")
        return json.loads((folder / "result.json").read_bytes())


def _on_gpus(config: Config) -> bool:
    return config.training.device == "auto" and torch.cuda.is_available()


def _work(folder: Path) -> None:
    from clickgate.models.fit import fit
    from clickgate.pruning.stages import prune

    order, rank = _Order.model_validate_json((folder / "order.json").read_bytes()), int(os.environ["RANK"])
    dataset, config = Dataset.open(order.data), order.config
    if _on_gpus(config):
        torch.cuda.set_device(rank)
    store = dist.FileStore(str(folder / "ranks"), config.training.ranks)
    backend = "nccl" if _on_gpus(config) else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=config.training.ranks)
    try:
        if order.step == "prune" and order.origin:
            result = prune(
                dataset, order.origin, config, order.out, checkpoints=order.checkpoints
            ).model_dump_json()
        else:
            result = json.dumps(
                fit(dataset, config, order.out, start_from=order.origin, checkpoints=order.checkpoints)
            )
    except ClickgateError as error:
        (folder / f"cause-{rank}").write_text(str(error), encoding="utf-8")
        raise
    if rank == 0:
        (folder / "result.json").write_text(result, encoding="utf-8")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
