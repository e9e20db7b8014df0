"""The cost of a monitoring report on a window of 1,000,000 rows, against one of 100,000.

A report is everything from a window's labelled keys to the Evidently report on disk: loading the version,
reading samples from the prediction log, drift, quality and drawing. Joining every click and storing every
row for training take time in proportion to the rows, and are timed apart.
"""

import functools
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.inputs.manifests import untrained
from clickgate.config.schema import ID, LABEL, SCORE, TIME, WEIGHT
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.health.measuring.assessment import Assessor
from clickgate.health.readings import Window
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.labels.closing import label_due
from clickgate.labels.served import outcomes, traffic
from clickgate.monitoring.project import EvidentlyProject
from clickgate.registry import versions
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.scoring.model import load
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE, REFERENCE_FILE
from clickgate.workflows.workspace import Workspace

SIZES = (100_000, 1_000_000)
NUMBERS = [f"I{n}" for n in range(1, 14)]
CATEGORIES = [f"C{n}" for n in range(1, 27)]
CONFIG = f"""
clock: simulated
columns: {{label: click, time: time, id: id, numeric: {NUMBERS}, categorical: {CATEGORIES}}}
"""
HOUR = timedelta(hours=1)
FLUSHES = 100
"""A service flushes by time, so a busier hour has larger partitions, not more of them."""


def impressions(rows: int, part: int) -> pl.DataFrame:
    """Criteo's shape, with up to 10,000,000 long-tailed values in a column, in the `part`th flush."""
    random = np.random.default_rng(part)
    offsets = (part + np.sort(random.random(rows))) * HOUR.total_seconds() / FLUSHES
    sizes = np.geomspace(4, 1e7, len(CATEGORIES))
    return pl.DataFrame(
        {
            ID: f"{part}-" + pl.int_range(rows, eager=True).cast(pl.String),
            TIME: pl.Series(((START.timestamp() + offsets) * 1e6).astype(np.int64)).cast(TIME_TYPE),
            **{name: random.lognormal(2, 1.5, rows).round() for name in NUMBERS},
            **{
                name: pl.Series((size ** random.random(rows)).astype(np.int64)).cast(pl.String)
                for name, size in zip(CATEGORIES, sizes, strict=True)
            },
        }
    )


def write_version(folder: Path, workspace: Workspace) -> dict[str, Path]:
    """A linear model with random weights, and its reference."""
    schema, rows = workspace.config.log_schema, impressions(50_000, FLUSHES)
    encoder = Encoder.fit(rows.head(45_000).lazy(), schema.fields, workspace.config.encoding)
    count, fields = encoder.feature_count, len(schema.fields)
    random = np.random.default_rng(0)
    empty = np.zeros((count, 0)), np.zeros((fields, 0)), np.zeros((fields, fields))
    weights = DeepFwFMWeights(-1.5, random.normal(0, 0.15, count), *empty, [], None)
    files = {name: folder / name for name in (MODEL_FILE, REFERENCE_FILE)}
    write_deepfwfm(files[MODEL_FILE], schema, encoder, weights, family="lr")
    scores = load(files[MODEL_FILE]).score(rows)
    labels = (random.random(len(scores)) < scores).astype(np.float32)
    rows.with_columns(
        pl.Series(SCORE, scores), pl.Series(LABEL, labels), pl.lit(1.0).alias(WEIGHT)
    ).write_parquet(files[REFERENCE_FILE])
    return files


def served_hour(folder: Path, rows: int) -> Workspace:
    """A workspace whose service has logged `rows` predictions and their feedback, in a window now due."""
    workspace = Workspace.create(folder, CONFIG)
    workspace.storage.set_clock(START)
    files = write_version(folder, workspace)
    versions.register(
        workspace.storage,
        files,
        untrained("lr", workspace.config.log_schema, START, rows=(45_000, 5_000)),
        "benchmark",
    )
    model, random = load(files[MODEL_FILE]), np.random.default_rng(1)
    for part in range(FLUSHES):
        served = impressions(rows // FLUSHES, part)
        scores = model.score(served)
        served = served.with_columns(
            pl.Series(SCORE, scores),
            _version=pl.lit("v1"),
            _role=pl.lit("champion"),
            _route=pl.lit("predict"),
            _degraded=pl.lit(False),
            _feature_age=pl.lit(None, pl.Float64),
        )
        partitions.append(workspace.storage, partitions.PREDICTIONS, served)
        clicked = pl.Series("clicked", random.random(len(scores)) < scores)
        partitions.append(workspace.storage, partitions.FEEDBACK, served.select(ID, TIME, clicked))
    workspace.storage.set_clock(START + HOUR + workspace.config.clicks.wait)
    return workspace


def joined(workspace: Workspace) -> traffic.Traffic:
    served = traffic.read(workspace.storage, workspace.config, START, START + HOUR)
    outcomes.label(served)
    return served


def report(workspace: Workspace, served: traffic.Traffic) -> None:
    project = EvidentlyProject(workspace.storage, workspace.config)
    tally = outcomes.WindowCounts(served=served.impressions, shown=served.impressions)
    [found] = Assessor(
        workspace.storage, workspace.config, FeastStore(workspace.storage, workspace.config), project.distance
    ).on_traffic(served, tally)
    reading = found.reading
    project.show_window(
        Window(start=START, end=START + HOUR, tally=tally, readings=(reading,)), [found], closed=True
    )
    harness.check(reading.quality and reading.quality.rows >= SIZES[0], "quality was measured on fewer rows")
    harness.check(len(reading.columns) == 39 and not reading.drifted, "that is no report on a calm window")


def main() -> None:
    arguments = harness.options(__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="clickgate-benchmark-") as folder:
        harness.progress("Logging the windows")
        hours = {rows: served_hour(Path(folder) / str(rows), rows) for rows in SIZES}
        harness.progress("Reporting")
        dues = {rows: joined(workspace) for rows, workspace in hours.items()}
        reporting = harness.interleaved(
            {f"{rows:,} rows": functools.partial(report, hours[rows], dues[rows]) for rows in SIZES}, rounds=3
        )
        joining = harness.interleaved(
            {f"{rows:,} rows": functools.partial(joined, hours[rows]) for rows in SIZES},
            rounds=1,
            warm_up=False,
        )
        storing = {}
        for rows, workspace in hours.items():
            start = time.perf_counter()
            _, labelled = label_due(workspace.storage, workspace.config, workspace.now())
            harness.check(labelled and labelled.newly_labelled == rows, "rows went missing")
            storing[f"{rows:,} rows"] = time.perf_counter() - start
    small, large = reporting.values()
    details = {
        "growth": large / small,
        "report_seconds": reporting,
        "joining_seconds": joining,
        "storing_seconds": storing,
    }
    # Above 1 where ten times the rows cost less than twice the time.
    harness.report({"bounded_cost": 2 * small / large}, details, as_json=arguments.json)


if __name__ == "__main__":
    main()
