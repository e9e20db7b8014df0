"""A copy in the store of what the ledger knows of each batch, from which a lost ledger is made again."""

from collections.abc import Iterator

from clickgate.config.values import Frozen
from clickgate.logs import partitions
from clickgate.logs.batches import Batch
from clickgate.logs.partitions import Partition
from clickgate.storage.workspace import Workspace

_FOLDER = "receipts/batches"


class Receipt(Frozen):
    batch: Batch
    partitions: tuple[Partition, ...]


def write(workspace: Workspace, batch: Batch) -> None:
    """Call it after the commit: a receipt for a batch that never counted would bring it in."""
    receipt = Receipt(batch=batch, partitions=tuple(partitions.of_batch(workspace, batch.id)))
    workspace.files.write(_path(batch), receipt.model_dump_json().encode())


def ensure(workspace: Workspace, batch: Batch) -> None:
    if not workspace.files.exists(_path(batch)):
        write(workspace, batch)


def every(workspace: Workspace) -> Iterator[Receipt]:
    for path in workspace.files.find(_FOLDER):
        if path.endswith(".json"):
            yield Receipt.model_validate_json(workspace.files.read(path))


def _path(batch: Batch) -> str:
    return f"{_FOLDER}/{batch.id}.json"
