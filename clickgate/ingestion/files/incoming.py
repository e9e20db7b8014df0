"""Finds the files to ingest: those named, or those new in `source.folder`, but never the workspace's own."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence

from clickgate.config.addresses import address_in
from clickgate.config.loading import CONFIG_FILE
from clickgate.config.source import Source
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.files.delta import DeltaTable
from clickgate.ingestion.files.recognition import place
from clickgate.storage import records
from clickgate.storage.ledger import Transaction
from clickgate.storage.stores import Storage

_PULLED = "pulled/"


class _Pulled(Frozen):
    stamp: str


def source_folder(storage: Storage, source: Source) -> str:
    folder = address_in(source.folder, "source.folder")
    return folder if "://" in folder else str(storage.root / folder)


def named(
    storage: Storage, sources: Sequence[str], delta_tables: list[DeltaTable] | None = None
) -> list[Delivery]:
    """The files that `sources` stand for. The Delta tables among them are added to `delta_tables`."""
    own, found = _own_places(storage), []
    for source in sources:
        for delivery in deliveries.find([source], delta_tables):
            if _is_within(delivery, own):
                raise InputError(
                    f"{source} takes in {delivery.address}, which is the workspace's own and no log. "
                    "Name the logs, or a folder that holds nothing else."
                )
            found.append(delivery)
    return found


def addresses(sources: Sequence[str]) -> set[str]:
    """The addresses that `sources` name directly, rather than through a folder or a glob."""
    return {Delivery(*deliveries.locate(source)).address for source in sources}


def new_files(
    storage: Storage, source: Source, delta_tables: list[DeltaTable], is_side_table: Callable[[str], bool]
) -> Iterator[tuple[str, Delivery]]:
    """Each file that has not been pulled as it now is, with its path inside the folder.

    The parts of a side table come all together if one is new. The Delta tables are added to `delta_tables`.
    """
    folder, own = source_folder(storage, source), _own_places(storage)
    if _is_within(Delivery(*deliveries.locate(folder)), own):
        raise InputError(f"source.folder is {folder}, which holds the workspace's own files. Name another.")
    pulled = records.texts_under(storage.ledger, _PULLED, "stamp")
    listed, changed = [], set()
    for inside, delivery, stamp in deliveries.in_folder(folder, delta_tables):
        unit = address = delivery.address
        known = pulled.get(place(storage, address)) or pulled.get(address)
        if is_side_table(inside) and delivery.export:
            unit = delivery.table.address if delivery.table else posixpath.dirname(address)
            if delivery.table and pulled.get(place(storage, unit)) != str(delivery.table.version):
                changed.add(unit)
        # A listing's stamp can differ from the file's own: that of a link, or of some object stores.
        if stamp != known and not _is_within(delivery, own) and delivery.stamp() != known:
            changed.add(unit)
        listed.append((unit, inside, delivery))
    yield from ((inside, delivery) for unit, inside, delivery in listed if unit in changed)


def record_pulled(connection: Transaction, storage: Storage, address: str, stamp: str) -> None:
    """Have pulls pass the file over for as long as it has this stamp. A Delta table's is its version."""
    records.put(connection, _PULLED + place(storage, address), _Pulled(stamp=stamp))


def mark_pulled(storage: Storage, address: str, stamp: str) -> None:
    """`record_pulled` in a transaction of its own. An empty stamp has the file pulled again."""
    with storage.ledger.transaction(routine=True) as connection:
        record_pulled(connection, storage, address, stamp)


def _own_places(storage: Storage) -> tuple[str, ...]:
    own = [storage.files.address, str(storage.root / "state"), str(storage.root / CONFIG_FILE)]
    if ledger := storage.ledger_file:
        own += [f"{ledger}{suffix}" for suffix in ("", "-wal", "-shm")]
    return tuple(f"{(place if '://' in place else os.path.realpath(place)).rstrip('/')}/" for place in own)


def _is_within(delivery: Delivery, places: tuple[str, ...]) -> bool:
    return f"{os.path.realpath(delivery.path) if delivery.is_local else delivery.address}/".startswith(places)
