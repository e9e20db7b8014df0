"""Small values that the ledger keeps under a key, for state that has no table of its own."""

import itertools
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from clickgate.storage import receipts, tables
from clickgate.storage.ledger import Ledger, Record, Transaction

_KEY, _VALUE = tables.records.c.key, tables.records.c.value
_KEYS_AT_ONCE = 500


def put(transaction: Transaction, key: str, value: BaseModel, *, with_receipt: bool = False) -> None:
    """Keep `value` under `key`. With a receipt, it can be restored after the ledger is lost."""
    delete(transaction, [key])
    transaction.execute(tables.records.insert().values(key=key, value=value.model_dump(mode="json")))
    if with_receipt:
        receipts.owe(transaction, tables.records, key)


def get(transaction: Transaction, key: str, kind: type[Record]) -> Record | None:
    """The value under `key` as this transaction sees it. `Ledger.record` reads one outside a transaction."""
    value = transaction.scalar(sa.select(_VALUE).filter_by(key=key))
    return None if value is None else kind.model_validate(value)


def delete(transaction: Transaction, keys: Iterable[str]) -> None:
    if rows := [{"unwanted": key} for key in keys]:
        transaction.execute(tables.records.delete().where(sa.bindparam("unwanted") == _KEY), rows)


def delete_before(transaction: Transaction, prefix: str, key: str) -> None:
    """Delete the records under `prefix` whose keys sort before `key`."""
    transaction.execute(tables.records.delete().where(_KEY.startswith(prefix), key > _KEY))


def under(ledger: Ledger, prefix: str, kind: type[Record], *, last: int | None = None) -> list[Record]:
    """The values whose keys begin with `prefix`, in the order of their keys: all, or the `last` few."""
    query = sa.select(_VALUE).where(_KEY.startswith(prefix)).order_by(_KEY.desc()).limit(last)
    with ledger.read() as connection:
        return [kind.model_validate(value) for value in reversed(connection.scalars(query).all())]


def texts_under(ledger: Ledger, prefix: str, field: str) -> dict[str, str]:
    """One text field of each value under `prefix`, by the rest of its key. It is quick for many records."""
    query = sa.select(_KEY, _VALUE[field].as_string()).where(_KEY.startswith(prefix))
    with ledger.read() as connection:
        return {key.removeprefix(prefix): text for key, text in connection.execute(query)}


def count_under(ledger: Ledger, prefix: str, *, flagged: str | None = None) -> int:
    """How many keys begin with `prefix`. With `flagged`, only values in which that field is true count."""
    wanted = _VALUE[flagged].as_boolean() == sa.true() if flagged else sa.true()
    with ledger.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).where(_KEY.startswith(prefix), wanted)) or 0


def among(ledger: Ledger, keys: Iterable[str], kind: type[Record]) -> dict[str, Record]:
    """The values of those of `keys` that exist."""
    remaining, found = iter(keys), dict[str, Any]()
    with ledger.read() as connection:
        while some := list(itertools.islice(remaining, _KEYS_AT_ONCE)):
            found |= dict(connection.execute(sa.select(_KEY, _VALUE).where(_KEY.in_(some))).all())
    return {key: kind.model_validate(value) for key, value in found.items()}
