"""Trains, judges and promotes in a scratch workspace, with the pipeline's own steps but in this process."""

import tempfile
from functools import partial
from pathlib import Path

import yaml

from clickgate.components.champion import predecessor_named, predecessor_of
from clickgate.config import Config
from clickgate.features.store import FeatureStore
from clickgate.registry import marks, promotion, registering, verdicts
from clickgate.training import steps
from clickgate.training.builders import builder_for
from clickgate.training.data.building import build_dataset
from clickgate.training.data.split import partitions_within
from clickgate.training.job import Job
from clickgate.workflows.planning import plan_training
from clickgate.workflows.workspace import Workspace


def new_workspace(config: Config, folder: Path) -> Workspace:
    return Workspace.create(folder, yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True)))


def train_in_process(workspace: Workspace, features: FeatureStore, *, full: bool = False) -> str:
    """Returns the name of the version, which has been judged and registered."""
    storage, config = workspace.storage, workspace.config
    job = Job.of(storage, config, plan_training(storage, config, full=full))
    builder, champion, rows = builder_for(config), predecessor_of(storage, job), job.data.boundaries
    with tempfile.TemporaryDirectory() as folder:
        data, dense, pruned, candidate, judged, checkpoints = (Path(folder, name) for name in "abcdef")
        steps.build_dataset(storage, features, job, champion, data)
        join = partial(build_dataset, storage, config, features, boundaries=rows)
        steps.train(job, builder, champion, data, dense, checkpoints=checkpoints, join_all_rows=join)
        origin = predecessor_named(storage, steps.started_from(dense))
        steps.prune(job, builder, origin, data, dense, pruned, checkpoints=checkpoints)
        read = partitions_within(storage.ledger, rows)
        steps.compile_candidate(job, origin, read, data, dense, pruned, candidate)
        registering.gate(workspace.storage, workspace.config, features, candidate, judged)
        marks.require_no_removal_since(storage, job.data.removals)
        return registering.register(workspace.storage, candidate, judged, job.fingerprint)


def promote_if_passed(workspace: Workspace, version: str) -> bool:
    judged = verdicts.latest(workspace.ledger, version)
    if passed := judged is not None and judged.verdict.outcome == "pass":
        promotion.promote(
            workspace.storage, promotion.Request(version, actor="a replay"), prove=lambda _: None
        )
    return passed
