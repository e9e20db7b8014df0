"""The whole job, on simulated logs of Criteo's shape at two sizes: how time and memory grow, step by step.

`job` is the whole job on the real Criteo sample, against the latest release.
"""

import re
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
import psutil

from benchmarks import harness, job
from benchmarks.inputs import shaped_logs
from clickgate.config.loading import preset_text
from clickgate.config.schema import LABEL
from clickgate.runtime.children import child, clickgate_command
from clickgate.workflows.workspace import Workspace

_CHUNK_ROWS = 500_000
_FEW_ROWS = 50_000
"""A job this small shows what starting the tools costs."""
# The line of progress with which each step begins.
_STEPS = {
    "Ingesting": "ingest",
    "Publishing": "feast",
    "Building the data set": "data_set",
    "Training": "train",
    "Pruning": "prune",
    "Catching up on": "catch_up_and_compile",
    "Judging": "gate_and_register",
    "Packaging": "package_and_promote",
}


class _PeakMemory(threading.Thread):
    """The most that a process and its descendants held at once."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        super().__init__(daemon=True)
        self._process, self.peak = process, 0

    def run(self) -> None:
        while self._process.poll() is None:
            with suppress(psutil.Error):
                family = psutil.Process(self._process.pid).children(recursive=True)
                self.peak = max(self.peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)


def write_log(path: Path, rows: int) -> None:
    shape = shaped_logs.CRITEO
    with path.open("wb") as log:
        for seed, start in enumerate(range(0, rows, _CHUNK_ROWS)):
            chunk = shaped_logs.rows(shape, min(_CHUNK_ROWS, rows - start), seed=seed)
            columns = chunk.select(LABEL, *(field.name for field in shape.schema.fields))
            columns.with_columns(pl.col(pl.Float32, pl.Float64).cast(pl.Int64)).write_csv(
                log, separator="\t", include_header=False
            )


def measure(rows: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="clickgate-scale-") as folder:
        workspace = Workspace.create(folder, preset_text("criteo"))
        write_log(workspace.root / "log.tsv", rows)
        command = clickgate_command("-C", folder, "run", workspace.root / "log.tsv")
        began, epochs = {"start_up": time.perf_counter()}, 0
        with child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as running:
            memory = _PeakMemory(running)
            memory.start()
            for line in running.stdout or ():
                harness.progress(line.rstrip())
                epochs += bool(re.match(r"Epoch \d+: validation", line))
                for step in (step for opening, step in _STEPS.items() if line.startswith(opening)):
                    began.setdefault(step, time.perf_counter())
            harness.check(running.wait() == 0, f"the job on {rows:,} rows did not end with a champion")
        ends = [*list(began.values())[1:], time.perf_counter()]
    steps = {step: end - start for (step, start), end in zip(began.items(), ends, strict=True)}
    return {
        "seconds": sum(steps.values()),
        "peak_gigabytes": memory.peak / 1e9,
        "epochs": epochs,
        "steps": steps,
    }


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument(
        "--rows", type=int, nargs=2, default=[1_000_000, 10_000_000], metavar=("SMALL", "LARGE")
    )
    parser.add_argument("--only", choices=("job", "time_growth"))
    options, ratios, details = parser.parse_args(), {}, {}
    if options.only != "time_growth" and job.SAMPLE.exists():
        details["job"] = job.against_release()
        ratios["job"] = details["job"]["seconds"]["release"] / details["job"]["seconds"]["clickgate"]
    if options.only != "job":
        measure(_FEW_ROWS)  # so that no timed run compiles kernels
        sizes = [_FEW_ROWS, *options.rows]
        few, small, large = map(measure, sizes)
        details |= {f"{rows}_rows": result for rows, result in zip(sizes, (few, small, large), strict=True)}
        ratios["time_growth"] = large["seconds"] / small["seconds"]
    harness.report(ratios, details, as_json=options.json)


if __name__ == "__main__":
    main()
