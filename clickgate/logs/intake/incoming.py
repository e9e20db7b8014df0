"""Which files an ingest may read: those named, or those new in `source.folder`; never the workspace's own."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence

import sqlalchemy as sa

from clickgate.config.loading import CONFIG_FILE
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.logs import deliveries
from clickgate.logs.deliveries import Delivery
from clickgate.logs.delta import DeltaTable
from clickgate.logs.intake.recognition import place
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace, address_in

_PULLED = "pulled/"


class _Pulled(Frozen):
    stamp: str


def source_folder(workspace: Workspace) -> str:
    folder = address_in(workspace.config.source.folder, "source.folder")
    return folder if "://" in folder else str(workspace.root / folder)


def named(
    workspace: Workspace, sources: Sequence[str], delta_tables: list[DeltaTable] | None = None
) -> list[Delivery]:
    """The Delta tables that are found are added to `delta_tables`."""
    own, found = _own_places(workspace), []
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
    """What the sources name themselves, rather than through a folder or a glob."""
    return {Delivery(*deliveries.locate(source)).address for source in sources}


def new_files(
    workspace: Workspace, delta_tables: list[DeltaTable], is_side_table: Callable[[str], bool]
) -> Iterator[tuple[str, Delivery]]:
    """Each file that has not been pulled as it now is, with its path inside the folder.

    The parts of a side table come all together if one is new. The Delta tables are added to `delta_tables`.
    """
    folder, own = source_folder(workspace), _own_places(workspace)
    if _is_within(Delivery(*deliveries.locate(folder)), own):
        raise InputError(f"source.folder is {folder}, which holds the workspace's own files. Name another.")
    table = tables.records.c
    query = sa.select(table.key, table.value["stamp"].as_string()).where(table.key.startswith(_PULLED))
    with workspace.ledger.read() as connection:
        pulled = {key.removeprefix(_PULLED): stamp for key, stamp in connection.execute(query)}
    listed, changed = [], set()
    for inside, delivery, stamp in deliveries.in_folder(folder, delta_tables):
        unit = address = delivery.address
        known = pulled.get(place(workspace, address)) or pulled.get(address)
        if is_side_table(inside) and delivery.export:
            unit = delivery.table.address if delivery.table else posixpath.dirname(address)
            if delivery.table and pulled.get(place(workspace, unit)) != str(delivery.table.version):
                changed.add(unit)
        # A listing's stamp can differ from the file's own: that of a link, or of some object stores.
        if stamp != known and not _is_within(delivery, own) and delivery.stamp() != known:
            changed.add(unit)
        listed.append((unit, inside, delivery))
    yield from ((inside, delivery) for unit, inside, delivery in listed if unit in changed)


def mark_pulled(workspace: Workspace, address: str, stamp: str) -> None:
    """A Delta table's stamp is its version. An empty stamp has the file pulled again."""
    with workspace.ledger.transaction(routine=True) as connection:
        put_record(connection, _PULLED + place(workspace, address), _Pulled(stamp=stamp))


def _own_places(workspace: Workspace) -> tuple[str, ...]:
    own = [workspace.files.address, str(workspace.root / "state"), str(workspace.root / CONFIG_FILE)]
    if ledger := workspace.ledger_file:
        own += [f"{ledger}{suffix}" for suffix in ("", "-wal", "-shm")]
    return tuple(f"{(place if '://' in place else os.path.realpath(place)).rstrip('/')}/" for place in own)


def _is_within(delivery: Delivery, places: tuple[str, ...]) -> bool:
    return f"{os.path.realpath(delivery.path) if delivery.is_local else delivery.address}/".startswith(places)
