"""Sends `/rank` requests to a server, and times them."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlsplit

import numpy as np
import psutil

from benchmarks import harness
from clickgate.serving.bento import process

ONE_THREAD = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}


@dataclass
class Contender:
    server: process.RunningService
    connections: int
    rates: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    cpu_seconds: float = 0
    sent: int = 0

    @property
    def rate(self) -> float:
        return median(self.rates)

    def send(self, bodies: Sequence[bytes], rate: float | None = None) -> list[tuple[float, bytes]]:
        """Each request's seconds and reply. A connection sends its next as soon as it has an answer.

        With a `rate`, requests fall due at even intervals instead, and any wait for a connection counts.
        """
        began, self.sent = time.perf_counter(), self.sent + len(bodies)

        def loop(first: int) -> list[tuple[float, bytes]]:
            with closing(HTTPConnection(urlsplit(self.server.url).netloc)) as connection:
                return [
                    _post(connection, bodies[place], began + place / rate if rate else time.perf_counter())
                    for place in range(first, len(bodies), self.connections)
                ]

        with ThreadPoolExecutor(self.connections) as pool:
            return [answer for answers in pool.map(loop, range(self.connections)) for answer in answers]

    def measure(self, bodies: Sequence[bytes]) -> None:
        cpu, started = self._cpu(), time.perf_counter()
        answers = self.send(bodies)
        self.rates.append(len(bodies) / (time.perf_counter() - started))
        self.latencies += [seconds for seconds, _ in answers]
        self.cpu_seconds += self._cpu() - cpu

    def figures(self) -> dict[str, float]:
        cpu = 1e3 * self.cpu_seconds / len(self.latencies)
        return {"requests_per_second": self.rate, **percentiles(self.latencies), "cpu_ms": cpu}

    def at_half_load(self, bodies: Sequence[bytes]) -> list[float]:
        return [seconds for seconds, _ in self.send(bodies, self.rate / 2)]

    def _cpu(self) -> float:
        family = psutil.Process(self.server.process.pid).children(recursive=True)
        return sum(sum(member.cpu_times()[:2]) for member in family)


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    p50, p99 = 1e3 * np.percentile(seconds, [50, 99])
    return {"p50_ms": p50, "p99_ms": p99}


def _post(connection: HTTPConnection, body: bytes, due: float) -> tuple[float, bytes]:
    if (early := due - time.perf_counter()) > 0:
        time.sleep(early)
    connection.request("POST", "/rank", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = response.read()
    harness.check(response.status == 200 and b'"degraded":true' not in reply, f"a reply was {reply[:200]!r}")
    return time.perf_counter() - due, reply
