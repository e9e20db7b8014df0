"""Writes tests/release/e266d6c/served.tar.xz. Run it with that release's code, in an empty folder:

PYTHONPATH=RELEASE:THIS_REPOSITORY/tests/labels python -m record_served
"""

import shutil
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

START, HOUR = datetime(2026, 3, 1, tzinfo=UTC), timedelta(hours=1)
CONFIG = """
clock: simulated
columns: {label: click, time: time, id: impression_id, numeric: [price]}
clicks: {separate: true}
"""


def impressions(prefix):
    """Three hours, with every fifth clicked."""
    number = pl.int_range(1_800)
    return pl.select(
        _id=pl.format(prefix + "{}", number),
        _time=pl.lit(START) + pl.duration(seconds=6 * number),
        price=number.cast(pl.Float64),
        clicked=number % 5 == 0,
    )


def is_delivered():
    """The first hour's clicks have all come, half of the second's, and none of the third's."""
    return (pl.col("price") < 600) | ((pl.col("price") < 1_200) & (pl.col("price") % 2 == 0))


def main():
    from clickgate.feedback import closing
    from clickgate.storage import partitions
    from clickgate.workflows.ingesting import ingest_streams
    from clickgate.workflows.workspace import Workspace

    workspace = Workspace.create(Path("workspace"), CONFIG)
    noted = {"_version": pl.lit("v1"), "_role": pl.lit("champion"), "_route": pl.lit("rank"), "_score": 0.2}
    noted |= {"_degraded": False, "_feature_age": 0.0}
    for hour, rows in enumerate(impressions("served-").iter_slices(600)):
        workspace.storage.set_clock(START + hour * HOUR)
        # One candidate of the first hour is ranked again, and shown only then.
        again = rows.head(hour < 2).with_columns(_id=pl.lit("twice"), clicked=False)
        served = pl.concat([rows, again]).drop("clicked").with_columns(**noted)
        partitions.append(workspace.storage, partitions.PREDICTIONS, served)
        events = pl.concat([rows, again.head(hour)]).with_columns(pl.col("clicked") & is_delivered())
        partitions.append(workspace.storage, partitions.FEEDBACK, events.drop("price"))
    workspace.storage.set_clock(START + 3.5 * HOUR)
    while due := closing.next_due(workspace, workspace.now()):
        closing.close(workspace, due, lambda _: None)

    filed = impressions("filed-").rename({"_id": "impression_id", "_time": "time"})
    filed.drop("clicked").write_csv("impressions.csv")
    filed.filter("clicked", is_delivered()).select("impression_id", "time").write_csv("clicks.csv")
    ingest_streams(workspace, ["impressions.csv"], ["clicks.csv"])
    shutil.rmtree("workspace/store/reports")
    with tarfile.open("served.tar.xz", "w:xz") as archive:
        archive.add("workspace", filter=lambda member: member.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main()
