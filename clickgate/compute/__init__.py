"""Runs steps on the Ray cluster that `compute.ray` names. Without that setting Ray is not imported."""

import importlib.util

from clickgate.errors import InputError
from clickgate.logs import partitions
from clickgate.pipeline import builders
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage.workspace import Workspace


def workers_for(workspace: Workspace) -> Workers:
    """A cluster is connected to when it is first given work."""
    if not _uses_ray(workspace):
        return HERE
    from clickgate.compute.tasks import RayWorkers

    return RayWorkers(workspace)


def builder_for(workspace: Workspace) -> builders.Builder:
    """FTRL learns row after row, so it stays on this machine."""
    if not _uses_ray(workspace) or workspace.config.serves_online_family:
        return builders.builder_for(workspace.config)
    from clickgate.compute.training import RayBuilder

    return RayBuilder(workspace)


def check_cluster(workspace: Workspace) -> str:
    """Have a worker open the stores, as it would for a step."""
    list(workers_for(workspace).map(lambda kind: partitions.last(workspace, kind), [partitions.LOG]))
    from clickgate.compute.connection import resources_by_node

    return f"{sum(resources_by_node('CPU'))} CPUs; a worker has the same code and reaches the stores"


def _uses_ray(workspace: Workspace) -> bool:
    if not workspace.config.compute.ray:
        return False
    if importlib.util.find_spec("ray") is None:
        raise InputError("compute.ray is set, but Ray is not installed. Install clickgate[all,ray].")
    workspace.require_shared_stores("compute.ray: the cluster's workers")
    return True
