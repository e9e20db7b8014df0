"""Opens a ledger of format 1, which was never paired with its file store. `migrations` changes its tables."""

import sqlalchemy as sa

from clickgate.storage import pairing, tables
from clickgate.storage.files import Files

_FILES_TRIED = 20


def require_likely_match(connection: sa.Connection, files: Files) -> None:
    """Refuse to pair the two if one is in use and the other is not. Two new ones always pass."""
    table = tables.partitions.c
    paths = connection.scalars(sa.select(table.path).order_by(table.number.desc()).limit(_FILES_TRIED)).all()
    if paths and not any(map(files.exists, paths)):
        raise pairing.store_is_new()
    is_used = paths or any(connection.scalar(t.select().limit(1)) for t in (tables.batches, tables.versions))
    if not is_used and (files.find("partitions") or files.find("versions")):
        raise pairing.ledger_is_new()
