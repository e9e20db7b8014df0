"""Raw files on any fsspec file system: finding them, unpacking them, and telling whether they are whole."""

import errno
import fcntl
import glob
import hashlib
import io
import posixpath
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from clickgate.errors import InputError
from clickgate.logs import limits

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "._COPYING_", "~")
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Content:
    """A file after decompression, so that it is the same under any name and codec."""

    digest: str
    size: int
    prefix_digest: str | None
    is_closed: bool
    """Nothing suggests that more was meant to follow."""


@dataclass(frozen=True)
class Delivery:
    system: fsspec.AbstractFileSystem
    path: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    @property
    def address(self) -> str:
        return self.path if self.is_local else str(self.system.unstrip_protocol(self.path))

    def stamp(self) -> str:
        """Changes whenever the file does, and costs no read."""
        self.system.invalidate_cache()
        return _stamp(self.system.info(self.path))

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The decompressed bytes. The file's content names its codec, whatever its suffix says."""
        with self.system.open(self.path, "rb") as raw:
            head = raw.read(4)
            raw.seek(0)
            codec = next((name for magic, name in _CODECS.items() if head.startswith(magic)), None)
            yield raw if codec is None else io.BufferedReader(_Unpacked(raw, codec), _BLOCK_BYTES)

    def content(self, prefix_bytes: int = 0) -> Content:
        """One pass over the whole file, which also shows whether an archive is whole."""
        with self.open() as stream:
            return _summed(stream, prefix_bytes)

    def packed_content(self) -> Content:
        """Identifies an archive that cannot be unpacked."""
        with self.system.open(self.path, "rb") as raw:
            return _summed(raw, 0)

    def is_open_for_writing(self) -> bool:
        """Linux grants a read lease only on a file that no process is writing. Elsewhere this cannot tell."""
        if not self.is_local or sys.platform != "linux":
            return False
        with Path(self.path).open("rb") as file:
            try:
                # A writer that opens the file meanwhile signals us, and SIGIO would be fatal.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                return error.errno == errno.EAGAIN and not _is_on_a_share(self.path)
        return False


def _is_on_a_share(path: str) -> bool:
    """NFS and SMB refuse leases that their server has not delegated, whoever is or is not writing."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    kinds = {point: kind for _, point, kind, *_ in mounts}
    nearest = next(
        (kinds[str(folder)] for folder in Path(path).resolve().parents if str(folder) in kinds), ""
    )
    return nearest.startswith(("nfs", "cifs", "smb"))


def _summed(stream: BinaryIO, prefix_bytes: int) -> Content:
    digest, size, tail, prefix = hashlib.sha256(), 0, b"", None
    while block := stream.read(
        min(_BLOCK_BYTES, prefix_bytes - size) if size < prefix_bytes else _BLOCK_BYTES
    ):
        digest.update(block)
        size, tail = size + len(block), (tail + block[-2:])[-2:]
        if size == prefix_bytes:
            prefix = digest.hexdigest()
    # An archive that unpacks to its end is whole, however its last line ends.
    is_closed = not stream.seekable() or b"\n" in tail or b"\r" in tail
    return Content(digest.hexdigest(), size, prefix, is_closed)


class _Unpacked(io.RawIOBase):
    def __init__(self, raw: BinaryIO, codec: str) -> None:
        self._raw, self._codec, self._size = raw, codec, 0
        self._stream = pa.CompressedInputStream(pa.PythonFile(raw, mode="r"), codec)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            size = int(self._stream.readinto(buffer))
        except OSError as error:
            if error.errno is not None:
                raise
            raise InputError(
                f"the {self._codec} archive is truncated or damaged ({error}); deliver it again"
            ) from None
        self._size += size
        if self._size > max(limits.EXPANSION * self._raw.tell(), limits.EXPANSION_FLOOR_BYTES):
            raise InputError(
                f"the archive expands past the limit of {limits.EXPANSION} times its size; "
                "if it really is a log, unpack it first"
            )
        return size


def find(sources: Sequence[str]) -> list[Delivery]:
    """The files that paths, folders and globs stand for: sources in the order given, files by name."""
    found: list[Delivery] = []
    for source in sources:
        system, path = locate(source)
        if system.isfile(path):
            files = [Delivery(system, path)]
        elif system.isdir(path) or not glob.has_magic(path):
            files = _under(system, path)
        else:
            # `**` matches a folder and its files alike.
            matched = {file.path for match in system.glob(path) for file in _matched(system, match)}
            files = [Delivery(system, match) for match in sorted(matched)]
        if not files:
            raise InputError(f"There is no file at {source}.")
        found += files
    return found


def in_folder(address: str) -> Iterator[tuple[str, Delivery, str]]:
    """Each finished file under a folder: its path inside it, and the stamp that the listing gave it."""
    system, folder = locate(address)
    folder = posixpath.normpath(folder)
    for path, info in sorted(system.find(folder, detail=True).items()):
        inside = path.removeprefix(folder).lstrip("/")
        if _is_finished(inside):
            yield inside, Delivery(system, path), _stamp(info)


def _stamp(info: Mapping[str, object]) -> str:
    return " ".join(str(info[key]) for key in ("size", "mtime", "ETag", "etag") if key in info)


def locate(address: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if "://" not in address:
        # Not url_to_fs, which would read `::` in a file's name as a chain of file systems.
        return LocalFileSystem(), LocalFileSystem._strip_protocol(address)
    try:
        system, path = fsspec.url_to_fs(address)
    except (ValueError, ImportError) as error:
        raise InputError(f"Cannot read {address}: {error}") from None
    system.invalidate_cache()
    return system, path


def _matched(system: fsspec.AbstractFileSystem, path: str) -> list[Delivery]:
    if system.isdir(path):
        return _under(system, path)
    return [Delivery(system, path)] if _is_finished(posixpath.basename(path)) else []


def _under(system: fsspec.AbstractFileSystem, folder: str) -> list[Delivery]:
    paths = sorted(system.find(folder))
    return [Delivery(system, path) for path in paths if _is_finished(posixpath.relpath(path, folder))]


def _is_finished(relative: str) -> bool:
    """Writers mark work in progress, and markers such as _SUCCESS, by their names."""
    hidden = any(part.startswith((".", "_")) for part in relative.split("/"))
    return not hidden and not relative.endswith(_UNFINISHED_SUFFIXES)
