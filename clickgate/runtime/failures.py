"""Puts failures of the machine and of the stores into words."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from clickgate.errors import ClickgateError, InputError


@contextmanager
def explained() -> Iterator[None]:
    """Turn a failure of the machine or a store into a `ClickgateError`. Our own faults pass through."""
    try:
        yield
    except Exception as error:
        if (known := _known_cause(error)) is None:
            raise
        raise known from error


def _known_cause(error: Exception) -> ClickgateError | None:
    if isinstance(error, ModuleNotFoundError):
        return ClickgateError(
            f"This command needs the package {error.name!r}. Install clickgate with its `all` extra."
        )
    cause = getattr(error, "orig", None) or error  # SQLAlchemy wraps the driver's own error
    if (
        getattr(cause, "errno", None) == errno.ENOSPC
        or getattr(cause, "sqlite_errorname", "") == "SQLITE_FULL"
    ):
        return ClickgateError(f"The disk is full ({cause}). Nothing was half written: free space and rerun.")
    kinds = [kind.__name__ for kind in type(cause).__mro__]  # Every DB-API driver has its own.
    if "OperationalError" in kinds or kinds[0] == "DatabaseError":
        return ClickgateError(f"A database failed: {cause}. `clickgate doctor` checks each store.")
    if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError | NotADirectoryError):
        return InputError(str(error))
    return ClickgateError(str(error)) if isinstance(error, OSError) else None
