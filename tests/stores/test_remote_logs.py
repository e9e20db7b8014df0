"""Logs in S3, whose files have fewer abilities than local ones."""

import gzip
import io
import zipfile
from datetime import timedelta

import fsspec
import pytest

from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.ingestion.storing import ingest

pytestmark = pytest.mark.integration


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", content)
    return packed.getvalue()


def as_parquet(rows):
    rows.write_parquet(written := io.BytesIO())
    return written.getvalue()


def test_every_form_of_log_is_read_from_a_bucket(make_workspace, bucket, without_checks):
    workspace = make_workspace(entities={})
    forms = {
        "csv": lambda rows: rows.write_csv().encode(),
        "jsonl": lambda rows: rows.write_ndjson().encode(),
        "csv.gz": lambda rows: gzip.compress(rows.write_csv().encode()),
        "zip": lambda rows: zipped(rows.write_csv()),
        "parquet": as_parquet,
    }
    for day, (suffix, saved) in enumerate(forms.items()):
        with fsspec.open(f"{bucket}/raw/{day}.{suffix}", "wb") as target:
            target.write(saved(Simulator().impressions(START + timedelta(days=day), timedelta(days=1), 200)))
    assert ingest(workspace.storage, workspace.config, [f"{bucket}/raw"]).rows == 1_000
