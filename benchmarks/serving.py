"""`/rank` with 200 candidates, Feast look-ups and logging, against a plain service and the first release.

Each is one BentoML worker with one compute thread, and no request repeats. The model has Criteo's shape, two
views of counts and random weights; the peer holds them dense. The release races us without the counts.
Ours and the peer read their views ahead. "Cold" is with the caches off, so that every key is asked for.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import IO, Any

import httpx
import numpy as np
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness
from benchmarks.inputs import served_workspace
from benchmarks.peers import release
from benchmarks.servers.load import ONE_THREAD, Contender
from clickgate.config.loading import CONFIG_FILE
from clickgate.runtime.children import child, free_port
from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE
from clickgate.serving.bento import process
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

COMPARED = 20
WARM_UP, PER_ROUND = {"warm": 1_000, "cold": 10}, {"warm": 400, "cold": 30}
_BUILD_RELEASE = "import pathlib, benchmarks.serving_world as world; world.build(pathlib.Path.cwd())"


def _ours_and_peer(
    stack: ExitStack, workspace: Workspace, output: IO[str]
) -> dict[str, process.RunningService]:
    variables = {
        environment.WORKSPACE: str(workspace.root),
        "BENTOML_HOME": str(workspace.storage.state("peer")),
    }
    peer = ["bentoml", "serve", "benchmarks.peers.serving:Peer"]
    return {
        "clickgate": stack.enter_context(
            process.started(workspace.storage, workspace.config.serving, variables=ONE_THREAD, output=output)
        ),
        "peer": _serve(stack, peer, release.REPOSITORY, variables, output),
    }


def _first_release(stack: ExitStack, folder: Path, output: IO[str]) -> process.RunningService:
    variables, root = release.unpack(folder / "source"), folder / "workspace"
    root.mkdir()
    subprocess.run([sys.executable, "-c", _BUILD_RELEASE], cwd=root, env=os.environ | variables, check=True)
    return _serve(stack, ["clickgate", "serve"], root, variables, output)


def _serve(
    stack: ExitStack, words: list[str], folder: Path, variables: dict[str, str], output: IO[str]
) -> process.RunningService:
    port = free_port()
    # By way of `env`, since the child's keeper must still find this release.
    command = ["env", *(f"{name}={value}" for name, value in (variables | ONE_THREAD).items())]
    command += [sys.executable, "-m", *words, "--host", "127.0.0.1", "--port", str(port)]
    server = child(command, folder=folder, stdout=output, stderr=output)
    return process.RunningService(f"http://127.0.0.1:{port}", stack.enter_context(server))


def _check_answers(contenders: Mapping[str, Contender], bodies: Sequence[bytes]) -> None:
    ours, theirs = (
        [
            [candidate["score"] for candidate in json.loads(reply)["candidates"]]
            for _, reply in contenders[name].send(bodies)
        ]
        for name in ("clickgate", "peer")
    )
    harness.check(np.allclose(ours, theirs, atol=1e-4), "the two services disagree on the best scores")


def _lookups(url: str) -> np.ndarray:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    (cache,) = (family for family in families if family.name == "clickgate_cache_lookups")
    counts = {sample.labels["result"]: sample.value for sample in cache.samples}
    return np.array([counts["hit"], counts["miss"]])


def race(
    servers: Mapping[str, process.RunningService],
    bodies: Iterator[bytes],
    cache: str,
    rounds: int,
    connections: int,
) -> dict[str, Any]:
    contenders = {name: Contender(server, connections) for name, server in servers.items()}
    for name, server in servers.items():
        harness.check(process.wait_until_ready(server), f"{name} did not start")
    harness.progress(f"The cache is {cache}")
    _check_answers(contenders, list(islice(bodies, COMPARED)))
    warm_up = list(islice(bodies, WARM_UP[cache]))
    for contender in contenders.values():
        contender.send(warm_up)
    before = _lookups(servers["clickgate"].url)
    for _ in range(rounds):
        some = list(islice(bodies, PER_ROUND[cache]))
        for contender in contenders.values():
            contender.measure(some)
    hits, misses = _lookups(servers["clickgate"].url) - before
    at_half_load = contenders["clickgate"].at_half_load(list(islice(bodies, rounds * PER_ROUND[cache])))
    figures = {name: contender.figures() for name, contender in contenders.items()}
    return figures | {"clickgate_at_half_load": at_half_load, "cache_hit_rate": hits / (hits + misses)}


def _without_cache(workspace: Workspace) -> Workspace:
    settings = yaml.safe_load((workspace.root / CONFIG_FILE).read_bytes())
    settings["serving"]["cache_entries"] = 0
    (workspace.root / CONFIG_FILE).write_text(yaml.safe_dump(settings), encoding="utf-8")
    return Workspace.open(workspace.root)


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--connections", type=int, default=4)
    options, details = parser.parse_args(), {}
    os.environ.pop(TOKEN_VARIABLE, None)
    with tempfile.TemporaryDirectory(prefix="clickgate-bench-") as name, redirect_stdout(sys.stderr):
        harness.progress("Building the model and filling Feast")
        workspace, keys = served_workspace.build(Path(name, "ours"))
        count = sum(COMPARED + WARM_UP[cache] + 2 * options.rounds * PER_ROUND[cache] for cache in WARM_UP)
        bodies = iter(served_workspace.requests(workspace, keys, count))
        with ExitStack() as stack:
            servers = {"release": _first_release(stack, Path(name), sys.stderr)}
            plain = served_workspace.build(Path(name, "plain"), counts=False)[0]
            servers["without_counts"] = _serve(stack, ["clickgate", "serve"], plain.root, {}, sys.stderr)
            servers |= _ours_and_peer(stack, workspace, sys.stderr)
            details["warm"] = race(servers, bodies, "warm", options.rounds, options.connections)
        with ExitStack() as stack:
            servers = _ours_and_peer(stack, _without_cache(workspace), sys.stderr)
            details["cold"] = race(servers, bodies, "cold", options.rounds, options.connections)
        logged = sum(
            partition.rows for partition in partitions.stored(workspace.ledger, partitions.PREDICTIONS)
        )
    harness.check(logged == served_workspace.TOP_K * count, "some predictions were not logged")

    def lead(cache: str, over: str, ours: str = "clickgate") -> float:
        return details[cache][ours]["requests_per_second"] / details[cache][over]["requests_per_second"]

    ratios = {
        "rank_200": lead("warm", "peer"),
        "rank_200_cold": lead("cold", "peer"),
        "rank_200_release": lead("warm", "release", "without_counts"),
    }
    harness.report(ratios, details, as_json=options.json)


if __name__ == "__main__":
    main()
