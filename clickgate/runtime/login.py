"""Who is running this command, for the ledger."""

import getpass


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user id that has no name
        return "unknown"
