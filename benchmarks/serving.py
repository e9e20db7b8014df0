"""`/rank` with 200 candidates, Feast look-ups and logging, against a plain service.

Each is one BentoML worker with one compute thread, and no request repeats. The model has Criteo's shape, two
side tables, two views of counts and random weights; the peer holds them dense. Both use the same replicas.

    rank_200        12,000 users and 45,000 items, on SQLite
    rank_200_cold   the same without replicas and caches, so that every key is asked for
    rank_200_large  5M users and 500,000 items, on Redis, while another process publishes

Filling Redis takes a quarter of an hour and 3 GB.
"""

import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from itertools import islice
from pathlib import Path
from subprocess import Popen
from typing import Any

import httpx
import numpy as np
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness
from benchmarks.inputs.served_workspace import SMALL, TOP_K, ServedWorld
from benchmarks.peers.release import REPOSITORY
from benchmarks.servers import redis
from benchmarks.servers.load import ONE_THREAD, Contender, percentiles
from clickgate.config.loading import CONFIG_FILE
from clickgate.runtime.children import child, free_port
from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE
from clickgate.serving.bento import process
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

COMPARED = 20
WARM_UP, PER_ROUND, PER_COLD_ROUND = 1_000, 400, 30
_AFTERWARDS_SECONDS = 2
"""The load goes on so long after a publish has ended, since only then do the workers take it up."""
_PUBLISH = """
from clickgate.feature_repo.store import FeastStore
from clickgate.workflows.workspace import Workspace
workspace = Workspace.open(".")
FeastStore(workspace.storage, workspace.config).publish()
"""


@contextmanager
def _racing(world: ServedWorld, connections: int) -> Iterator[dict[str, Contender]]:
    """Both services, once they are known to agree. Afterwards all our predictions must have been logged."""
    workspace, port = Workspace.open(world.workspace.root), free_port()
    variables = ONE_THREAD | {
        environment.WORKSPACE: str(workspace.root),
        "BENTOML_HOME": str(workspace.storage.state("peer")),
    }
    peer = [sys.executable, "-m", "bentoml", "serve", "benchmarks.peers.serving:Peer"]
    peer += ["--host", "127.0.0.1", "--port", str(port)]
    logged_before = _logged(workspace)
    with ExitStack() as stack:
        ours = stack.enter_context(
            process.started(workspace.storage, workspace.config.serving, variables=ONE_THREAD)
        )
        theirs = stack.enter_context(child(peer, environment=variables, folder=REPOSITORY, stdout=sys.stderr))
        servers = {"clickgate": ours, "peer": process.RunningService(f"http://127.0.0.1:{port}", theirs)}
        for name, server in servers.items():
            harness.check(process.wait_until_ready(server), f"{name} did not start")
        contenders = {name: Contender(server, connections) for name, server in servers.items()}
        _check_answers(contenders, world.requests(COMPARED))
        yield contenders
    harness.check(
        _logged(workspace) - logged_before == TOP_K * contenders["clickgate"].sent,
        "some predictions were not logged",
    )


def _logged(workspace: Workspace) -> int:
    return sum(partition.rows for partition in partitions.stored(workspace.ledger, partitions.PREDICTIONS))


def _check_answers(contenders: Mapping[str, Contender], bodies: Sequence[bytes]) -> None:
    ours, theirs = (
        [
            [candidate["score"] for candidate in json.loads(reply)["candidates"]]
            for _, reply in one.send(bodies)
        ]
        for one in contenders.values()
    )
    harness.check(np.allclose(ours, theirs, atol=1e-4), "the two services disagree on the best scores")


def _lookups(url: str) -> np.ndarray:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    (cache,) = (family for family in families if family.name == "clickgate_cache_lookups")
    counts = {sample.labels["result"]: sample.value for sample in cache.samples}
    return np.array([counts["hit"], counts["miss"]])


def race(world: ServedWorld, contenders: Mapping[str, Contender], rounds: int, each: int) -> dict[str, Any]:
    ours, warm_up = contenders["clickgate"], world.requests(WARM_UP * each // PER_ROUND)
    for contender in contenders.values():
        contender.send(warm_up)
    before = _lookups(ours.server.url)
    for _ in range(rounds):
        some = world.requests(each)
        for contender in contenders.values():
            contender.measure(some)
    hits, misses = _lookups(ours.server.url) - before
    return {name: contender.figures() for name, contender in contenders.items()} | {
        "clickgate_at_half_load": percentiles(ours.at_half_load(world.requests(rounds * each))),
        "hit_rate": hits / (hits + misses),
    }


@contextmanager
def _publishing(world: ServedWorld) -> Iterator[threading.Event]:
    """Deliver changes and have another process publish them. The event says when that has taken effect."""
    world.deliver_changes()
    over = threading.Event()

    def wait(publisher: "Popen[str]") -> None:
        publisher.wait()
        time.sleep(_AFTERWARDS_SECONDS)
        over.set()

    command = [sys.executable, "-c", _PUBLISH]
    with child(command, environment=ONE_THREAD, folder=world.workspace.root) as publisher:
        threading.Thread(target=wait, args=(publisher,), daemon=True).start()
        yield over
    harness.check(publisher.returncode == 0, "the publish failed")


def _until(over: threading.Event, bodies: Iterator[bytes]) -> Iterator[list[bytes]]:
    while not over.is_set():
        harness.check(some := list(islice(bodies, PER_ROUND // 2)), "the publish outlasted the requests")
        yield some


def during_a_publish(world: ServedWorld, steady: Contender) -> dict[str, float]:
    contender, bodies = (
        Contender(steady.server, steady.connections),
        iter(world.requests(round(60 * steady.rate))),
    )
    with _publishing(world) as over:
        for some in _until(over, bodies):
            contender.measure(some)
    steady.sent += contender.sent
    return contender.figures()


def at_half_load_during_a_publish(world: ServedWorld, ours: Contender) -> dict[str, float]:
    bodies = iter(world.requests(round(30 * ours.rate)))
    with _publishing(world) as over:
        return percentiles([spent for some in _until(over, bodies) for spent in ours.at_half_load(some)])


def at_half_load_during_a_swap(world: ServedWorld, ours: Contender) -> dict[str, float]:
    """From the promotion until the new version answers."""
    name, spent, bodies = world.register(), list[float](), iter(world.requests(round(10 * ours.rate)))
    world.promote(name)
    while not spent or json.loads(ours.send(world.requests(1))[0][1])["version"] != name:
        harness.check(some := list(islice(bodies, PER_ROUND // 2)), "the new version was not served")
        spent += ours.at_half_load(some)
    return percentiles(spent)


def _switch_caches_off(root: Path) -> None:
    settings = yaml.safe_load((root / CONFIG_FILE).read_bytes())
    settings["serving"]["cache_entries"] = 0
    (root / CONFIG_FILE).write_text(yaml.safe_dump(settings), encoding="utf-8")


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--connections", type=int, default=4)
    parser.add_argument(
        "--large", type=int, nargs=2, default=[5_000_000, 500_000], metavar=("USERS", "ITEMS")
    )
    parser.add_argument("--small-only", action="store_true", help="leave rank_200_large out")
    options, details = parser.parse_args(), dict[str, Any]()
    os.environ.pop(TOKEN_VARIABLE, None)
    with (
        tempfile.TemporaryDirectory(prefix="clickgate-bench-") as name,
        redirect_stdout(sys.stderr),
        ExitStack() as stack,
    ):
        harness.progress("Building the models and filling Feast")
        small, large = ServedWorld(Path(name, "small"), SMALL), None
        if not options.small_only:
            large = ServedWorld(Path(name, "large"), options.large, stack.enter_context(redis.running()))
        harness.progress("Measuring")
        with _racing(small, options.connections) as contenders:
            details["rank_200"] = race(small, contenders, options.rounds, PER_ROUND)
        _switch_caches_off(small.workspace.root)
        with _racing(small, options.connections) as contenders:
            details["rank_200_cold"] = race(small, contenders, options.rounds, PER_COLD_ROUND)
        if large:
            with _racing(large, options.connections) as contenders:
                ours, steady = contenders["clickgate"], race(large, contenders, options.rounds, PER_ROUND)
                details["rank_200_large_between_publishes"] = steady
                details["rank_200_large"] = {
                    n: during_a_publish(large, one) for n, one in contenders.items()
                } | {
                    "clickgate_at_half_load": at_half_load_during_a_publish(large, ours),
                    "clickgate_at_half_load_during_a_swap": at_half_load_during_a_swap(large, ours),
                }
    ratios = {
        key: found["clickgate"]["requests_per_second"] / found["peer"]["requests_per_second"]
        for key, found in details.items()
    }
    harness.report(ratios, details, as_json=options.json)


if __name__ == "__main__":
    main()
