"""Runs the training pipeline's steps in this process, which saves starting each component."""

import shutil
import tempfile
from pathlib import Path

from clickgate.features.store import FeatureStore
from clickgate.judging import registering
from clickgate.pipeline import modelling
from clickgate.pipeline.builders import builder_for
from clickgate.pipeline.job import Job
from clickgate.pipeline.planning import plan_training
from clickgate.registry import promotion, verdicts
from clickgate.storage.workspace import Workspace


def train_in_process(workspace: Workspace, features: FeatureStore, *, full: bool = False) -> str:
    """Returns the name of the version, which has been judged and registered."""
    job = Job.of(workspace, plan_training(workspace, full=full))
    with tempfile.TemporaryDirectory() as folder:
        data, dense, pruned, candidate, judged = (Path(folder, name) for name in "abcde")
        modelling.build_dataset(workspace, features, job, data)
        modelling.train(workspace, lambda: features, job, data, dense, builder_for(job.config))
        modelling.prune(workspace, job, data, dense, pruned, builder_for(job.config))
        modelling.compile_candidate(workspace, job, data, dense, pruned, candidate)
        registering.gate(workspace, features, candidate, judged)
        shutil.rmtree(workspace.state("checkpoints"))
        return registering.register(workspace, candidate, judged, job.fingerprint)


def promote_if_passed(workspace: Workspace, version: str) -> bool:
    judged = verdicts.latest(workspace, version)
    if passed := judged is not None and judged.verdict.outcome == "pass":
        promotion.promote(workspace, promotion.Request(version, actor="a replay"), prove=lambda _: None)
    return passed
