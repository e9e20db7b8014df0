"""Records a release, for the tests beside this file. Run it with that release's code installed:

    python -m tests.release.record FOLDER tests/release/COMMIT

FOLDER is where the workspace is made. The ledger keeps its path, so choose a neutral one, such as /srv/ads.
"""

import json
import shutil
import sys
import tarfile
import textwrap
import time
from pathlib import Path

import polars as pl
import yaml

from tests.release import tour

SETTINGS = {"clock": "simulated", "training": {"hidden": [32, 32], "epochs": 6}, "pruning": {"epochs": 2}}
# Logs that are stored already, and what the tools make again when they need it.
LEFT_OUT = ("logs", "state/bentoml", "state/kubeflow", "state/locks")


def first_days(run):
    """Two DeepFwFM champions, FTRL's state and a snapshot of it, a side table, counts and served traffic."""
    run("init", ".", "--preset", "demo")
    config = run.root / "clickgate.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | SETTINGS, sort_keys=False))
    for version, first_day, days, rows in (("v1", 0, 2, 12_000), ("v2", 2, 2, 14_000)):
        run("simulate", f"logs/{version}", "--rows", rows, "--days", days, "--first-day", first_day)
        tour.set_clock(run.root, f"2026-01-0{first_day + days + 1}T00:00:00+00:00")
        log = run.root / "logs" / version / "impressions.csv"
        log.write_text(log.read_text() + "a line that is no row\n")
        run("ingest", f"logs/{version}/ads.csv", "--entity", "ad")
        run("ingest", log)
        run("update")
        run("train")
        run("promote", version, "--actor", "release-test")
    run("train", "--model", "fm-ftrl", statuses=(0, 3))

    run("simulate", "logs/served", "--rows", 12_000, "--days", 1, "--first-day", 4)
    shown = pl.read_csv(run.root / "logs/served/impressions.csv").head(900)
    with tour.service(run.root) as client:
        rows = shown.drop("click", "true_probability")
        served = client.post("/predict", json={"rows": rows.to_dicts()}).raise_for_status().json()
        clicked = shown.filter(click=1)["impression_id"].to_list()
        client.post("/feedback", json={"shown": served["impression_ids"], "clicked": clicked})
    tour.set_clock(run.root, "2026-01-05T01:45:00+00:00")
    run("monitor")  # It closes the first hour of the traffic, and leaves the second for the tests.
    rows[::15].write_csv(run.root / "rows.csv")


def main(root, target):
    root.mkdir(parents=True)
    target.mkdir(parents=True, exist_ok=True)
    first_days(tour.Commands(root))
    for name in LEFT_OUT:
        shutil.rmtree(root / name)
    with tarfile.open(target / "workspace.tar.xz", "w:xz") as archive:
        archive.add(root, "workspace")

    run = tour.Commands(root)
    scores = {name: run("predict", "rows.csv", "--version", name)["scores"] for name in ("v1", "v2", "v3")}
    served_copy = shutil.copytree(root, root.with_name(f"{root.name}-served"))
    with tour.service(served_copy) as client:
        rows = pl.read_csv(root / "rows.csv").to_dicts()
        scores["served"] = client.post("/predict", json={"rows": rows}).json()["scores"]
        replies = tour.replies(client)
        time.sleep(3)  # Scores are counted when the prediction log is written.
        metrics = tour.metric_names(client)
    tour.second_day(run)
    offered = {
        "flags": tour.flags(),
        "json": {name: sorted(keys) for name, keys in run.keys.items()},
        "replies": replies,
        "metrics": metrics,
        "settings": tour.settings(),
    }
    manual = [page.read_text() for page in (Path("README.md"), *Path("docs").rglob("*.md"))]
    (target / "shown.txt").write_text(
        textwrap.fill(" ".join(tour.shown_words(manual)), 110, break_on_hyphens=False) + "\n"
    )
    (target / "scores.json").write_text(json.dumps(scores) + "\n")
    (target / "offered.json").write_text(json.dumps(offered, indent=0) + "\n")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
