"""Each step on two Ray nodes of one core against one such node, on simulated logs with two count views.

The driver and the stores (PostgreSQL and a shared folder) keep to the first node's core, so one node means
one core in all. Each run has a new cluster. `start` is what every node pays once a command:
starting a worker, which then loads Great Expectations and Feast.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import psutil
import yaml

from benchmarks import harness
from benchmarks.inputs.stored_rows import as_stored
from benchmarks.servers import postgresql, ray_cluster
from clickgate.config.loading import override, parse_config, preset_text
from clickgate.feature_repo.access import own_duckdb
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.storing import ingest
from clickgate.integrations.ray import builder_for, workers_for
from clickgate.runtime.importing import large_imports
from clickgate.scoring.batch import score_chunks
from clickgate.scoring.model import load
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.data.building import build_dataset
from clickgate.training.data.dataset import Dataset
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows.workspace import Workspace

_FILE_ROWS, _FILE_SPAN = 250_000, timedelta(hours=1)
_TO_SCORE, _SCORED_ROWS = "to-score.csv", 2_000_000
Run = dict[str, dict[str, float]]
"""For each figure, its value by step."""


def deliver(folder: Path, rows: int) -> list[str]:
    simulator, paths = Simulator(), []
    simulator.ads().write_csv(folder / "ads.csv")
    for number in range(max(rows // _FILE_ROWS, 1)):
        raw = simulator.impressions(START + number * _FILE_SPAN, _FILE_SPAN, _FILE_ROWS)
        paths.append(str(folder / f"hour-{number:04}.csv"))
        raw.drop(TRUE_PROBABILITY).write_csv(paths[-1])
    pl.scan_csv(paths).head(_SCORED_ROWS).sink_csv(folder / _TO_SCORE)
    return paths


def drive(root: Path, files: list[str], trains: bool) -> Run:
    """In a process of its own."""
    workspace, run = Workspace.open(root), Run(seconds={}, driver_megabytes={}, facts={})
    workers, config = workers_for(workspace.storage, workspace.config.compute), workspace.config
    features = FeastStore(workspace.storage, workspace.config, workers=workers)

    def step(name: str, work: Callable[[], Any]) -> Any:
        with _peak_memory() as sizes:
            start, result = time.perf_counter(), work()
            run["seconds"][name] = time.perf_counter() - start
        run["driver_megabytes"][name] = max(sizes) / 1e6
        harness.progress(f"{name}: {run['seconds'][name]:.1f} s, {max(sizes) / 1e6:.0f} MB")
        return result

    def load_tools(_: object) -> None:
        with own_duckdb(), large_imports():
            import clickgate.ingestion.checks.suite  # noqa: F401

    ingest(workspace.storage, workspace.config, [str(Path(files[0]).with_name("ads.csv"))], entity="ad")
    step("start", lambda: list(workers.map(load_tools, range(workers.count))))
    stored = step("ingest", lambda: ingest(workspace.storage, workspace.config, files, workers=workers))
    harness.check(stored.rows == len(files) * _FILE_ROWS, "rows went missing")
    step("counts", features.publish)
    dataset = step(
        "join",
        lambda: build_dataset(
            workspace.storage,
            workspace.config,
            features,
            root / "data",
            choose_boundaries(workspace.storage, workspace.config),
        ),
    )
    run["facts"]["train_rows"] = dataset.summary.train_rows
    if trains:
        builder, dense = builder_for(workspace.storage, workspace.config), root / "dense"
        run["facts"] |= step("train", lambda: builder.train(dataset, config, dense, None, None))
        builder.compile(dense, None, root)
        model = load((root / MODEL_FILE).read_bytes(), sendable=True)
        chunks = read_for_scoring(Path(files[0]).with_name(_TO_SCORE), config, model.schema)
        scored = score_chunks(features, model, chunks, config.serving.position)
        step("score", lambda: sum(rows.height for rows in scored))
    return run


def only_train(root: Path, data: Path) -> Run:
    """In a process of its own."""
    workspace, start = Workspace.open(root), time.perf_counter()
    builder, dataset = builder_for(workspace.storage, workspace.config), Dataset.open(data)
    facts = builder.train(dataset, workspace.config, root / "dense", None, None)
    harness.progress(f"train: {(seconds := time.perf_counter() - start):.1f} s")
    return Run(seconds={"train": seconds}, facts=facts | {"train_rows": dataset.summary.train_rows})


def simulated_dataset(folder: Path, rows: int) -> Path:
    """The same logs without their counts, of which a tenth is for validation."""
    schema = override(parse_config(preset_text("demo")), {"entities": {}}).log_schema
    starts = [START + number * _FILE_SPAN for number in range(max(rows // _FILE_ROWS, 2))]
    cut = len(starts) - max(len(starts) // 10, 1)
    train, validation = (
        (as_stored(Simulator().impressions(start, _FILE_SPAN, _FILE_ROWS), schema) for start in part)
        for part in (starts[:cut], starts[cut:])
    )
    return Dataset.write(folder, schema, train, validation).folder


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    sizes, done = [psutil.Process().memory_info().rss], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield sizes
    finally:
        done.set()


def on_nodes(cores: list[int], work: Callable[[Path], Run]) -> Run:
    harness.progress(f"On {len(cores)} node(s)")
    with (
        tempfile.TemporaryDirectory(prefix="clickgate-cluster-") as folder,
        postgresql.running("ledger") as databases,
        ray_cluster.running() as cluster,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
    ):
        for core in cores:
            cluster.add_node([core])
        stores = {"files": f"{folder}/store", "ledger": databases["ledger"]}
        settings = {"stores": stores, "compute": {"ray": cluster.address}, "training": {"epochs": 1}}
        config = override(parse_config(preset_text("demo")), settings)
        text = yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True))
        return fresh.submit(work, Workspace.create(f"{folder}/driver", text).root).result()


def _median(runs: list[Run], figure: str) -> dict[str, float]:
    return {step: statistics.median(run[figure][step] for run in runs) for step in runs[0][figure]}


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-training", action="store_true", help="stop after the join")
    parser.add_argument("--only-training", action="store_true", help="train on rows that are not joined")
    options, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))[:2]
    if not ray_cluster.is_isolated():
        isolated = ray_cluster.isolating_command()
        harness.check(isolated, "`unshare` and `ip` cannot make a network namespace here")
        again = [*(isolated or ()), sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        raise SystemExit(subprocess.run(again).returncode)
    harness.check(len(cores) == 2, "it takes two cores")
    with tempfile.TemporaryDirectory(prefix="clickgate-logs-") as folder:
        if options.only_training:
            files, work = [], partial(only_train, data=simulated_dataset(Path(folder), options.rows))
        else:
            files = deliver(Path(folder), options.rows)
            work = partial(drive, files=files, trains=not options.no_training)
        os.sched_setaffinity(0, cores[:1])
        rounds = [[on_nodes(some, work) for some in (cores[:1], cores)] for _ in range(options.rounds)]
        fewer = files and on_nodes(cores, partial(work, files=files[: len(files) // 4]))
    ones, twos = map(list, zip(*rounds, strict=True))
    one, two = _median(ones, "seconds"), _median(twos, "seconds")
    details = {
        "seconds": {"one_node": one, "two_nodes": two},
        "facts": {"one_node": _median(ones, "facts"), "two_nodes": _median(twos, "facts")},
    }
    if fewer:
        details["driver_megabytes"] = {
            "a_quarter_of_the_rows": fewer["driver_megabytes"],
            "all_rows": _median(twos, "driver_megabytes"),
        }
    harness.report({step: one[step] / two[step] for step in one}, details, as_json=options.json)


if __name__ == "__main__":
    main()
