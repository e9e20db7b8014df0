"""Logs of any size without an id, and ways to deliver them and to see what the log then holds."""

import io
from datetime import timedelta

import numpy as np
import polars as pl

from clickgate.storage.batches import Removal
from clickgate.workflows.upkeep import removal
from tests.ingestion.files import START, deliver, new_workspace, stored

CELLS = ["click", "user", "item", "price"]


def log(size, seed=0, *, users=5_000, items=300, prices=10_000, seconds=1):
    """Times are `seconds` apart, rounded down to whole seconds."""
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "time": [START + timedelta(seconds=int(row * seconds)) for row in range(size)],
            "click": (random.random(size) < 0.2).astype(int),
            "user": [f"u{code}" for code in random.integers(users, size=size)],
            "item": [f"i{code}" for code in random.integers(items, size=size)],
            "price": (1 + random.integers(prices, size=size)) / 100,
        }
    )


def workspace_for(root, time="time", id=None, **settings):
    columns = {"time": time, "id": id, "numeric": ["price"], "categorical": ["user", "item"], "multi": []}
    return new_workspace(root, columns, **settings)


def send(workspace, rows, name, **options):
    """The batch that the rows became."""
    content = io.BytesIO()
    rows.write_parquet(content) if name.endswith(".parquet") else rows.write_csv(content)
    (batch,) = deliver(workspace, content.getvalue(), name, **options).batches
    return batch


def held(workspace):
    rows = stored(workspace)
    return sorted(rows.rename({"_label": "click"}).select(CELLS).rows()) if rows.height else []


def cells(*frames):
    return sorted(row for rows in frames for row in rows.select(CELLS).rows())


def shuffled(rows, seed=0):
    return rows.sample(fraction=1, shuffle=True, seed=seed)


def with_edits(rows, places, **changes):
    is_edited = pl.int_range(pl.len()).is_in(list(places))
    return rows.with_columns(pl.when(is_edited).then(new).otherwise(n).alias(n) for n, new in changes.items())


def take_out(workspace, batch):
    """The batches that could not be completed."""
    return removal.remove(workspace, batch.id, Removal(actor="ana", reason="wrong", time=workspace.now()))[1]
