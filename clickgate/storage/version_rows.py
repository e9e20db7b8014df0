"""The ledger's rows of versions, of their verdicts and of deployments. `registry` gives them meaning."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from clickgate.storage import receipts, tables
from clickgate.storage.ledger import Ledger, Transaction

Row = dict[str, Any]
_VERSION = tables.versions.c


class OvertakenError(Exception):
    """Another writer has added the next deployment first."""


def add(transaction: Transaction, fingerprint: str, folder: str, manifest: Row, created: datetime) -> int:
    """Add a version under the next number, and return that number."""
    # A cleared version that is trained again gives up its fingerprint, and keeps its history.
    renamed = transaction.scalars(
        tables.versions.update()
        .returning(_VERSION.number)
        .where(_VERSION.fingerprint == fingerprint)
        .values(fingerprint=f"{fingerprint}-" + sa.cast(_VERSION.number, sa.String), folder="cleared")
    ).all()
    number = _last_number(transaction) + 1
    insert(transaction, number, fingerprint, folder, manifest, created)
    receipts.owe(transaction, tables.versions, *renamed, number)
    return number


def insert(
    transaction: Transaction, number: int, fingerprint: str, folder: str, manifest: Row, created: datetime
) -> None:
    """Add a version under a number that it has in another ledger."""
    row = {"number": number, "fingerprint": fingerprint, "folder": folder, "manifest": manifest}
    transaction.execute(tables.versions.insert().values(**row, created=created))


def update(transaction: Transaction, number: int, **values: Any) -> None:
    transaction.execute(tables.versions.update().where(_VERSION.number == number).values(values))
    receipts.owe(transaction, tables.versions, number)


def versions(ledger: Ledger, **wanted: int | str | None) -> list[Row]:
    """The versions whose columns have the `wanted` values, oldest first."""
    return _read(ledger, tables.versions.select().filter_by(**wanted).order_by(_VERSION.number))


def kept_but_the_newest(ledger: Ledger, count: int) -> list[int]:
    """The numbers of the versions that are not cleared, without those of the last `count` versions."""
    with ledger.read() as connection:
        is_old = _VERSION.cleared.is_(None) & (_VERSION.number <= _last_number(connection) - count)
        return list(connection.scalars(sa.select(_VERSION.number).where(is_old).order_by(_VERSION.number)))


def is_cleared(transaction: Transaction, number: int) -> bool:
    return transaction.scalar(sa.select(_VERSION.cleared).where(_VERSION.number == number)) is not None


def add_verdict(ledger: Ledger, row: Mapping[str, Any]) -> None:
    with ledger.transaction() as connection:
        connection.execute(tables.verdicts.insert().values(row))
        receipts.owe(connection, tables.verdicts, row["report"])


def verdicts(ledger: Ledger, limit: int | None = None, version: str | None = None) -> list[Row]:
    """The newest verdicts first: on every version, or on the one named."""
    table = tables.verdicts
    query = sa.select(*(column for column in table.c if column.name != "number"))
    query = query.where(table.c.version == version if version else sa.true())
    return _read(ledger, query.order_by(table.c.number.desc()).limit(limit))


def add_deployment(transaction: Transaction, row: Mapping[str, Any]) -> None:
    """Raises `OvertakenError` if a deployment with this row's number exists."""
    try:
        transaction.execute(tables.deployments.insert().values(row))
    except sa.exc.IntegrityError:
        raise OvertakenError from None
    receipts.owe(transaction, tables.deployments, row["number"])


def deployments(ledger: Ledger, limit: int | None = None) -> list[Row]:
    """The newest deployments first."""
    return _read(
        ledger, tables.deployments.select().order_by(tables.deployments.c.number.desc()).limit(limit)
    )


def last_deployment(transaction: Transaction) -> int:
    return transaction.scalar(sa.select(sa.func.max(tables.deployments.c.number))) or 0


def _last_number(transaction: Transaction) -> int:
    return transaction.scalar(sa.select(sa.func.max(_VERSION.number))) or 0


def _read(ledger: Ledger, query: sa.Select[Any]) -> list[Row]:
    with ledger.read() as connection:
        return [*map(dict, connection.execute(query).mappings())]
