"""Compares the files that the ledger names with those that the store holds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from clickgate.config.schema import Field
from clickgate.ingestion.values import cells
from clickgate.registry import versions
from clickgate.storage import disposal, partitions
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace

_LISTED = 10


@dataclass(frozen=True)
class Inventory:
    files: int
    read: int
    """How many of the files were checked by their content. The others were checked by their size."""
    lost: tuple[Partition, ...]
    """The partitions whose file is missing or damaged."""
    lost_versions: tuple[str, ...]
    unknown: tuple[str, ...]
    """Files of partitions that the ledger neither names nor knows to be disposable."""

    @property
    def lost_batches(self) -> list[str]:
        return list(dict.fromkeys(partition.batch for partition in self.lost if partition.batch))

    @property
    def problems(self) -> list[str]:
        """Sentences that say what is lost, and how to mend each kind of loss."""
        found = []
        if self.lost:
            found.append(f"Missing or damaged: {some(dict.fromkeys(p.file for p in self.lost))}.")
        if self.lost_batches:
            found.append(
                f"Restore them, or deliver these batches again, or `clickgate remove` them: "
                f"{some(self.lost_batches)}."
            )
        if any(partition.batch is None for partition in self.lost):
            found.append("`clickgate reconcile` gives up the lost predictions and feedback.")
        if self.lost_versions:
            found.append(f"Files are missing of {some(self.lost_versions)}: restore them, or train again.")
        return found


def take(workspace: Workspace, checksum_bytes: float = math.inf) -> Inventory:
    """Check every file that the ledger names. The newest are read in full, up to `checksum_bytes`."""
    named = partitions.every(workspace.ledger)
    sizes, whole, read = workspace.files.sizes("partitions"), dict[str, bool](), 0
    for partition in reversed(named):
        size = sizes.get(partition.file)
        if partition.file not in whole:
            whole[partition.file] = size is not None and partition.size in (None, size)
            if size is not None and whole[partition.file] and size <= checksum_bytes:
                whole[partition.file] = partitions.is_whole(workspace.files, partition)
                checksum_bytes, read = checksum_bytes - size, read + 1
    # Other commands may have stored, merged or cleared files meanwhile.
    named = partitions.every(workspace.ledger)
    known = {*disposal.listed_paths(workspace.ledger), *(p.file for p in named)}
    of_versions = set(workspace.files.find("versions"))
    return Inventory(
        files=len(whole),
        read=read,
        lost=tuple(partition for partition in named if not whole.get(partition.file, True)),
        lost_versions=tuple(
            version.name
            for version in versions.kept(workspace.ledger)
            if {versions.path_of(version, name) for name in version.manifest.checksums} - of_versions
        ),
        unknown=tuple(path for path in sizes if path not in known and path.endswith(".parquet")),
    )


def empty_fields(workspace: Workspace, kind: str, fields: Iterable[Field]) -> list[str]:
    """Name the `fields` that have no value in any stored row of `kind`. One file usually settles it."""
    empty = list(fields)
    for partition in reversed(partitions.stored(workspace.ledger, kind)):
        if not empty:
            break
        try:
            rows = partitions.scan(workspace.storage, partition)
            found = cells.conform(rows.collect_schema(), empty, workspace.config.log_schema, stored=True)
            counts = rows.select(found).count().collect().row(0)
        except (partitions.LostFileError, pl.exceptions.PolarsError):
            return []  # A damaged file may have held them, and `take` reports it.
        empty = [field for field, count in zip(empty, counts, strict=True) if not count]
    return [field.name for field in empty]


def some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _LISTED:,} more" if len(listed) > _LISTED else ""
    return ", ".join(listed[:_LISTED]) + more
