"""Runs steps on the Ray cluster that `compute.ray` names. Without that setting Ray is not imported."""

import importlib.util

from clickgate.config import Config
from clickgate.config.operations import Compute
from clickgate.errors import InputError
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage import partitions
from clickgate.storage.stores import Storage
from clickgate.training import builders


def workers_for(storage: Storage, compute: Compute) -> Workers:
    """The cluster's workers, or this process without one. The cluster is connected to on first use."""
    if not _uses_ray(storage, compute):
        return HERE
    from clickgate.integrations.ray.tasks import RayWorkers

    return RayWorkers(storage, compute)


def builder_for(storage: Storage, config: Config) -> builders.Builder:
    """The builder that trains on the cluster, if there is one. FTRL learns row by row, so it stays here."""
    if not _uses_ray(storage, config.compute) or config.serves_online_family:
        return builders.builder_for(config)
    from clickgate.integrations.ray.training import RayBuilder

    return RayBuilder(storage, config.compute)


def check_cluster(storage: Storage, compute: Compute) -> str:
    """Have a worker open the stores, as it would for a step."""
    list(
        workers_for(storage, compute).map(
            lambda kind: partitions.last(storage.ledger, kind), [partitions.LOG]
        )
    )
    from clickgate.integrations.ray.connection import resources_by_node

    return f"{sum(resources_by_node('CPU'))} CPUs; a worker has the same code and reaches the stores"


def _uses_ray(storage: Storage, compute: Compute) -> bool:
    if not compute.ray:
        return False
    if importlib.util.find_spec("ray") is None:
        raise InputError("compute.ray is set, but Ray is not installed. Install clickgate[all,ray].")
    storage.require_shared_stores("compute.ray: the cluster's workers")
    return True
