"""FM by FTRL against xLearn and Vowpal Wabbit: k = 8, 39 fields, 1.3M features, at one thread and at two.

xLearn is timed by its own clock, over an epoch of rows that it has already parsed into ids. clickgate starts
from a frame of strings, so its time includes hashing them. Both times cover every row.
Vowpal Wabbit has no FM over all pairs of features, so it learns its linear model by FTRL, which is a ninth of
the weights. It reads its own binary cache of the rows, and learns on one thread.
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
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.objectives.metrics import auc
from clickgate.scoring.model import load

SHAPE = shaped_logs.CRITEO
SCHEMA = Schema(columns=Columns(label="label", categorical=tuple(name for name, _ in SHAPE.schema.fields)))
"""Numbers are bucketed beforehand, so that both learn from the same 39 features a row."""
TEST_ROWS, ROUNDS, AUC_MARGIN = 100_000, 5, 0.002
THREADS = (1, 2)
Runs = dict[tuple[int, str], list[tuple[float, float]]]
"""By threads and learner, each round's speed and AUC."""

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


def run_vowpal_wabbit(folder: Path, rows: int) -> tuple[float, np.ndarray]:
    from vowpalwabbit import Workspace

    def run(*words: object) -> float:
        start = time.perf_counter()
        Workspace(arg_list=["--quiet", "--loss_function=logistic", *map(str, words)]).finish()
        return time.perf_counter() - start

    for name in ("train", "test"):
        lines = (folder / f"{name}.txt").read_bytes().splitlines(keepends=True)
        labelled = ((b"1 |" if line[:1] == b"1" else b"-1 |") + line[1:] for line in lines)
        (folder / f"{name}.vw").write_bytes(b"".join(labelled))
    learning = (
        "--ftrl",
        "--ftrl_alpha=0.05",
        "--ftrl_beta=1",
        "--bit_precision=22",
        "--cache_file",
        folder / "cache",
    )
    run(*learning, "--kill_cache", "--data", folder / "train.vw", "--final_regressor", folder / "vw")
    seconds = run(*learning, "--data", folder / "train.vw")
    run(
        "--testonly",
        "-i",
        folder / "vw",
        "--data",
        folder / "test.vw",
        "--predictions",
        folder / "scores.txt",
    )
    return rows / seconds, np.loadtxt(folder / "scores.txt")


def run_ours(folder: Path, threads: int, train: pl.DataFrame, test: pl.DataFrame) -> tuple[float, np.ndarray]:
    FactorizationMachine(SCHEMA, Ftrl(threads=threads)).learn(train[:100])  # loads the kernels
    machine, start = FactorizationMachine(SCHEMA, Ftrl(threads=threads)), time.perf_counter()
    machine.learn(train)
    seconds = time.perf_counter() - start
    machine.export(folder / "ours")
    return train.height / seconds, load(folder / "ours").score(test)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    arguments = parser.parse_args()
    encoder = Encoder.fit(
        bucketed(shaped_logs.every_value(SHAPE)).lazy(), SCHEMA.fields, Encoding(min_count=1)
    )
    runs: Runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for seed in range(ROUNDS):
            progress(f"Round {seed + 1} of {ROUNDS}")
            rows = bucketed(shaped_logs.rows(SHAPE, arguments.rows + TEST_ROWS, seed=seed))
            train, test = rows[:-TEST_ROWS], rows[-TEST_ROWS:]
            write_libsvm(train, encoder, folder / "train.txt")
            write_libsvm(test, encoder, folder / "test.txt")
            speed, scores = run_vowpal_wabbit(folder, train.height)
            runs[1, "vowpal_wabbit"].append((speed, auc(test[LABEL], scores)))
            for threads in THREADS:
                for name, (speed, scores) in {
                    "clickgate": run_ours(folder, threads, train, test),
                    "xlearn": run_xlearn(folder, threads, train.height),
                }.items():
                    runs[threads, name].append((speed, auc(test[LABEL], scores)))
    details = {f"threads_{n}": compared(runs, n, "xlearn") for n in THREADS}
    lower = min(found["ratio"] for found in details.values())
    details["vowpal_wabbit"] = compared(runs, 1, "vowpal_wabbit")
    ratios = {"xlearn": lower, "vowpal_wabbit": details["vowpal_wabbit"]["ratio"]}
    report(ratios, {"features": encoder.feature_count, **details}, as_json=arguments.json)


def compared(runs: Runs, threads: int, peer: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in ("clickgate", peer):
        speeds, aucs = zip(*runs[threads, name], strict=True)
        found[f"{name}_rows_a_second"] = statistics.median(speeds)
        found[f"{name}_auc"] = statistics.mean(aucs)
        found[f"{name}_auc_by_round"] = [round(value, 4) for value in aucs]
    check(found["clickgate_auc"] > found[f"{peer}_auc"] - AUC_MARGIN, f"our model is worse: {found}")
    return found | {"ratio": found["clickgate_rows_a_second"] / found[f"{peer}_rows_a_second"]}


if __name__ == "__main__":
    main()
