"""Small logs as warehouses export them, and what `init --from` and the readers make of them."""

import random
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.loading import parse_config
from clickgate.config.source import Source
from clickgate.ingestion.inference import Hints, infer
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.storing import ingest
from clickgate.workflows.workspace import Workspace

SIZE = 240
COLOURS = ["red", "grey", "blue", "gold", "pink", "green"]
CLICKS = [int(number % 5 == 0) for number in range(SIZE)]
TIMES = [datetime.fromisoformat("2026-03-01") + timedelta(minutes=10 * number) for number in range(SIZE)]


def drawn(make, seed=0, size=SIZE):
    chance = random.Random(seed)
    return [make(chance) for _ in range(size)]


SITES = drawn(lambda chance: f"s{chance.randrange(8)}")
LISTS = drawn(lambda chance: chance.sample(COLOURS, chance.randint(1, 4)), seed=1)
LOG = pl.DataFrame({"time": TIMES, "click": CLICKS, "site": SITES})


def log_with(**columns):
    return LOG.hstack(pl.DataFrame(columns))


def lines(pattern, **columns):
    """A line for each row of the log, such as `{click} |a {site}`."""
    return "".join(pattern.format(**row) + "\n" for row in log_with(**columns).iter_rows(named=True))


def saved(folder, content, name="log"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pl.DataFrame):
        content.write_parquet(path) if name.endswith(".parquet") else content.write_csv(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def proposed(path, source=None, **hints):
    return infer(str(path), Hints(**hints, source=Source(**source or {})))


def columns_of(path, **hints):
    return proposed(path, **hints).settings["columns"]


def read(path, **hints):
    """The rows under the settings that `init` writes, typed as ingest types them but without its checks."""
    config = parse_config(proposed(path, **hints).as_yaml())
    return pl.concat(read_for_scoring(path, config, config.log_schema, to_measure=True))


def ingested(path, first=None, **hints):
    workspace = Workspace.create(path.parent / "workspace", proposed(first or path, **hints).as_yaml())
    return workspace, ingest(workspace.storage, workspace.config, [str(path)])


def warnings_of(result):
    return " ".join(check.found for batch in result.batches for check in batch.warnings)
