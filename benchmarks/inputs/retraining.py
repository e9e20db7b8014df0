"""Runs the training pipeline's steps in this process, which saves starting each component."""

import shutil
import tempfile
from pathlib import Path

from clickgate.components import modelling
from clickgate.components.job import Job
from clickgate.features.store import FeatureStore
from clickgate.registry import promotion, verdicts
from clickgate.registry.judging import registering
from clickgate.training.builders import builder_for
from clickgate.training.data.planning import plan_training
from clickgate.workflows.workspace import Workspace


def train_in_process(workspace: Workspace, features: FeatureStore, *, full: bool = False) -> str:
    """Returns the name of the version, which has been judged and registered."""
    job = Job.of(
        workspace.storage, workspace.config, plan_training(workspace.storage, workspace.config, full=full)
    )
    with tempfile.TemporaryDirectory() as folder:
        data, dense, pruned, candidate, judged = (Path(folder, name) for name in "abcde")
        modelling.build_dataset(workspace.storage, workspace.config, features, job, data)
        modelling.train(
            workspace.storage, workspace.config, lambda: features, job, data, dense, builder_for(job.config)
        )
        modelling.prune(workspace.storage, job, data, dense, pruned, builder_for(job.config))
        modelling.compile_candidate(workspace.storage, job, data, dense, pruned, candidate)
        registering.gate(workspace.storage, workspace.config, features, candidate, judged)
        shutil.rmtree(workspace.storage.state("checkpoints"))
        return registering.register(workspace.storage, candidate, judged, job.fingerprint)


def promote_if_passed(workspace: Workspace, version: str) -> bool:
    judged = verdicts.latest(workspace.ledger, version)
    if passed := judged is not None and judged.verdict.outcome == "pass":
        promotion.promote(
            workspace.storage, promotion.Request(version, actor="a replay"), prove=lambda _: None
        )
    return passed
