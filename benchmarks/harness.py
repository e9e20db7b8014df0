"""What the benchmarks share: their options, interleaved timing, and how results are printed."""

import argparse
import json
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

REAL_LOGS = Path(__file__).resolve().parents[2] / "shared" / "data"


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def interleaved(
    contenders: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 7,
    warm_up: bool = True,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each contender's median seconds a call. They take turns, so a slow spell costs them all alike."""
    if warm_up:
        for work in contenders.values():
            work()
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in reversed(list(contenders)) if turn % 2 else contenders:
            start = clock()
            contenders[name]()
            seconds[name].append(clock() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def per_row(
    scorers: Mapping[str, Callable[..., object]],
    batches: list[Any],
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """Microseconds a row, interleaved. A batch is a scorer's arguments, the first with one entry a row.

    On one thread CPU time is the time that passes, less whatever other processes took.
    """

    def score_all(scorer: Callable[..., object]) -> None:
        for batch in batches:
            scorer(*batch)

    seconds = interleaved(
        {name: partial(score_all, scorer) for name, scorer in scorers.items()}, rounds=9, clock=clock
    )
    return {name: spent / sum(len(batch[0]) for batch in batches) * 1e6 for name, spent in seconds.items()}


def with_speed_up(times: Mapping[str, float]) -> dict[str, float]:
    """Adds how many times as fast clickgate is as the fastest of the others."""
    fastest = min(spent for name, spent in times.items() if name != "clickgate")
    return {**times, "speed_up": fastest / times["clickgate"]}


def check(condition: object, failure: str) -> None:
    """A ratio means nothing unless both sides did the same work, so a failed check ends the benchmark."""
    if not condition:
        raise SystemExit(f"The benchmark is void: {failure}")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def report(ratios: Mapping[str, float], details: Mapping[str, Any], *, as_json: bool) -> None:
    """`ratios` are the headline figures, above 1 where clickgate is ahead; `details` may nest."""
    result = {"ratios": {key: round(ratio, 3) for key, ratio in ratios.items()}, **details}
    result["machine"] = machine()
    print(json.dumps(result) if as_json else "\n".join(_lines(result)))


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [line.partition(":")[2].strip() for line in described.splitlines() if "model name" in line]
    vectors = next((f", {flag}" for flag in ("avx512f", "avx2") if flag in described), "")
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} CPUs{vectors}"


def _lines(values: Mapping[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in values.items():
        if isinstance(value, Mapping):
            lines += [f"{indent}{key}:", *_lines(value, indent + "  ")]
        elif isinstance(value, float):
            lines.append(
                f"{indent}{key}: {value:,.0f}" if abs(value) >= 1e4 else f"{indent}{key}: {value:.4g}"
            )
        else:
            lines.append(f"{indent}{key}: {value}")
    return lines
