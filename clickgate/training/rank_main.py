"""What each process under torchrun does: join the others, and run the step that was ordered."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from clickgate.errors import ClickgateError
from clickgate.features.dataset import Dataset
from clickgate.training.fit import fit
from clickgate.training.pruning.stages import prune
from clickgate.training.torchrun import Order, on_gpus


def _work(folder: Path) -> None:
    order, rank = Order.model_validate_json((folder / "order.json").read_bytes()), int(os.environ["RANK"])
    dataset, config = Dataset.open(order.data), order.config
    if on_gpus(config):
        torch.cuda.set_device(rank)
    store = dist.FileStore(str(folder / "ranks"), config.training.ranks)
    backend = "nccl" if on_gpus(config) else "gloo"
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
