"""Recognises a file by its content, as a batch that came before or as one that has grown since."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clickgate.config.schema import Schema
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion import upgrades
from clickgate.ingestion.files.deliveries import Content, Delivery, folder_values
from clickgate.ingestion.rows import Roles
from clickgate.ingestion.values.chunks import folded
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

_HEAD_LINES, _HEAD_LINE_BYTES = 2, 4_096
_CANDIDATES = 3


@dataclass(frozen=True)
class Fingerprint:
    id: str
    content: Content
    damage: InputError | None = None
    head: str | None = None
    same_as: str | None = None


def recognise(delivery: Delivery, kind: str) -> Fingerprint:
    try:
        content = delivery.content()
    except InputError as damage:
        content = delivery.packed_content()
        return Fingerprint(_batch_id(kind, content.digest), content, damage)
    return Fingerprint(_batch_id(kind, content.digest), content, head=head_of(delivery))


def head_of(delivery: Delivery) -> str:
    with delivery.open() as stream:
        head = b"".join(stream.readline(_HEAD_LINE_BYTES) for _ in range(_HEAD_LINES))
    return hashlib.sha256(head).hexdigest()[:16]


def begins_with(delivery: Delivery, batch: Batch) -> bool:
    """Whether this is the batch's file, as it was or with lines appended."""
    if batch.redacted and delivery.content(batch.redacted.size).prefix_digest == batch.redacted.digest:
        return True
    digest = delivery.content(batch.size).prefix_digest
    forms = (str(digest), f"{digest} {values_of(batch)}")
    return (batch.same_as or batch.id) in (_batch_id(batch.kind, form) for form in forms)


def values_of(batch: Batch) -> dict[str, str | None]:
    return folder_values(batch.source) if batch.values is None else batch.values


def apart_from_its_twin(
    ledger: Ledger, schema: Schema, delivery: Delivery, kind: str, file: Fingerprint
) -> Fingerprint:
    """Give the file an id of its own if its bytes are stored under other folders, such as device=phone/."""
    twin = batches.get(ledger, file.id) if delivery.folder_values else None
    if twin is None or not has_other_values(schema, twin, delivery.folder_values):
        return file
    return replace(file, id=_batch_id(kind, f"{file.content.digest} {delivery.folder_values}"))


def has_other_values(schema: Schema, batch: Batch, values: Mapping[str, str | None]) -> bool:
    """Whether the folders above the batch's file give a configured column another value than `values`."""
    used, theirs = set(map(folded, Roles.of_log(schema).names)), values_of(batch)
    return any(theirs.get(name, value) != value for name, value in values.items() if folded(name) in used)


def place(storage: Storage, address: str) -> str:
    """The address relative to the workspace if it lies inside, so that it stays true after a move."""
    return address.removeprefix(f"{storage.root}/")


def source_of(storage: Storage, source: Source, batch: Batch) -> list[str]:
    """Where the batch's file may be today, the likeliest first."""
    if batch.place is None:
        return []
    found = [batch.place if "://" in batch.place else str(storage.root / batch.place), batch.source]
    found += upgrades.moved_addresses(storage, source, batch)
    return list(dict.fromkeys(found))


def forerunner(
    storage: Storage, schema: Schema, delivery: Delivery, kind: str, file: Fingerprint
) -> Batch | None:
    """The batch that the file begins with, whatever it was called then and wherever it lay."""
    if file.damage:
        return None
    ledger, inside, counted = storage.ledger, place(storage, delivery.address), ("stored", "removed")
    found = batches.newest(ledger, _CANDIDATES, kind=kind, status=counted, place=[inside, delivery.address])
    found += batches.newest(ledger, _CANDIDATES, kind=kind, status=counted, head=file.head)
    if kind == partitions.LOG and schema.columns.id is None:
        found += upgrades.batches_known_by_address(ledger, inside, delivery.address, _CANDIDATES)
    candidates = {batch.id: batch for batch in found}
    for batch in sorted(candidates.values(), key=lambda batch: -batch.size):
        is_shorter = 0 < batch.size < file.content.size
        is_alike = not has_other_values(schema, batch, delivery.folder_values)
        if is_shorter and is_alike and begins_with(delivery, batch):
            return batch
    return None


def _batch_id(kind: str, digest: str) -> str:
    return hashlib.sha256(f"{kind} {digest}".encode()).hexdigest()[:16]
