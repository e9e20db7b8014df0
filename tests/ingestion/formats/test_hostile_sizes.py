"""Files built to exhaust memory or time are refused by a process that has little of either."""

import gzip
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from tests.ingestion.files import as_csv, impressions, new_workspace

CPU_SECONDS = 90
PEAK_BYTES = 1 << 30
HEADER = as_csv(impressions(1)).encode()
CHILD = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
from clickgate.ingestion.storing import ingest
from clickgate.workflows.workspace import Workspace

workspace = Workspace.open(sys.argv[1])
batches = ingest(workspace.storage, workspace.config, []).batches
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
reasons = {{batch.source.split("/")[-1]: batch.reason for batch in batches}}
print(json.dumps([reasons, int(peak.split()[1]) << 10]))
"""


def gigabytes_of(piece):
    """Members of a gzip file follow each other, so one packed block does for them all."""
    return gzip.compress(HEADER) + gzip.compress(piece * ((16 << 20) // len(piece))) * 200


def parquet_of(column, repeats=1):
    sink, table = pa.BufferOutputStream(), pa.table({"city": column})
    with parquet.ParquetWriter(sink, table.schema, compression="zstd", store_schema=False) as writer:
        for _ in range(repeats):
            writer.write_table(table)
    return sink.getvalue().to_pybytes()


def one_value(value, rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), [value])


def hostile_files():
    return {
        "endless-line.gz": (gigabytes_of(b"a"), "limit of"),
        "endless-rows.gz": (gigabytes_of(b"\n"), "limit of 200 times"),
        "long-line": (HEADER + b"a" * (50 << 20) + b"\n", "line 3 is longer than the limit"),
        "wide": (
            ",".join(map("c{}".format, range(100_000))) + "\n" + "1," * 99_999 + "1\n",
            "limit of 2,000",
        ),
        "many-keys": ("".join(f'{{"k{number}": 1}}\n' for number in range(200_000)), "limit of 2,000"),
        "deep-json": ('{"a":' * 100_000 + "\n", "bad"),
        "open-quotes": (HEADER + b'"\n' * 500_000 + b'"a\n' * 200_000, "bad"),
        "many-values": (as_csv([row | {"tags": "a," * 400_000} for row in impressions(20)]), "10,000 values"),
        "many-fields": ("".join(f"1 {number}:1:1\n" for number in range(100_000)), "limit of 1,000"),
        "parquet-rows": (parquet_of(one_value("x", 1 << 20), repeats=200), "limit of"),
        "parquet-cells": (parquet_of(one_value("x" * 500_000, 200_000)), "limit of"),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
@pytest.mark.integration
def test_hostile_sizes_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    workspace, files = new_workspace(tmp_path), hostile_files()
    for name, (content, _) in files.items():
        (tmp_path / "incoming" / name).write_bytes(content.encode() if isinstance(content, str) else content)
    command = [sys.executable, "-c", CHILD, str(workspace.root)]
    environment = os.environ | {"POLARS_MAX_THREADS": "2"}
    child = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert child.returncode == 0, child.stderr[-2_000:]
    reasons, peak = json.loads(child.stdout)
    assert {
        name: reasons[name] for name, (_, cause) in files.items() if cause not in (reasons[name] or "")
    } == {}
    assert peak < PEAK_BYTES
    assert workspace.files.find("partitions") == []
