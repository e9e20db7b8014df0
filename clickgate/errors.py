"""Failures that a user can act on. The command line prints them without a traceback."""


class ClickgateError(Exception):
    """Something went wrong whose cause is known and named in the message."""

    exit_status = 1


class InputError(ClickgateError):
    """A file, setting or argument is wrong."""

    exit_status = 2


class RefusedError(ClickgateError):
    """A data check, the gate or the registry said no."""

    exit_status = 3
