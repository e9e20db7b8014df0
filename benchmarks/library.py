"""The native library, called from C with raw values, against our ONNX export and our Python path.

The models are the default pruned ones of the real samples. The library is given the log's columns and looks
features up. The others are given every feature, already typed. Times are microseconds a row on one thread.
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import clickgate
from benchmarks.harness import REAL_LOGS, check, interleaved, options, progress, report
from benchmarks.inputs.samples import FILES
from clickgate.feature_repo.store import FeastStore
from clickgate.scoring.engines import onnx_session
from clickgate.scoring.library.folder import BUNDLE_FILE, OBJECT_FILE
from clickgate.scoring.onnx.description import Description, feeds
from clickgate.storage import partitions
from clickgate.workflows import scoring

ROWS, SINGLE_ROWS, LARGE_FRAME, ROUNDS = 25_600, 200, 100_000, 7
CONTEXTS = {"kuairand": ["user_id", "tab"], "criteo": []}
"""What a ranking's candidates share. Criteo's columns have no known meaning, so there they share nothing."""
Timed = Callable[[], tuple[float, float]]
"""A run, which gives its time a row and its mean score."""


class Contest:
    def __init__(self, name: str, root: Path) -> None:
        if not (root / "model.onnx").exists():
            _train(name, root)
        folder = clickgate.export(root, "v1", root / "library", native=True, cpu="native").file
        self._program, self._bundle = root / "benchmark", folder / BUNDLE_FILE
        sources = Path(__file__).with_suffix(".c"), folder / OBJECT_FILE
        subprocess.run(
            ["cc", "-O2", "-pthread", "-I", folder, "-o", self._program, *sources, "-lm"], check=True
        )
        self.loaded, self.root = scoring.load(root, "v1"), root
        workspace, self._schema = self.loaded.workspace, self.loaded.model.schema
        self._features = FeastStore(workspace.storage, workspace.config)
        stored = [
            partitions.scan(workspace.storage, p) for p in partitions.stored(workspace.ledger, partitions.LOG)
        ]
        self.log = pl.concat(stored).select(name for name, _ in self._schema.log_fields).tail(ROWS).collect()
        self._session = onnx_session((root / "model.onnx").read_bytes())
        self._inputs = Description.model_validate_json((root / "model.onnx.json").read_text()).inputs

    def joined(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._features.join(rows, self._schema).rechunk()

    def library(self, rows: pl.DataFrame, size: int, context: Sequence[str] = (), threads: int = 1) -> Timed:
        named = {name: f"#{name}" for name, kind in self._schema.log_fields if kind == "numeric"}
        text = rows.select(*context, pl.exclude(context)).rename(named).write_csv(separator="\t")
        command: list[str | Path] = [
            self._program,
            self._bundle,
            *map(str, (size, len(context), threads, 400_000 // rows.height)),
        ]

        def run() -> tuple[float, float]:
            spent, mean = subprocess.run(
                command, input=text, capture_output=True, text=True, check=True
            ).stdout.split()
            return float(spent), float(mean)

        return run

    def onnx(self, rows: pl.DataFrame, size: int) -> Timed:
        batches = [feeds(self._inputs, part.to_dicts()) for part in self.joined(rows).iter_slices(size)]
        return partial(_timed, lambda fed: self._session.run(None, fed)[0], batches)

    def python(self, rows: pl.DataFrame, size: int) -> Timed:
        return partial(_timed, self.loaded.model.score, list(self.joined(rows).iter_slices(size)))


def _train(name: str, root: Path) -> None:
    check((REAL_LOGS / name).is_dir(), f"the {name} sample is not in {REAL_LOGS}")
    progress(f"Training on the {name} sample")
    clickgate.init(root, preset=name)
    for entity, file in reversed(FILES[name].items()):
        clickgate.ingest(root, REAL_LOGS / name / file, entity=entity)
    clickgate.export(root, clickgate.train(root).version, root / "model.onnx")


def _timed(score: Callable[[Any], Any], batches: Sequence[Any]) -> tuple[float, float]:
    start, scores = time.perf_counter(), [*map(score, batches)]
    spent = time.perf_counter() - start
    return spent * 1e6 / sum(map(len, scores)), float(np.concatenate(scores).mean())


def race(ours: Timed, peer: Timed) -> dict[str, float]:
    runs = [(ours(), peer()) for _ in range(ROUNDS)]
    check(abs(runs[0][0][1] - runs[0][1][1]) < 1e-5, "the two gave other scores")
    own, other = (statistics.median(spent for spent, _ in side) for side in zip(*runs, strict=True))
    return {"library": own, "peer": other, "ratio": other / own}


def from_python(contest: Contest, folder: Path) -> dict[str, float]:
    """`Model.predict` on rows with their features: against the way through a file, and against the kernel."""
    model, compiled = clickgate.load(contest.root, "v1"), contest.loaded.model
    joined = contest.joined(contest.log).select(name for name, _ in compiled.schema.fields)
    # A missing feature would be looked up.
    joined = joined.with_columns(
        pl.col(name).forward_fill().backward_fill() for name, _ in compiled.schema.store_fields
    )
    one, large = joined.tail(1), joined.sample(LARGE_FRAME, with_replacement=True, seed=0).rechunk()

    def through_a_file() -> None:
        one.write_parquet(folder / "row.parquet")
        scoring.predict_with(contest.loaded.workspace, contest.loaded, folder / "row.parquet")

    times = interleaved(
        {
            "one_row": lambda: [model.predict(one) for _ in range(SINGLE_ROWS)],
            "through_a_file": through_a_file,
            "large_frame": lambda: model.predict(large),
            "kernel": lambda: compiled.score(large),
        }
    )
    return {
        "one_row_us": times["one_row"] / SINGLE_ROWS * 1e6,
        "speed_up_on_one_row": times["through_a_file"] / times["one_row"] * SINGLE_ROWS,
        "large_frame_over_kernel": times["large_frame"] / times["kernel"],
    }


def measure(name: str, cache: Path) -> dict[str, dict[str, float]]:
    contest, context = Contest(name, cache / name), CONTEXTS[name]
    log, few = contest.log, contest.log.head(SINGLE_ROWS)
    ranked = log.head(6_400).with_columns(pl.col(context).first().over(pl.int_range(pl.len()) // 200))
    return {
        "candidates_200": race(contest.library(ranked, 200, context), contest.onnx(ranked, 200)),
        "one_row": race(contest.library(few, 1), contest.onnx(few, 1)),
        "rows_512": race(contest.library(log, 512), contest.python(log, 512)),
        "two_threads": race(contest.library(log, 512, threads=2), contest.library(log, 512)),
        "model_predict": from_python(contest, cache),
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder for the trained workspaces")
    parser.add_argument("--only", choices=CONTEXTS, action="append", help="run this sample alone")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        details = {
            name: measure(name, arguments.cache or Path(scratch)) for name in arguments.only or CONTEXTS
        }
    first = next(iter(details.values()))
    report(
        {key: one["ratio"] for key, one in first.items() if "ratio" in one}, details, as_json=arguments.json
    )


if __name__ == "__main__":
    main()
