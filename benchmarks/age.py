"""What one more `ingest`, `monitor` and `clean` cost in a workspace that is ten times as old.

Each ratio is the larger of two, of CPU time and of peak memory, between medians. Unlike the other
benchmarks' ratios, lower is better: 1 means that age costs nothing.
"""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
import polars as pl

from benchmarks import harness
from benchmarks.inputs import aged_workspace
from benchmarks.inputs.aged_workspace import END, EVERY, ROWS
from clickgate.config.schema import ID, LABEL, SCORE, TIME, WEIGHT
from clickgate.feature_repo.store import FeastStore
from clickgate.labels.closing import label_due
from clickgate.labels.served import windows
from clickgate.labels.served.traffic import traffic_lock
from clickgate.registry import deployments, versions
from clickgate.runtime.children import clickgate_command
from clickgate.storage import partitions
from clickgate.workflows import maintaining
from clickgate.workflows.workspace import Workspace

HOUR = timedelta(hours=1)
SERVED_AN_HOUR, FLUSHES_AN_HOUR = 1_200, 20
# A process inherits the peak memory of its parent, so a small one stands in between.
_MEASURED = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status)
"""
_BYTES_A_UNIT = 1 if sys.platform == "darwin" else 1024


def run(workspace: Workspace, name: str) -> tuple[dict, dict[str, float]]:
    """A command's result, and what it cost."""
    command = [sys.executable, "-c", _MEASURED, *clickgate_command("-C", workspace.root, "--json", name)]
    done = subprocess.run(command, capture_output=True, text=True)
    harness.check(done.returncode == 0, f"{name} failed: {done.stderr}")
    result, usage = done.stdout.rstrip().rsplit("\n", 1)
    seconds, peak = map(float, usage.split())
    return msgspec.json.decode(result), {"cpu_seconds": seconds, "megabytes": peak * _BYTES_A_UNIT / 1e6}


def scored_traffic(workspace: Workspace, since: datetime, hours: int) -> pl.DataFrame:
    """Rows as the service logs them, with their labels."""
    champion = versions.get(workspace.ledger, str(deployments.current(workspace.ledger).state.champion))
    rows = aged_workspace.impressions(since, hours * HOUR, hours * SERVED_AN_HOUR, "served")
    rows = FeastStore(workspace.storage, workspace.config).join(
        aged_workspace.as_stored(rows), workspace.config.log_schema
    )
    return rows.drop(WEIGHT).with_columns(
        pl.Series(SCORE, versions.load_model(workspace.files, champion).score(rows)),
        _version=pl.lit(champion.name),
        _role=pl.lit("champion"),
        _route=pl.lit("predict"),
        _unit=pl.col("user"),
        _degraded=pl.lit(False),
        _feature_age=pl.lit(1_800.0),
    )


def log_flushes(workspace: Workspace, rows: pl.DataFrame) -> None:
    for flush in rows.iter_slices(SERVED_AN_HOUR // FLUSHES_AN_HOUR):
        workspace.storage.set_clock(max(flush[TIME][-1], workspace.now()))
        partitions.append(workspace.storage, partitions.PREDICTIONS, flush.drop(LABEL))
        partitions.append(
            workspace.storage, partitions.FEEDBACK, flush.select(ID, TIME, clicked=pl.col(LABEL) == 1)
        )


def one_more_hour(workspace: Workspace, hour: int) -> dict[str, dict[str, float]]:
    since = END + hour * HOUR
    log_flushes(workspace, scored_traffic(workspace, since, 1))
    aged_workspace.deliver(workspace, since + 3 * EVERY)
    workspace.storage.set_clock(since + HOUR + workspace.config.clicks.wait)
    results, costs = {}, {}
    for name in ("ingest", "monitor", "clean"):
        results[name], costs[name] = run(workspace, name)
    harness.check(
        [batch["rows"] for batch in results["ingest"]["batches"]] == [ROWS], "ingest took other files"
    )
    harness.check(results["monitor"]["stored_rows"] == SERVED_AN_HOUR, "monitor did not close the hour")
    return costs


def a_day_of_traffic(workspace: Workspace, since: datetime) -> dict[str, int]:
    """How many files the service writes, and how many new ones the store holds after the day's `clean`.

    Each hour does what `monitor` does to the store, without its report, which lies elsewhere.
    """
    before, served = set(workspace.files.find("")), scored_traffic(workspace, since, 24)
    for hour, rows in enumerate(served.iter_slices(SERVED_AN_HOUR), 1):
        log_flushes(workspace, rows)
        workspace.storage.set_clock(since + hour * HOUR + (hour == 24) * workspace.config.clicks.wait)
        with traffic_lock(workspace.storage):
            for _, end in label_due(workspace.storage, workspace.config, workspace.now())[0]:
                with workspace.ledger.transaction() as connection:
                    windows.advance(connection, end)
    FeastStore(workspace.storage, workspace.config).publish()
    maintaining.clean(workspace)
    stored = partitions.stored(workspace.ledger, partitions.LOG, since=since)
    harness.check(sum(partition.rows for partition in stored) == served.height, "served rows went missing")
    written = 2 * 24 * FLUSHES_AN_HOUR
    return {"files_written": written, "files_left": len(set(workspace.files.find("")) - before)}


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--deliveries", type=int, nargs=2, default=[3_500, 35_000], metavar=("YOUNG", "OLD"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    costs: dict[tuple[str, int, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="clickgate-age-") as folder:
        harness.progress("Making the workspaces")
        roots = {count: Path(folder) / str(count) for count in options.deliveries}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as builders:
            list(builders.map(aged_workspace.build, roots.values(), roots))
        workspaces = {count: Workspace.open(root) for count, root in roots.items()}
        for hour in range(options.rounds):
            harness.progress(f"Round {hour + 1} of {options.rounds}")
            for count, workspace in workspaces.items():
                for name, cost in one_more_hour(workspace, hour).items():
                    for measure, value in cost.items():
                        costs[name, count, measure].append(value)
        harness.progress("Serving for a day")
        day = a_day_of_traffic(workspaces[options.deliveries[0]], END + (options.rounds + 1) * HOUR)
    details: dict = defaultdict(lambda: defaultdict(dict))
    for (name, count, measure), values in costs.items():
        details[name][f"{count}_deliveries"][measure] = statistics.median(values)
    ratios = {}
    for name, sizes in details.items():
        young, old = sizes.values()
        ratios[name] = max(old[measure] / young[measure] for measure in old)
    harness.report(ratios, {"costs": details, "a_day_of_traffic": day}, as_json=options.json)


if __name__ == "__main__":
    main()
