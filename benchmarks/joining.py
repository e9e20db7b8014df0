"""The peak memory of joining a window's clicks, on `--rows` impressions and on four times as many.

A fresh process stores each window, then joins it to its clicks. Its memory is sampled in both steps.
"""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
import psutil

from benchmarks import harness
from clickgate.config.schema import ID, SCORE, TIME
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.labels.join import join
from clickgate.labels.served import windows
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

CONFIG = "clock: simulated\ncolumns: {label: click, time: time, id: id, numeric: [price]}"
HOUR = timedelta(hours=1)
FLUSH_ROWS = 100_000
Result = TypeVar("Result")


def log_an_hour(folder: Path, rows: int) -> None:
    workspace, random = Workspace.create(folder, CONFIG), np.random.default_rng(0)
    workspace.storage.set_clock(START)
    for first in range(0, rows, FLUSH_ROWS):
        place = pl.int_range(first, min(first + FLUSH_ROWS, rows), eager=True)
        served = pl.select(
            (place.hash().cast(pl.String) + "-" + place.cast(pl.String)).alias(ID),
            ((START.timestamp() + place / rows * HOUR.total_seconds()) * 1e6)
            .cast(pl.Int64)
            .cast(TIME_TYPE)
            .alias(TIME),
            pl.lit(0.1).alias(SCORE),
            _version=pl.lit("v1"),
            _role=pl.lit("champion"),
            _route=pl.lit("predict"),
            _degraded=False,
            _feature_age=pl.lit(None, pl.Float64),
            price=random.random(len(place)),
        )
        partitions.append(workspace.storage, partitions.PREDICTIONS, served)
        events = served.select(ID, TIME, clicked=random.random(served.height) < 0.1)
        partitions.append(workspace.storage, partitions.FEEDBACK, events)
    workspace.storage.set_clock(START + HOUR + workspace.config.clicks.wait)


def measured(work: Callable[[], Result]) -> tuple[Result, dict[str, float]]:
    sizes, done, start = [0], threading.Event(), time.process_time()

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    result = work()
    done.set()
    return result, {"megabytes": max(sizes) / 2**20, "cpu_seconds": time.process_time() - start}


def store_and_join(folder: Path, rows: int) -> dict[str, dict[str, float]]:
    workspace = Workspace.open(folder)
    _, storing = measured(lambda: windows.store(workspace.storage, workspace.config, START, START + HOUR))
    joined, joining = measured(lambda: join(workspace.storage, workspace.config))
    is_whole = joined and joined.labelled == rows and abs(joined.clicks_in_time / rows - 0.1) < 0.01
    harness.check(is_whole, "rows or clicks went missing")
    return {"joining": joining, "storing": storing}


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    arguments, costs = parser.parse_args(), {}
    for rows in (arguments.rows, 4 * arguments.rows):
        harness.progress(f"A window of {rows:,} impressions")
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory(prefix="clickgate-benchmark-") as folder, fresh:
            log_an_hour(Path(folder), rows)
            costs[f"{rows:,} rows"] = fresh.submit(store_and_join, Path(folder), rows).result()
    small, large = (cost["joining"]["megabytes"] for cost in costs.values())
    # Above 1 where four times the rows take less than 1.3 times the memory.
    harness.report({"bounded_memory": 1.3 * small / large}, costs, as_json=arguments.json)


if __name__ == "__main__":
    main()
