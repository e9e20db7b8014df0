"""What each process under torchrun does: join the others, and run the step that `job.json` names."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from clickgate.errors import ClickgateError
from clickgate.runtime.progress import forwarding
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.fit import fit
from clickgate.training.networks.pruning.stages import prune
from clickgate.training.networks.torchrun import RankJob, on_gpus


def _work(folder: Path) -> None:
    job, rank = RankJob.model_validate_json((folder / "job.json").read_bytes()), int(os.environ["RANK"])
    dataset, config = Dataset.open(job.data), job.config
    if on_gpus(config):
        torch.cuda.set_device(rank)
    store = dist.FileStore(str(folder / "ranks"), config.training.ranks)
    backend = "nccl" if on_gpus(config) else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=config.training.ranks)
    try:
        if job.step == "prune" and job.origin:
            result = prune(
                dataset, job.origin, config, job.out, checkpoints=job.checkpoints
            ).model_dump_json()
        else:
            result = json.dumps(
                fit(dataset, config, job.out, start_from=job.origin, checkpoints=job.checkpoints)
            )
    except ClickgateError as error:
        (folder / f"cause-{rank}").write_text(str(error), encoding="utf-8")
        raise
    if rank == 0:
        (folder / "result.json").write_text(result, encoding="utf-8")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with forwarding(sys.stderr.write):
        _work(Path(sys.argv[1]))
