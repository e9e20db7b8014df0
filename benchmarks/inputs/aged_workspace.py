"""A workspace that has taken a delivery every quarter of an hour, and a new version every day, for long.

Ingesting 35,000 files one by one would take days. So only the first is, and the others get the same
files and ledger rows in bulk: a file in `incoming/`, a batch, a report, and rows in the day's file.
"""

import hashlib
import io
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import sqlalchemy as sa

from benchmarks.inputs.manifests import untrained
from clickgate.config.schema import ID, LABEL, SCORE, TIME, WEIGHT
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.storing import ingest
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.registry import deployments, versions
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.scoring.model import load
from clickgate.storage import partitions, tables
from clickgate.storage.manifest import MODEL_FILE, REFERENCE_FILE
from clickgate.storage.partitions import LOG, Partition
from clickgate.workflows import maintaining
from clickgate.workflows.upkeep.compaction import FILES_A_MERGE
from clickgate.workflows.workspace import Workspace

USERS, ADS, ROWS = 1_000_000, 2_000, 100
EVERY, A_DAY = timedelta(minutes=15), 96
CONFIG = """
clock: simulated
columns: {label: click, time: time, id: id, user: user, numeric: [price], categorical: [user, ad, site]}
entities:
  user: {key: user, counts: {window: 7d, step: 1h}}
  ad: {key: ad, counts: {window: 7d, step: 1h}}
"""
END = START + timedelta(days=365)
"""Every history ends here, so that workspaces of different ages differ only in how far back they reach."""


def impressions(since: datetime, span: timedelta, rows: int, name: str = "log") -> pl.DataFrame:
    """As a log holds them, evenly spread in time."""
    random = np.random.default_rng([int(since.timestamp()), *name.encode()])
    micros = int(since.timestamp() * 1e6) + np.arange(rows) * (span // timedelta(microseconds=1) // rows)
    ids = {"user": USERS, "ad": ADS, "site": 50}
    return pl.DataFrame(
        {
            "id": f"{name}-" + pl.Series(micros // 1000).cast(pl.String),
            "time": pl.Series(micros).cast(TIME_TYPE),
            "click": (random.random(rows) < 0.2).astype(np.int8),
            "price": random.lognormal(3, 0.5, rows).round(2),
            **{
                key: key[0] + pl.Series(random.integers(n, size=rows)).cast(pl.String)
                for key, n in ids.items()
            },
        }
    )


def as_stored(rows: pl.DataFrame) -> pl.DataFrame:
    label, weight = pl.col("click").cast(pl.Float32).alias(LABEL), pl.lit(1, pl.Float32).alias(WEIGHT)
    return rows.select(pl.col("id").alias(ID), pl.col("time").alias(TIME), label, weight, *rows.columns[3:])


def deliver(workspace: Workspace, since: datetime) -> None:
    impressions(since, EVERY, ROWS).write_csv(_incoming(workspace, since))


def build(folder: Path, count: int) -> None:
    """Its clock stands at `END`, after `count` deliveries."""
    workspace, first = Workspace.create(folder, CONFIG), END - count * EVERY
    workspace.storage.set_clock(first + EVERY)
    deliver(workspace, first)
    ingest(workspace.storage, workspace.config, [])
    old = count - FILES_A_MERGE
    for done in range(1, old, A_DAY):
        _add_deliveries(workspace, first + done * EVERY, min(A_DAY, old - done), merged=True)
    _add_deliveries(workspace, first + old * EVERY, FILES_A_MERGE, merged=False)
    workspace.storage.set_clock(END)
    FeastStore(workspace.storage, workspace.config).publish()
    _add_versions(workspace, max(count // A_DAY, 1))
    maintaining.clean(workspace)


def _incoming(workspace: Workspace, since: datetime) -> Path:
    return workspace.root / "incoming" / f"{since:%Y%m%dT%H%M}.csv"


def _add_deliveries(workspace: Workspace, since: datetime, count: int, *, merged: bool) -> None:
    """If they are `merged`, their rows lie in one file, as `clean` leaves them."""
    log, folder = impressions(since, count * EVERY, count * ROWS), f"partitions/log/{since:%Y-%m-%d}"
    place_of_rows = _write_merged(workspace, folder, as_stored(log)) if merged else {}
    with workspace.ledger.read() as connection:
        model = connection.execute(tables.batches.select().limit(1)).mappings().one()
    report = workspace.files.local(model["details"]["report"]).read_bytes()
    header, *lines = log.write_csv().encode().splitlines(keepends=True)
    rows: dict[sa.Table, list[dict]] = {tables.batches: [], tables.partitions: [], tables.records: []}
    for index in range(count):
        start, row = since + index * EVERY, index * ROWS
        content, file = b"".join([header, *lines[row : row + ROWS]]), _incoming(workspace, start)
        file.write_bytes(content)
        digest, place = hashlib.sha256(content).hexdigest(), f"incoming/{file.name}"
        stamp = deliveries.Delivery(*deliveries.locate(str(file))).stamp()
        rows[tables.records].append({"key": f"pulled/{place}", "value": {"stamp": stamp}})

        batch = hashlib.sha256(f"{LOG} {digest}".encode()).hexdigest()[:16]
        details = model["details"] | {"size": len(content), "report": f"reports/batches/{batch}.html"}
        workspace.files.local(details["report"]).write_bytes(report)
        own = {"id": batch, "source": str(file), "place": place, "head": digest[:16], "details": details}
        rows[tables.batches].append({**model, **own, "created": start + EVERY})

        times = start, start + EVERY - EVERY / ROWS, start + EVERY
        partition = Partition(LOG, f"{folder}/{digest[:32]}.parquet", ROWS, *times, batch)
        if merged:
            partition = replace(partition, **place_of_rows, first_row=row)
        else:
            partition = partitions.write_file(workspace.files, partition, as_stored(log[row : row + ROWS]))
        rows[tables.partitions].append({k: v for k, v in vars(partition).items() if k != "number"})
    with workspace.ledger.transaction() as connection:
        for table, values in rows.items():
            connection.execute(table.insert(), values)


def _write_merged(workspace: Workspace, folder: str, rows: pl.DataFrame) -> dict[str, Any]:
    buffer = io.BytesIO()
    rows.write_parquet(buffer, compression_level=1, row_group_size=16_384)
    checksum = hashlib.sha256(buffer.getvalue()).hexdigest()
    path = f"{folder}/merged-{checksum[:32]}.parquet"
    workspace.files.write(path, buffer.getvalue())
    return {"merged_into": path, "size": len(buffer.getvalue()), "checksum": checksum}


def _add_versions(workspace: Workspace, days: int) -> None:
    """Each has random weights, lists the log up to its day, and was champion for that day."""
    schema, random = workspace.config.log_schema, np.random.default_rng(0)
    rows = FeastStore(workspace.storage, workspace.config).join(
        as_stored(impressions(END, EVERY, 5_000, "sample")), schema
    )
    encoder = Encoder.fit(rows.lazy(), schema.fields, workspace.config.encoding)
    count, fields = encoder.feature_count, len(schema.fields)
    empty = np.zeros((count, 0)), np.zeros((fields, 0)), np.zeros((fields, fields))
    weights = DeepFwFMWeights(-1.4, random.normal(0, 0.05, count), *empty, [], None)
    paths = [partition.path for partition in partitions.stored(workspace.ledger, LOG)]
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder) / name for name in (MODEL_FILE, REFERENCE_FILE)}
        write_deepfwfm(files[MODEL_FILE], schema, encoder, weights, family="lr")
        scores = pl.Series(SCORE, load(files[MODEL_FILE]).score(rows))
        rows.with_columns(scores).write_parquet(files[REFERENCE_FILE])
        for day in range(1, days + 1):
            workspace.storage.set_clock(END - timedelta(days=days - day))
            manifest = untrained("lr", schema, workspace.now(), rows=(4_500, 500))
            lineage = manifest.lineage.model_copy(update={"partitions": tuple(paths[: day * A_DAY])})
            manifest = manifest.model_copy(update={"lineage": lineage})
            name = versions.register(workspace.storage, files, manifest, f"day-{day}").name
            seen = deployments.current(workspace.ledger)
            state = seen.state.but(
                champion=name, previous=(*seen.state.previous, seen.state.champion or name)
            )
            deployments.change(workspace.storage, seen, "promote", state, actor="benchmark", reason="")
