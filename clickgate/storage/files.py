"""Immutable files on any fsspec file system. A file counts only once the ledger names it."""

import glob
import io
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

import fsspec
from fsspec.implementations.local import LocalFileSystem

from clickgate.config.addresses import address_in
from clickgate.storage import locks

if TYPE_CHECKING:
    import polars as pl

WORKER_TASK: ContextVar[ExitStack | None] = ContextVar("worker_task", default=None)
"""Inside `worker_task`, all that is to be closed or deleted when the task ends."""


@contextmanager
def worker_task() -> Iterator[None]:
    """Stores that are unpickled in this block keep their local files in folders that last only as long."""
    with ExitStack() as task:
        task.callback(WORKER_TASK.reset, WORKER_TASK.set(task))
        yield


def folder_after_unpickling(original: Path) -> Path:
    if task := WORKER_TASK.get():
        return Path(task.enter_context(tempfile.TemporaryDirectory(prefix="clickgate-worker-")))
    return original


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """Yield a scratch path to write; it is flushed to disk and takes `target`'s name only on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name[:64]}.{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def as_parquet(frame: "pl.DataFrame", notes: dict[str, str] | None = None) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="zstd", compression_level=1, metadata=notes)
    return buffer.getvalue()


class Files:
    """The file store. Paths are relative to its root, so a workspace can be moved or copied."""

    def __init__(self, setting: str, folder: Path) -> None:
        """`setting` is `stores.files` as it is written. `folder` holds a relative store, and the cache."""
        self._setting, self._folder, address = setting, folder, address_in(setting, "stores.files")
        self._system, self._root = fsspec.url_to_fs(address if "://" in address else str(folder / address))
        self._is_local = isinstance(self._system, LocalFileSystem)
        self._cache = folder / "state" / "cache"

    def __reduce__(self) -> tuple[Callable[[str, Path], "Files"], tuple[str, Path]]:
        """Only the setting travels, so each machine reads a `${NAME}` in it from its own environment."""
        return _unpickled, (self._setting, self._folder)

    @property
    def address(self) -> str:
        return str(self._root if self._is_local else self._system.unstrip_protocol(self._root))

    def location(self, path: str) -> tuple[fsspec.AbstractFileSystem, str]:
        """The file system and the full path, for a tool that does its own reading and writing."""
        return self._system, self._full(path)

    def _full(self, path: str) -> str:
        return posixpath.join(self._root, path)

    def write(self, path: str, content: bytes) -> None:
        if not self._is_local:
            self._system.pipe_file(self._full(path), content)
            return
        with whole_file(Path(self._full(path))) as scratch:
            scratch.write_bytes(content)

    def write_frame(self, path: str, frame: "pl.DataFrame") -> None:
        self.write(path, as_parquet(frame))

    def upload(self, source: Path, path: str) -> None:
        if not self._is_local:
            self._system.put_file(str(source), self._full(path))
            return
        with whole_file(Path(self._full(path))) as scratch:
            shutil.copyfile(source, scratch)

    def download(self, path: str, target: Path) -> None:
        with whole_file(target) as scratch:
            self._system.get_file(self._full(path), str(scratch))

    def read(self, path: str) -> bytes:
        return bytes(self._system.cat_file(self._full(path)))

    def local(self, path: str) -> Path:
        """A path on this machine. Remote files are fetched once: they never change."""
        if self._is_local:
            return Path(self._full(path))
        copy = self._cache / path
        if not copy.exists():
            self.download(path, copy)
        return copy

    def exists(self, path: str) -> bool:
        self._system.invalidate_cache()
        return bool(self._system.exists(self._full(path)))

    def find(self, folder: str) -> list[str]:
        """Every file under `folder`, whether or not the ledger names it."""
        self._system.invalidate_cache()
        return sorted(posixpath.relpath(full, self._root) for full in self._system.find(self._full(folder)))

    def sizes(self, path: str) -> dict[str, int]:
        """The bytes of the file at `path`, or of each file under it."""
        if not self.exists(path):
            return {}
        if self._system.isfile(self._full(path)):
            return {path: self._system.size(self._full(path))}
        found = self._system.find(self._full(path), detail=True)
        return {posixpath.relpath(full, self._root): info["size"] for full, info in sorted(found.items())}

    def remove(self, path: str) -> None:
        """Remove a file or a whole folder, if it is there. Raises `OSError` unless all of it is gone."""
        locks.require_held()
        self.forget_copy(path)
        if self.exists(path):
            self._system.rm(self._full(path), recursive=True)
            # S3 refuses a deletion key by key inside a successful reply, and s3fs drops those refusals.
            if left := self.find(path):
                raise OSError(
                    f"{self.address} refused to delete {left[0]}. Check the right to delete there, and any "
                    "policy or lock on the file."
                )

    def scratch_of(self, path: str) -> dict[str, int]:
        """What a process that was killed while it wrote `path` left beside it, with the bytes of each."""
        target = Path(self._full(path))
        found = target.parent.glob(f".{glob.escape(target.name[:64])}.*.part") if self._is_local else ()
        return {posixpath.join(posixpath.dirname(path), file.name): file.stat().st_size for file in found}

    def copies(self, folder: str) -> list[str]:
        """The files under `folder` that `local` has fetched."""
        found = (self._cache / folder).rglob("[!.]*")
        return [path.relative_to(self._cache).as_posix() for path in found if path.is_file()]

    def forget_copy(self, path: str) -> None:
        """Have `local` fetch a remote file or folder again."""
        copy = self._cache / path
        if copy.is_dir():
            shutil.rmtree(copy)
        else:
            copy.unlink(missing_ok=True)


def _unpickled(setting: str, folder: Path) -> Files:
    return Files(setting, folder_after_unpickling(folder))
