"""Connects to a running Ray cluster, and never starts one."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import ray
import tenacity

from clickgate.config.addresses import address_in
from clickgate.config.operations import Compute
from clickgate.errors import ClickgateError, InputError

_PATIENCE_SECONDS = 10
_ONLY_ON_A_NODE = "Such an address works only on a node of the cluster. Elsewhere, write ray://HOST:10001."
_connected_to: list[str] = []


def connect(compute: Compute) -> None:
    """Connect to `compute.ray`. A connection that the user's own program has made is used as it is."""
    address = address_in(compute.ray or "", "compute.ray")
    if ray.is_initialized() and _connected_to in ([], [address]):
        return
    try:
        if address != "auto":
            # Ray itself would keep trying for minutes.
            socket.create_connection(_host_and_port(address), _PATIENCE_SECONDS).close()
        _init(address)
    except (OSError, RuntimeError) as error:
        hint = "" if address.startswith("ray://") else f" {_ONLY_ON_A_NODE}"
        raise ClickgateError(
            f"compute.ray: cannot connect to the cluster at {address}: {str(error).rstrip('.')}.{hint}"
        ) from None
    _connected_to[:] = [address]


def resources_by_node(name: str) -> list[int]:
    """How much of a resource each living node has. Nodes without any are left out."""
    amounts = (int(node["Resources"].get(name, 0)) for node in ray.nodes() if node["Alive"])
    return [amount for amount in amounts if amount]


@contextmanager
def as_raised_here() -> Iterator[None]:
    """Raise a task's error as it was raised on the worker, and Ray's own errors as `ClickgateError`."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise ClickgateError(f"compute.ray: the cluster could not finish its work. {error}") from error


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(ConnectionAbortedError),
    stop=tenacity.stop_after_attempt(5),
    reraise=True,
)
def _init(address: str) -> None:
    """Retried, since the head's process for a `ray://` client sometimes dies at once (Ray's issue 63202)."""
    ray.shutdown()
    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(
        f"compute.ray is {address!r}. Name a running cluster: ray://HOST:PORT or, on one of its "
        "nodes, HOST:PORT or auto."
    )
