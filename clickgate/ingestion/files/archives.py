"""Unpacks a compressed file as it is read, and refuses one that is damaged or expands without bound."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from xopen import xopen

from clickgate.errors import InputError
from clickgate.ingestion.values import limits

_TAR = re.compile(rb".{257}ustar( +)?\x00", re.DOTALL)
_ZIP = b"PK\x03\x04"


def unpacked(raw: BinaryIO) -> BinaryIO:
    """The file's bytes, unpacked if it is compressed. The stream is seekable only if it is not."""
    is_zip = raw.read(len(_ZIP)) == _ZIP
    raw.seek(0)
    file = _Nameless(raw)
    opened: Any = _only_member(file) if is_zip else xopen(file, "rb", threads=0)  # type: ignore[call-overload]
    # A remote file of fsspec's is buffered too, since its own `readline` takes no limit.
    source: Any = raw if opened is file else _Bounded(opened, file)
    stream = io.BufferedReader(source, 1 << 20)
    if _TAR.match(stream.peek()):
        raise InputError("it is a tar archive; unpack it, and name the folder")
    return stream


class _Nameless:
    """Hides a file's name, which xopen would trust over its content, and notes whether a read has failed."""

    def __init__(self, raw: Any) -> None:
        self._raw, self.has_failed = raw, False
        self.seek, self.tell, self.seekable, self.readable = raw.seek, raw.tell, raw.seekable, raw.readable

    def read(self, size: int = -1) -> bytes:
        self.has_failed = True
        content: bytes = self._raw.read(size)
        self.has_failed = False
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


class _Bounded(io.RawIOBase):
    def __init__(self, unpacking: Any, file: _Nameless) -> None:
        self._unpacking, self._file, self._size = unpacking, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _naming_damage(self._file):
            size = int(self._unpacking.readinto(buffer))
        self._size += size
        if self._size > max(limits.EXPANSION * self._file.tell(), limits.EXPANSION_FLOOR_BYTES):
            raise InputError(
                f"the archive expands past the limit of {limits.EXPANSION} times its size; "
                "if it really is a log, unpack it first"
            )
        return size


@contextmanager
def _naming_damage(file: _Nameless) -> Iterator[None]:
    """Each codec has errors of its own. All mean damage, unless the file itself could not be read."""
    try:
        yield
    except Exception as error:
        if file.has_failed:
            raise
        raise InputError(f"the archive is truncated or damaged ({error}); deliver it again") from None


def _only_member(file: Any) -> Any:
    with _naming_damage(file):
        archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX|_SUCCESS)", name)]
    if "[Content_Types].xml" in names:
        raise InputError("it is a spreadsheet; save it as CSV")
    if len(names) != 1:
        raise InputError(f"the zip archive holds {len(names)} files; unpack it, and name the folder")
    with _naming_damage(file):
        return archive.open(names[0])
