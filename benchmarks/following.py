"""How fresh `clickgate follow` keeps the real service, on the wall clock; and how fast Kafka is read.

Simulated traffic comes at 100 impressions a second, with `clicks.wait: 2m`, through the service or through
librdkafka's mock cluster. Twice a minute a new user clicks, and is scored beside a twin who did not until
their scores part.
"""

import itertools
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx
import polars as pl

import clickgate
from benchmarks import harness
from benchmarks.servers import kafka
from clickgate.config.loading import override, parse_config, preset_text
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY, Simulator
from clickgate.registry import updates, versions
from clickgate.runtime.children import child, clickgate_command, free_port
from clickgate.workflows.replaying import new_workspace, promote_if_passed, train_in_process
from clickgate.workflows.workspace import Workspace

RATE, SECOND, HISTORY = 100, timedelta(seconds=1), timedelta(days=2)
SETTLING_SECONDS = 600
"""The first rows need `clicks.wait`, and the gate its first evidence. The model's age counts from then on."""
Show = Callable[[pl.DataFrame], None]


def with_a_champion(folder: Path, model: str, world: Simulator, source: dict[str, Any]) -> Workspace:
    settings = {
        "model": model,
        "clicks": {"wait": "2m"},
        "entities": {"user": {"recent": {"of": "ad_id"}}},
        "promotion": {"approval": "automatic"},
        "gate": {"margin": 0.001},
    }
    config = override(parse_config(preset_text("demo")), settings)
    workspace = new_workspace(config, folder / "workspace")
    world.ads().write_parquet(folder / "ads.parquet")
    clickgate.ingest(workspace, folder / "ads.parquet", entity="ad")
    history = world.impressions(datetime.now(UTC) - HISTORY, HISTORY, 100_000).drop(TRUE_PROBABILITY)
    history.write_parquet(folder / "history.parquet")
    clickgate.ingest(workspace, folder / "history.parquet")
    name = train_in_process(workspace, FeastStore(workspace.storage, config))
    harness.check(promote_if_passed(workspace, name), "the first model did not pass")
    changed = override(config, {"source": source}).model_dump_json(exclude_unset=True)
    (workspace.root / "clickgate.yaml").write_text(changed)
    return Workspace.open(workspace.root)


def post(url: str, route: str, **body: Any) -> dict[str, Any]:
    return dict(httpx.post(f"{url}/{route}", json=body, timeout=60).raise_for_status().json())


def through_the_service(url: str) -> Show:
    def show(rows: pl.DataFrame) -> None:
        ids = post(url, "predict", rows=rows.drop("click", "time", "impression_id").to_dicts())[
            "impression_ids"
        ]
        post(url, "feedback", shown=ids, clicked=list(itertools.compress(ids, rows["click"])))

    return show


def through_kafka(cluster: kafka.Cluster) -> Show:
    def show(rows: pl.DataFrame) -> None:
        cluster.send("shown", rows.drop("click"))
        cluster.send("events", rows.filter(click=1).select("impression_id", click_time=datetime.now(UTC)))

    return show


def seconds_until_a_click_counts(url: str, show: Show, row: pl.DataFrame, number: int) -> float:
    context = row.drop("click", "time", "impression_id", "user_id").row(0, named=True)
    twins = [{"user_id": f"{kind}-{number}"} for kind in ("clicker", "twin")]

    def differ() -> bool:
        ranked = post(url, "rank", context=context, candidates=twins)["candidates"]
        return bool(ranked[0]["score"] != ranked[1]["score"])

    harness.check(not differ(), "two new users had different scores before either had clicked")
    own = {"impression_id": f"probe-{number}", "user_id": twins[0]["user_id"], "ad_id": "ad-0", "click": 1}
    start = time.monotonic()
    show(row.with_columns(**{name: pl.lit(value) for name, value in own.items()}, time=datetime.now(UTC)))
    while not differ() and time.monotonic() - start < 120:
        time.sleep(0.25)
    return time.monotonic() - start


def freshness(folder: Path, model: str, source: str, minutes: float) -> dict[str, Any]:
    world, stopping = Simulator(start=datetime.now(UTC) - HISTORY), threading.Event()
    with ExitStack() as running:
        cluster = running.enter_context(kafka.running(shown=6, events=3))
        topics = {"kafka": {"servers": cluster.servers, "impressions": "shown", "events": "events"}}
        workspace = with_a_champion(folder, model, world, topics if source == "kafka" else {})
        service = running.enter_context(clickgate.serve(workspace, port=free_port()))
        service.wait_until_ready()
        running.enter_context(
            child(clickgate_command("-C", workspace.root, "follow"), stdout=subprocess.DEVNULL)
        )
        show = through_kafka(cluster) if source == "kafka" else through_the_service(service.url)
        start, ages, delays = time.monotonic(), list[float](), list[float]()

        def traffic() -> None:
            for second in itertools.count(1):
                since = datetime.now(UTC) - SECOND
                rows = world.impressions(since, SECOND, RATE).drop(TRUE_PROBABILITY)
                show(rows.with_columns(impression_id=f"{second}-" + pl.col("impression_id")))
                if second > SETTLING_SECONDS:
                    served = updates.as_served(workspace.ledger, versions.get(workspace.ledger, "v1"))
                    ages.append((datetime.now(UTC) - served.manifest.seen_through).total_seconds() / 60)
                if stopping.wait(max(start + second - time.monotonic(), 0)):
                    return

        (sender := threading.Thread(target=traffic, daemon=True)).start()
        row = world.impressions(datetime.now(UTC), SECOND, 1).drop(TRUE_PROBABILITY)
        for number in range(1, round(2 * minutes) + 1):
            time.sleep(max(start + 30 * number - time.monotonic(), 0))
            delays.append(seconds_until_a_click_counts(service.url, show, row, number))
            harness.progress(f"A click counted after {delays[-1]:.1f} s")
            harness.check(sender.is_alive(), "a request failed")
        stopping.set()
        sender.join()
    return {
        "seconds until a click counts": {"median": statistics.median(delays), "most": max(delays)},
        "minutes since the newest learned row": {"median": statistics.median(ages), "most": max(ages)},
    }


def reading(folder: Path, count: int = 240_000) -> dict[str, float]:
    """The seconds that `ingest` takes for the same rows from Kafka and from a file of JSON Lines."""
    rows = Simulator().impressions(datetime.now(UTC) - HISTORY, HISTORY, count).drop(TRUE_PROBABILITY)
    rows.write_ndjson(folder / "log.jsonl")
    config, numbers = override(parse_config(preset_text("demo")), {"entities": {}}), itertools.count()
    with kafka.running(shown=24) as cluster:
        cluster.send("shown", rows)
        topic = override(config, {"source": {"kafka": {"servers": cluster.servers, "impressions": "shown"}}})

        def ingest(*files: Path) -> None:
            workspace = new_workspace(config if files else topic, folder / str(next(numbers)))
            harness.check(clickgate.ingest(workspace, *files).rows == count, "rows are missing")

        return harness.interleaved({"kafka": ingest, "file": lambda: ingest(folder / "log.jsonl")}, rounds=5)


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--only", choices=("reading", "fm-ftrl", "deepfwfm"), action="append")
    parser.add_argument("--source", choices=("service", "kafka"), default="service")
    parser.add_argument("--minutes", type=float, default=20, help="for each family (default: 20)")
    options = parser.parse_args()
    ratios, details = {}, dict[str, Any]()
    for name in options.only or ("reading", "fm-ftrl", "deepfwfm"):
        with tempfile.TemporaryDirectory() as root:
            if name == "reading":
                details["seconds to ingest"] = seconds = reading(Path(root))
                ratios["kafka"] = seconds["file"] / seconds["kafka"]
            else:
                details[name] = freshness(Path(root), name, options.source, options.minutes)
    harness.report(ratios, details, as_json=options.json)


if __name__ == "__main__":
    main()
