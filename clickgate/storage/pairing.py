"""How a store and a ledger know that they belong together, and that neither is an older copy.

Each transaction gives the ledger a new token, which is written to the store straight after the commit.
Until that is confirmed the store's previous token is good too, so a kill between the two is no mismatch.
"""

import uuid

import sqlalchemy as sa
from pydantic import ValidationError

from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.storage import tables
from clickgate.storage.files import Files

MARK_FILE = "pairing.json"
_RECORD = "pairing"
_NO_MARK = ""
_WAY_OUT = (
    "Nothing was changed. Put back the {}, or check stores.files and stores.ledger. To go on with these two, "
    "run `clickgate reconcile`: it deletes nothing, and `--dry-run` shows what it would do."
)


class MismatchError(ClickgateError):
    """The store and the ledger do not describe the same workspace at the same moment."""


class Mark(Frozen):
    """The file store's record of the last transaction that it was told of."""

    format: int = 1
    workspace: str
    step: int
    """Counts the ledger's transactions."""
    token: str


class Pairing(Frozen):
    """The ledger's record of its last transaction, and of whether the file store knows of it."""

    mark: Mark
    unconfirmed_after: str | None = None
    """The store's previous token, which stays valid until the new one is known to be written."""


def of_ledger(connection: sa.Connection) -> Pairing | None:
    value = connection.scalar(sa.select(tables.records.c.value).where(tables.records.c.key == _RECORD))
    return None if value is None else Pairing.model_validate(value)


def of_store(files: Files) -> Mark | None:
    try:
        return Mark.model_validate_json(files.read(MARK_FILE))
    except (FileNotFoundError, ValidationError):
        return None


def are_strangers(pairing: Pairing | None, mark: Mark | None) -> bool:
    return pairing is not None and mark is not None and pairing.mark.workspace != mark.workspace


def require_match(pairing: Pairing | None, mark: Mark | None) -> None:
    if pairing is None:
        if mark is not None:
            raise ledger_is_new()
    elif (mark.token if mark else _NO_MARK) in (pairing.mark.token, pairing.unconfirmed_after):
        return
    elif mark is None:
        raise store_is_new()
    elif are_strangers(pairing, mark):
        raise MismatchError(
            "The store and the ledger belong to different workspaces. Nothing was changed. Check "
            "stores.files and stores.ledger: each workspace needs its own. If this store's ledger is lost, "
            "set the other one aside and run `clickgate reconcile`."
        )
    elif mark.step < pairing.mark.step:
        raise _mismatch("The store is an older copy than the ledger.", "newer store")
    else:
        raise _mismatch("The ledger is an older copy than the store.", "newer ledger")


def store_is_new() -> MismatchError:
    return _mismatch("The store is empty, or not the one that this ledger describes.", "store")


def ledger_is_new() -> MismatchError:
    return _mismatch("The ledger is missing, new or from before an upgrade, and the store is not.", "ledger")


def advance(connection: sa.Connection, pairing: Pairing | None, mark: Mark | None) -> Pairing:
    """Give the ledger a new mark, later than its own and the store's, in the caller's transaction."""
    known = [found for found in (mark, pairing and pairing.mark) if found]
    new = Mark(
        workspace=known[0].workspace if known else uuid.uuid4().hex,
        step=max((found.step for found in known), default=0) + 1,
        token=uuid.uuid4().hex,
    )
    return _keep(connection, Pairing(mark=new, unconfirmed_after=mark.token if mark else _NO_MARK))


def confirm(connection: sa.Connection, files: Files, pairing: Pairing) -> None:
    files.write(MARK_FILE, pairing.mark.model_dump_json().encode())
    _keep(connection, Pairing(mark=pairing.mark))


def _keep(connection: sa.Connection, pairing: Pairing) -> Pairing:
    connection.execute(tables.records.delete().where(tables.records.c.key == _RECORD))
    connection.execute(tables.records.insert().values(key=_RECORD, value=pairing.model_dump()))
    return pairing


def _mismatch(cause: str, missing: str) -> MismatchError:
    return MismatchError(f"{cause} {_WAY_OUT.format(missing)}")
