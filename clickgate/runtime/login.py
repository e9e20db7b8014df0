"""Finds the name of the user who runs this process, which the ledger records as the actor."""

import getpass


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user id that has no name
        return "unknown"
