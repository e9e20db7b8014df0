"""Training from end to end, wherever the pipeline runs."""

import shutil
from datetime import datetime

from clickgate.errors import ClickgateError
from clickgate.features.split import choose_boundaries
from clickgate.progress import say
from clickgate.registry import deployments, verdicts, versions
from clickgate.registry.verdicts import Judged
from clickgate.workspace import Workspace
from components.job import Job
from feature_repo.refresh import refresh


def plan(workspace: Workspace, since: datetime | None = None) -> Job:
    with workspace.ledger.lock("ingest"):  # so that the features match the partitions that the job names
        boundaries = choose_boundaries(workspace, since)
        refresh(workspace)
        return Job.plan(workspace, boundaries)


def train(workspace: Workspace, since: datetime | None = None) -> Judged:
    """Run the pipeline, unless this data and these settings already have a version."""
    with workspace.ledger.lock("train"):
        job = plan(workspace, since)
        if existing := versions.with_fingerprint(workspace, job.fingerprint):
            say(f"The same data, settings and seed have already given {existing.name}")
            return current_verdict(workspace, existing)
        job.clear_failure(workspace)
        if workspace.config.kubeflow.host:
            from components import cluster

            cluster.run(workspace, job)
        else:
            from components import local

            local.run(workspace, job)
        shutil.rmtree(workspace.state("checkpoints"))
        version = versions.with_fingerprint(workspace, job.fingerprint)
        judged = version and verdicts.latest(workspace, version.name)
        if not judged:
            raise ClickgateError(
                "The pipeline ended, but this ledger has no version from it. Check `stores`."
            )
        return judged


def current_verdict(workspace: Workspace, version: versions.Version) -> Judged:
    """The champion keeps the verdict that it was promoted on; any other version is judged again."""
    judged = verdicts.latest(workspace, version.name)
    if judged and version.name == deployments.current(workspace).state.champion:
        return judged
    from components.registering import judge_again

    return judge_again(workspace, version)
