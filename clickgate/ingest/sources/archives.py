"""Packed files, known by their first bytes and unpacked as they are read."""

import io
import lzma
import re
import zipfile
import zlib
from typing import Any, BinaryIO

import pyarrow as pa
from fsspec.compression import compr

from clickgate.errors import InputError
from clickgate.ingest.values import limits

_CODECS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
}
_TAR = re.compile(rb".{257}ustar( +)?\x00", re.DOTALL)
_HEAD_BYTES = 512
_DAMAGE = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def unpacked(raw: BinaryIO) -> BinaryIO:
    """The bytes of `raw`, if it is not packed."""
    head = raw.read(_HEAD_BYTES)
    raw.seek(0)
    codec = next((name for name, magic in _CODECS.items() if re.match(magic, head)), None)
    # A remote file of fsspec's is buffered too, since its own `readline` takes no limit.
    source: Any = _Unpacked(raw, codec) if codec else raw
    stream = io.BufferedReader(source, 1 << 20)
    if _TAR.match(stream.peek(_HEAD_BYTES)):
        raise InputError("it is a tar archive; unpack it, and name the folder")
    return stream


class _Unpacked(io.RawIOBase):
    def __init__(self, raw: BinaryIO, codec: str) -> None:
        self._raw, self._codec, self._size = raw, codec, 0
        self._stream: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            self._stream = self._stream or self._open()
            size = int(self._stream.readinto(buffer))
        except _DAMAGE as error:
            if getattr(error, "errno", None) is not None:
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

    def _open(self) -> Any:
        if self._codec in ("gzip", "zstd"):
            return pa.CompressedInputStream(pa.PythonFile(self._raw, mode="r"), self._codec)
        if self._codec != "zip":
            return compr[self._codec](self._raw, mode="rb")
        # fsspec would open the first member, and say nothing of the others.
        members = zipfile.ZipFile(self._raw).namelist()
        names = [name for name in members if not re.search(r"/$|(^|/)(\.|__MACOSX|_SUCCESS)", name)]
        if "[Content_Types].xml" in names:
            raise InputError("it is a spreadsheet; save it as CSV")
        if len(names) != 1:
            raise InputError(f"the zip archive holds {len(names)} files; unpack it, and name the folder")
        return compr["zip"](self._raw, mode="rb", filename=names[0])
