"""Searches every byte of a folder or a store for a value, as an auditor would."""

import gzip
import io
import json

import pyarrow.parquet as arrow_parquet

from clickgate.ingestion.files import archives


def decoded(content):
    """The bytes as they are, and whatever a Parquet file or an archive holds."""
    yield content
    if content.startswith(b"PAR1"):
        table = arrow_parquet.read_table(io.BytesIO(content))
        texts = (column for column in table.columns if "string" in str(column.type))
        yield json.dumps([column.to_pylist() for column in texts], ensure_ascii=False).encode()
    elif content.startswith(b"\x1f\x8b"):
        yield gzip.decompress(content)
    elif content.startswith((b"BZh", b"\xfd7zXZ", b"PK\x03\x04")):
        yield archives.unpacked(io.BytesIO(content)).read()


def holds(content, *values):
    needles = [value.encode(codec) for value in values for codec in ("utf-8", "utf-16-le")]
    return any(needle in form for form in decoded(content) for needle in needles)


def in_folder(folder, *values):
    """The files that hold any of the values."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [str(path.relative_to(folder)) for path in files if holds(path.read_bytes(), *values)]


def in_store(files, *values):
    return [path for path in files.find("") if holds(files.read(path), *values)]
