"""Settings that name a place, and the secrets that they read from the environment."""

import os
import re
from pathlib import Path

from clickgate.errors import InputError


def is_shared(address: str) -> bool:
    """Whether the address names the same place from any workspace's folder."""
    return "://" in address or Path(address).is_absolute()


def with_environment(setting: str, key: str) -> str:
    """Fill in each `${NAME}`. Call it at the point of use, so that no secret is stored with a model."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"{key} reads the environment variable {match[1]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", look_up, setting)


def address_in(setting: str, key: str) -> str:
    """Fill in a setting that names a place. Refuse a blank one, which would mean the current folder."""
    address = with_environment(setting, key)
    if not address.strip():
        raise InputError(f"{key} is blank ({setting!r}). Give it a value, or leave it out.")
    return address
