"""FM by FTRL against xLearn's: k = 8, 39 fields, 1.3M features, at one thread and at two.

xLearn is timed by its own clock, over an epoch of rows that it has already parsed into ids. clickgate starts
from a frame of strings, so its time includes hashing them. Neither's includes allocating the model.
An online learner's weights wander with its last rows, so each round draws new logs, and AUC is their mean.
"""

import getpass
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import check, options, progress, report
from benchmarks.inputs import shaped_logs
from clickgate.config.encoding import Encoding
from clickgate.config.ftrl import Ftrl
from clickgate.config.schema import LABEL, Columns, Schema
from clickgate.encoding.encoder import Encoder
from clickgate.measures.metrics import auc
from clickgate.online.ftrl import FactorizationMachine
from clickgate.scoring.model import load

SHAPE = shaped_logs.CRITEO
SCHEMA = Schema(columns=Columns(label="label", categorical=tuple(name for name, _ in SHAPE.schema.fields)))
"""Numbers are bucketed beforehand, so that both learn from the same 39 features a row."""
TEST_ROWS, ROUNDS, AUC_MARGIN = 100_000, 5, 0.002
THREADS = (1, 2)

_XLEARN = """
import sys, xlearn
model = xlearn.create_fm()
model.setTrain("train.txt"); model.setTest("test.txt"); model.disableNorm()
rates = {"alpha": 0.05, "beta": 1.0, "lambda_1": 0.0001, "lambda_2": 0.002, "init": 0.02}
work = {"task": "binary", "opt": "ftrl", "k": 8, "epoch": 1, "nthread": int(sys.argv[1])}
model.fit(work | rates, "model")
model.predict("model", "scores.txt")
"""


def bucketed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        (pl.col(SHAPE.schema.columns.numeric).log1p() * 2).cast(pl.Int32).cast(pl.String)
    )


def write_libsvm(rows: pl.DataFrame, encoder: Encoder, path: Path) -> None:
    features = pl.DataFrame(encoder.encode(rows).ids).select(pl.all().cast(pl.String) + ":1")
    features.insert_column(0, rows[LABEL].cast(pl.Int8)).write_csv(path, separator=" ", include_header=False)


def run_xlearn(folder: Path, threads: int, rows: int) -> tuple[float, np.ndarray]:
    """Rows a second, and the scores of the test rows."""
    command = [sys.executable, "-c", _XLEARN, str(threads)]
    environment = os.environ | {"USER": getpass.getuser(), "TMPDIR": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    epoch = re.search(r"100%.* ([\d.]+)$", done.stdout, re.MULTILINE)
    check(epoch and not done.returncode, f"xLearn failed; `make bench` installs it.\n{done.stderr}")
    assert epoch
    return rows / float(epoch[1]), np.loadtxt(folder / "scores.txt")


def run_ours(folder: Path, threads: int, train: pl.DataFrame, test: pl.DataFrame) -> tuple[float, np.ndarray]:
    machine, warm_up = FactorizationMachine(SCHEMA, Ftrl(threads=threads)), train.height // 10
    machine.learn(train[:warm_up])
    start = time.perf_counter()
    machine.learn(train[warm_up:])
    seconds = time.perf_counter() - start
    machine.export(folder / "ours")
    return (train.height - warm_up) / seconds, load(folder / "ours").score(test)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    arguments = parser.parse_args()
    encoder = Encoder.fit(
        bucketed(shaped_logs.every_value(SHAPE)).lazy(), SCHEMA.fields, Encoding(min_count=1)
    )
    runs: dict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for seed in range(ROUNDS):
            progress(f"Round {seed + 1} of {ROUNDS}")
            rows = bucketed(shaped_logs.rows(SHAPE, arguments.rows + TEST_ROWS, seed=seed))
            train, test = rows[:-TEST_ROWS], rows[-TEST_ROWS:]
            write_libsvm(train, encoder, folder / "train.txt")
            write_libsvm(test, encoder, folder / "test.txt")
            for threads in THREADS:
                for name, (speed, scores) in {
                    "clickgate": run_ours(folder, threads, train, test),
                    "xlearn": run_xlearn(folder, threads, train.height),
                }.items():
                    runs[threads, name].append((speed, auc(test[LABEL], scores)))
    details = {f"threads_{n}": compared(runs[n, "clickgate"], runs[n, "xlearn"]) for n in THREADS}
    lower = min(found["ratio"] for found in details.values())
    report({"xlearn": lower}, {"features": encoder.feature_count, **details}, as_json=arguments.json)


def compared(ours: list[tuple[float, float]], theirs: list[tuple[float, float]]) -> dict[str, Any]:
    """From each round's speed and AUC."""
    found: dict[str, Any] = {}
    for name, runs in (("clickgate", ours), ("xlearn", theirs)):
        speeds, aucs = zip(*runs, strict=True)
        found[f"{name}_rows_a_second"] = statistics.median(speeds)
        found[f"{name}_auc"] = statistics.mean(aucs)
        found[f"{name}_auc_by_round"] = [round(value, 4) for value in aucs]
    check(found["clickgate_auc"] > found["xlearn_auc"] - AUC_MARGIN, f"our model is worse: {found}")
    return found | {"ratio": found["clickgate_rows_a_second"] / found["xlearn_rows_a_second"]}


if __name__ == "__main__":
    main()
