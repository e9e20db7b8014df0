"""Failures that a user can act on. The command line prints them without a traceback."""

import json


class ClickgateError(Exception):
    """Something went wrong whose cause is known and named in the message."""

    exit_status = 1


class InputError(ClickgateError):
    """A file, setting or argument is wrong."""

    exit_status = 2


class RefusedError(ClickgateError):
    """A data check, the gate or the registry said no."""

    exit_status = 3


class NothingToDoError(RefusedError):
    """A refusal that is no fault, such as a promotion while those are paused. Airflow skips the task."""


_KINDS = (NothingToDoError, RefusedError, InputError, ClickgateError)


def pack_error(error: ClickgateError) -> bytes:
    """For another process, which raises what `unpack_error` makes of it."""
    kind = next(kind for kind in _KINDS if isinstance(error, kind))
    return json.dumps([kind.__name__, str(error)]).encode()


def unpack_error(packed: bytes) -> ClickgateError:
    name, message = json.loads(packed)
    return next(kind for kind in _KINDS if kind.__name__ == name)(message)
