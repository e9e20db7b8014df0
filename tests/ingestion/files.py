"""A small log, ways to write it, and ways to see what ingest made of it."""

import csv
import io
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import yaml

from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.storing import ingest
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

START = datetime(2026, 3, 1, tzinfo=UTC)
COLUMNS = {
    "label": "click",
    "time": "time",
    "id": "impression_id",
    "numeric": ["price", "views"],
    "categorical": ["user_id", "city"],
    "multi": ["tags"],
}


def new_workspace(root, columns=None, **settings):
    return Workspace.create(root, yaml.safe_dump({"columns": COLUMNS | (columns or {}), **settings}))


def impressions(count=60, first=0):
    """The same row always has the same values. Ids have 20 digits, and users leading zeros."""
    rows = []
    for number in range(first, first + count):
        chance = random.Random(number)
        rows.append(
            {
                "impression_id": str(98765432109876543210 + number),
                "time": START + timedelta(hours=7 * number, seconds=number),
                "click": int(number % 3 == 0),
                "user_id": f"00{number % 7}",
                "city": None if number % 11 == 5 else chance.choice(["Köln", "São Paulo", 'The "Loop", IL']),
                "price": None if number % 13 == 4 else chance.randrange(1, 900_000) / 100,
                "views": chance.randrange(5_000),
                "tags": ",".join(chance.sample("abcd", 2)),
            }
        )
    return rows


def respelled(rows, **spellings):
    """`respelled(rows, click=bool)` passes each row's `click` through `bool`."""
    return [
        {
            name: value if value is None else spellings.get(name, lambda v: v)(value)
            for name, value in row.items()
        }
        for row in rows
    ]


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def deliver(workspace, content, name="log.csv", **options):
    path = workspace.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ingest(workspace.storage, workspace.config, [str(path)], **options)


def counts(result):
    return result.rows, result.duplicates, result.quarantined


def stored(workspace, kind=partitions.LOG):
    found = [
        partitions.scan(workspace.storage, p).collect() for p in partitions.stored(workspace.ledger, kind)
    ]
    return pl.concat(found, how="diagonal_relaxed") if found else pl.DataFrame()


def bad_rows(workspace, result):
    """The reason of each line that was quarantined."""
    return dict(quarantine.bad_rows(workspace.files, result.batches[0]).select("line", "reason").rows())
