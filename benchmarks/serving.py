"""`/rank` with 200 candidates, Feast look-ups and logging, against a straightforward BentoML service.

Both are one BentoML worker with one compute thread, on the same Feast store, under a closed loop of
requests that never repeat. The model has Criteo's shape and random weights; the peer holds them dense.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness
from benchmarks.inputs import served_workspace
from clickgate.logs import partitions
from clickgate.runtime.children import child, free_port
from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE
from clickgate.serving.bento import process
from clickgate.storage.workspace import Workspace

WARM_UP = {"clickgate": 1_000, "peer": 20}
PER_ROUND = {"clickgate": 600, "peer": 50}
COMPARED = 20
ONE_THREAD = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}


@dataclass
class Contender:
    server: process.Started
    connections: int
    rates: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    cpu_seconds: float = 0

    def send(self, bodies: Sequence[bytes]) -> list[tuple[float, bytes]]:
        """Each request's seconds and reply. A connection sends its next as soon as it has an answer."""

        def loop(share: Sequence[bytes]) -> list[tuple[float, bytes]]:
            with closing(HTTPConnection(urlsplit(self.server.url).netloc)) as connection:
                return [_post(connection, body) for body in share]

        with ThreadPoolExecutor(self.connections) as pool:
            shares = (bodies[first :: self.connections] for first in range(self.connections))
            return [answer for answers in pool.map(loop, shares) for answer in answers]

    def measure(self, bodies: Sequence[bytes]) -> None:
        cpu, started = self._cpu(), time.perf_counter()
        answers = self.send(bodies)
        self.rates.append(len(bodies) / (time.perf_counter() - started))
        self.latencies += [seconds for seconds, _ in answers]
        self.cpu_seconds += self._cpu() - cpu

    def figures(self) -> dict[str, float]:
        p50, p99 = 1e3 * np.percentile(self.latencies, [50, 99])
        cpu = 1e3 * self.cpu_seconds / len(self.latencies)
        return {"requests_per_second": median(self.rates), "p50_ms": p50, "p99_ms": p99, "cpu_ms": cpu}

    def _cpu(self) -> float:
        family = psutil.Process(self.server.process.pid).children(recursive=True)
        return sum(sum(member.cpu_times()[:2]) for member in family)


def _post(connection: HTTPConnection, body: bytes) -> tuple[float, bytes]:
    started = time.perf_counter()
    connection.request("POST", "/rank", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = response.read()
    harness.check(response.status == 200 and b'"degraded":true' not in reply, f"a reply was {reply[:200]!r}")
    return time.perf_counter() - started, reply


def _start(stack: ExitStack, workspace: Workspace) -> Iterator[tuple[str, process.Started]]:
    output = stack.enter_context((workspace.root / "servers.log").open("w"))
    yield "clickgate", stack.enter_context(process.started(workspace, variables=ONE_THREAD, output=output))
    port = free_port()
    command = [sys.executable, "-m", "bentoml", "serve", "benchmarks.peers.serving:Peer"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    variables = {environment.WORKSPACE: str(workspace.root), "BENTOML_HOME": str(workspace.state("peer"))}
    folder = Path(__file__).resolve().parents[1]
    peer = child(command, environment=variables | ONE_THREAD, folder=folder, stdout=output, stderr=output)
    yield "peer", process.Started(f"http://127.0.0.1:{port}", stack.enter_context(peer))


def _check_answers(contenders: dict[str, Contender], bodies: Sequence[bytes]) -> None:
    ours, theirs = (
        [
            [candidate["score"] for candidate in json.loads(reply)["candidates"]]
            for _, reply in each.send(bodies)
        ]
        for each in contenders.values()
    )
    harness.check(np.allclose(ours, theirs, atol=1e-4), "the two services disagree on the best scores")


def _lookups(url: str) -> np.ndarray:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    (cache,) = (family for family in families if family.name == "clickgate_cache_lookups")
    counts = {sample.labels["result"]: sample.value for sample in cache.samples}
    return np.array([counts["hit"], counts["miss"]])


def run(workspace: Workspace, bodies: list[bytes], rounds: int, connections: int) -> dict[str, Any]:
    with ExitStack() as stack:
        contenders = {name: Contender(server, connections) for name, server in _start(stack, workspace)}
        for name, contender in contenders.items():
            ready = process.wait_until_ready(contender.server)
            harness.check(ready, f"{name} did not start:\n{(workspace.root / 'servers.log').read_text()}")
        harness.progress("Comparing answers and warming up")
        _check_answers(contenders, bodies[:COMPARED])
        for name, contender in contenders.items():
            contender.send(bodies[COMPARED:][: WARM_UP[name]])
        before = _lookups(contenders["clickgate"].server.url)
        for turn in range(rounds):
            harness.progress(f"Round {turn + 1} of {rounds}")
            first = COMPARED + WARM_UP["clickgate"] + turn * PER_ROUND["clickgate"]
            for name, contender in contenders.items():
                contender.measure(bodies[first : first + PER_ROUND[name]])
        hits, misses = _lookups(contenders["clickgate"].server.url) - before
    logged = sum(partition.rows for partition in partitions.stored(workspace, partitions.PREDICTIONS))
    harness.check(logged == served_workspace.TOP_K * len(bodies), "some predictions were not logged")
    figures = {name: contender.figures() for name, contender in contenders.items()}
    return {**figures, "cache_hit_rate": hits / (hits + misses), "connections": connections}


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--connections", type=int, default=4)
    options = parser.parse_args()
    os.environ.pop(TOKEN_VARIABLE, None)
    with tempfile.TemporaryDirectory(prefix="clickgate-bench-") as folder, redirect_stdout(sys.stderr):
        harness.progress("Building the model and filling Feast")
        workspace, keys = served_workspace.build(Path(folder))
        count = COMPARED + WARM_UP["clickgate"] + options.rounds * PER_ROUND["clickgate"]
        bodies = served_workspace.requests(workspace, keys, count)
        details = run(workspace, bodies, options.rounds, options.connections)
    ratio = details["clickgate"]["requests_per_second"] / details["peer"]["requests_per_second"]
    harness.report({"rank_200": ratio}, details, as_json=options.json)


if __name__ == "__main__":
    main()
