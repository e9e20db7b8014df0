"""Simulated impressions and clicks, a plain reference for their join, and ways to deliver them."""

import itertools
import random
from collections import Counter, defaultdict
from datetime import timedelta

import polars as pl

from clickgate.labels import summary
from clickgate.labels.closing import label_due
from clickgate.labels.served import outcomes, traffic, windows
from clickgate.storage import partitions
from clickgate.workflows.ingesting import ingest
from tests.ingestion.files import START, new_workspace, stored

WAIT = timedelta(minutes=30)
HOUR = timedelta(hours=1)
_FILE_NUMBERS = itertools.count()


def workspace_at(root, clicks=None, **settings):
    columns = {"numeric": ["price"], "categorical": ["user_id"], "multi": []}
    return new_workspace(root, columns, clicks={"separate": True, **(clicks or {})}, **settings)


def simulate(hours=6, seed=0, per_hour=300, first_hour=0):
    """A fifth are clicked, most within seconds. Some clicks are late, repeated or for no impression."""
    chance, impressions, clicks = random.Random(seed), [], []
    for number in range(first_hour * per_hour, (first_hour + hours) * per_hour):
        name, time = f"i{number}", START + HOUR * (number / per_hour)
        impressions.append(
            {"impression_id": name, "time": time, "user_id": f"u{number % 9}", "price": number}
        )
        while chance.random() < 0.2:
            minutes = chance.choices(
                [chance.random(), 30 * chance.random(), 30, 30.01, 90], [80, 11, 3, 3, 3]
            )
            clicks.append({"impression_id": name, "click_time": time + timedelta(minutes=minutes[0])})
        if chance.random() < 0.01:
            clicks.append({"impression_id": f"unknown{number}", "click_time": time})
    return pl.DataFrame(impressions), pl.DataFrame(clicks).unique().sort("click_time", "impression_id")


def reference(impressions, clicks, wait=WAIT):
    """The label of each impression whose wait the clicks have passed, and a count of each kind of click."""
    shown, times = dict(impressions.select("impression_id", "time").rows()), defaultdict(list)
    for name, time in clicks.rows():
        times[name].append(time)
    kinds, labels, newest = Counter(), dict.fromkeys(shown, 0), clicks["click_time"].max()
    for name, found in times.items():
        if name not in shown:
            kinds["orphaned_clicks"] += len(found)
            continue
        labels[name] = int(min(found) <= shown[name] + wait)
        kinds["clicks_in_time" if labels[name] else "late_clicks"] += 1
        kinds["repeated_clicks"] += len(found) - 1
    return {name: label for name, label in labels.items() if shown[name] + wait <= newest}, dict(kinds)


def hours(rows, first, last):
    time = pl.col("click_time" if "click_time" in rows.columns else "time")
    return rows.filter(time.is_between(START + first * HOUR, START + last * HOUR, closed="left"))


def saved(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{next(_FILE_NUMBERS)}.csv"
    rows.write_csv(path)
    return str(path)


def send(workspace, rows):
    return ingest(workspace, saved(workspace.root / "sent", rows), clicks="price" not in rows.columns)


def labels(workspace):
    rows = stored(workspace, partitions.LOG)
    assert rows.is_empty() or rows["_id"].is_unique().all()
    return dict(rows.select("_id", "_label").rows()) if rows.height else {}


def assert_joined(workspace, impressions, clicks, wait=WAIT):
    expected, kinds = reference(impressions, clicks, wait)
    streams = summary.current(workspace.storage, workspace.config)
    assert labels(workspace) == expected
    assert streams.model_dump(include=set(kinds)) == kinds
    assert (streams.labelled, streams.waiting) == (len(expected), impressions.height - len(expected))
    assert not streams.problems


def close(world, at=None):
    """Label the served windows that are due, without monitoring's reports, and give their tallies."""
    workspace = world.workspace
    workspace.storage.set_clock(at or world.time + WAIT)
    due, _ = label_due(workspace.storage, workspace.config, workspace.now())
    counted, tallies = outcomes.Outcomes(workspace.storage, workspace.config, [end for _, end in due]), []
    for start, end in due:
        served, orphans = (
            traffic.read(workspace.storage, workspace.config, start, end),
            outcomes.count_orphans(workspace.storage, start, end),
        )
        known = outcomes.WindowCounts(served=served.impressions, orphaned_clicks=orphans)
        tallies.append(counted.counted(end, known))
        with workspace.ledger.transaction() as connection:
            windows.advance(connection, end)
    return tallies
