"""Finds raw files on any fsspec file system, and tells whether they are whole."""

import glob
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO
from urllib.parse import unquote

import fsspec
import psutil
from fsspec.implementations.local import LocalFileSystem

from clickgate.errors import InputError
from clickgate.ingestion.files import archives, delta

_UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "._COPYING_", "~")
_MARKER_SUFFIXES = ("/", "_$folder$", ".csv.metadata")
"""These end the names of object stores' stand-ins for folders, and of what Athena leaves beside a result."""
_HIVE_FOLDER = re.compile(r"(?<![^/])([^/=]+)=([^/]*)/")
_PART_NAME = re.compile(r"part[-_.]|\d+_\d+|data_\d+|.*(?<!\d)0{6}\d{6}|\d+_part_\d+")
"""Matches the names that Spark, Hive, DuckDB, Snowflake, BigQuery and Redshift give to an export's parts."""
_BLOCK_BYTES = 1 << 20
_LINE_BREAK = re.compile(rb"[\r\n]")


@dataclass(frozen=True)
class Content:
    """Describes a file after decompression, so that it is the same under any name and codec."""

    digest: str
    size: int
    prefix_digest: str | None
    is_closed: bool
    """True if it ends in a line break or is a whole archive, so that no more seems meant to follow."""
    prefix_cuts_a_line: bool = False
    """True if the prefix ends in the middle of a line, which the rest of the file goes on with."""


@dataclass(frozen=True)
class Delivery:
    system: fsspec.AbstractFileSystem
    path: str
    copy_of: str | None = None
    """The address that it was delivered at, if this is the copy that quarantine keeps."""
    table: delta.DeltaTable | None = None
    """The Delta table that it belongs to."""
    values: dict[str, str | None] | None = field(default=None, compare=False)
    """The columns that its Delta table's log gives it. The names of the table's folders mean nothing."""
    refusal: str | None = None
    """Why it cannot be read, if finding it has shown that already."""

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    @property
    def address(self) -> str:
        return self.path if self.is_local else str(self.system.unstrip_protocol(self.path))

    @property
    def folder_values(self) -> dict[str, str | None]:
        return folder_values(self.copy_of or self.path) if self.values is None else self.values

    @property
    def export(self) -> str | None:
        """The folder of the table that this is a part file of, if it is one."""
        if self.table:
            return f"{self.table.address}/"
        if hive := _HIVE_FOLDER.search(self.address):
            return self.address[: hive.start()]
        folder, name = posixpath.split(self.address)
        return f"{folder}/" if _PART_NAME.match(name) else None

    def stamp(self) -> str:
        """A text that changes whenever the file does. The file is not read for it."""
        self.system.invalidate_cache()
        return _stamp(self.system.info(self.path))

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The decompressed bytes. The file's content names its codec, whatever its suffix says."""
        if self.refusal:
            raise InputError(self.refusal)
        with self.system.open(self.path, "rb") as raw:
            yield archives.unpacked(raw)

    def content(self, prefix_bytes: int = 0) -> Content:
        """Digest the whole file, and its first `prefix_bytes`. This shows whether an archive is whole."""
        with self.open() as stream:
            return _summed(stream, prefix_bytes)

    def packed_content(self) -> Content:
        """Identifies an archive that cannot be unpacked."""
        with self.system.open(self.path, "rb") as raw:
            return _summed(raw, 0)

    def is_open_for_writing(self) -> bool:
        return bool(open_for_writing([self]))


def open_for_writing(files: Sequence[Delivery]) -> set[Delivery]:
    """Those of `files` that a process of this machine is writing. Only Linux tells how a file was opened."""
    local = [file for file in files if file.is_local]
    written = {
        opened.path
        for process in (psutil.process_iter(["open_files"]) if local else ())
        for opened in process.info["open_files"] or ()
        if getattr(opened, "mode", "r") != "r"
    }
    return {file for file in local if os.path.realpath(file.path) in written}


def _summed(stream: BinaryIO, prefix_bytes: int) -> Content:
    digest, size, tail, prefix, is_cut = hashlib.sha256(), 0, b"", None, False
    while block := stream.read(
        min(_BLOCK_BYTES, prefix_bytes - size) if size < prefix_bytes else _BLOCK_BYTES
    ):
        is_cut |= 0 < size == prefix_bytes and not _LINE_BREAK.search(tail + block[:1])
        digest.update(block)
        size, tail = size + len(block), (tail + block[-2:])[-2:]
        if size == prefix_bytes:
            prefix = digest.hexdigest()
    # An archive that unpacks to its end is whole, however its last line ends.
    is_closed = not stream.seekable() or bool(_LINE_BREAK.search(tail))
    return Content(digest.hexdigest(), size, prefix, is_closed, is_cut)


def folder_values(path: str) -> dict[str, str | None]:
    """The columns that Hive's folders stand for: day=2026-03-01/ gives each row in it a `day`."""
    values = {unquote(name): unquote(value) for name, value in _HIVE_FOLDER.findall(path)}
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in values.items()}


def find(sources: Sequence[str], tables: list[delta.DeltaTable] | None = None) -> list[Delivery]:
    """The files that paths, folders and globs stand for: sources in the order given, files by name.

    The Delta tables among them are added to `tables`. Then one that has become empty is no error.
    """
    found: list[Delivery] = []
    for source in sources:
        (system, path), seen = locate(source), list[delta.DeltaTable]()
        if system.isfile(path):
            files = [Delivery(system, path)]
        elif system.isdir(path) or not glob.has_magic(path):
            files = _under(system, path, seen)
        else:
            # `**` matches a folder and its files alike.
            matched = {f.path: f for match in system.glob(path) for f in _matched(system, match, seen)}
            files = [matched[match] for match in sorted(matched, key=_natural_order)]
            if system.isdir(root := posixpath.dirname(path.partition("*")[0]) + delta.LOG):
                live = _under(system, root.removesuffix(delta.LOG), seen)
                files = [file for file in live if file.path in matched or file.refusal]
        if tables is not None:
            tables += seen
        if not files and (tables is None or not seen):
            raise InputError(f"There is no file at {source}.")
        found += files
    return found


def in_folder(
    address: str, tables: list[delta.DeltaTable] | None = None
) -> Iterator[tuple[str, Delivery, str]]:
    """Each finished file under a folder: its path inside it, and the stamp that the listing gave it."""
    for inside, file, info in _listed(*locate(address), [] if tables is None else tables):
        yield inside, file, _stamp(info)


def _listed(
    system: fsspec.AbstractFileSystem, folder: str, tables: list[delta.DeltaTable]
) -> Iterator[tuple[str, Delivery, Any]]:
    """List the finished files under a folder. Of a Delta table, only those that its log says are live."""
    folder = posixpath.normpath(folder)
    found = system.find(folder, detail=True)
    logs = {path.partition(delta.LOG)[0]: path for path in sorted(found) if delta.LOG in path}
    live: dict[str, Delivery] = {}
    for root, log in logs.items():
        try:
            tables.append(table := delta.read(system, root, Delivery(system, root).address, found))
            for name, values in table.files.items():
                path = f"{root}/{name}"
                live[path] = Delivery(system, path, table=table, values=folder_values(f"{root}/") | values)
        except InputError as error:
            yield log.removeprefix(folder).lstrip("/"), Delivery(system, log, refusal=str(error)), found[log]
    roots = tuple(f"{root}/" for root in logs)
    for path in sorted(found, key=_natural_order):
        inside = path.removeprefix(folder).lstrip("/")
        if path in live or (_is_finished(inside) and not path.startswith(roots)):
            yield inside, live.get(path) or Delivery(system, path), found[path]


def _natural_order(path: str) -> str:
    """A sort key under which day_2 comes before day_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path)


def _stamp(info: Mapping[str, object]) -> str:
    return " ".join(str(info[key]) for key in ("size", "mtime", "ETag", "etag") if key in info)


def locate(address: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if not address.strip():
        raise InputError("A file's name is blank.")
    if "://" not in address:
        # Not url_to_fs, which would read `::` in a file's name as a chain of file systems.
        return LocalFileSystem(), LocalFileSystem._strip_protocol(address)
    try:
        system, path = fsspec.url_to_fs(address)
    except (ValueError, ImportError) as error:
        raise InputError(f"Cannot read {address}: {error}") from None
    system.invalidate_cache()
    return system, path


def _matched(system: fsspec.AbstractFileSystem, path: str, tables: list[delta.DeltaTable]) -> list[Delivery]:
    if system.isdir(path):
        return _under(system, path, tables)
    return [Delivery(system, path)] if _is_finished(posixpath.basename(path)) else []


def _under(system: fsspec.AbstractFileSystem, folder: str, tables: list[delta.DeltaTable]) -> list[Delivery]:
    return [file for _, file, _ in _listed(system, folder, tables)]


def _is_finished(relative: str) -> bool:
    """False for the names that writers give to work in progress and to markers such as _SUCCESS."""
    hidden = any(part.startswith((".", "_")) for part in relative.split("/"))
    return bool(relative) and not hidden and not relative.endswith(_UNFINISHED_SUFFIXES + _MARKER_SUFFIXES)
