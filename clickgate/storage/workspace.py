"""One folder is one model's world: its configuration and all its state."""

import os
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from clickgate.config import Config
from clickgate.config.loading import CONFIG_FILE, parse_config
from clickgate.errors import InputError
from clickgate.storage.files import Files, whole_file
from clickgate.storage.ledger import Ledger, file_of


@dataclass(frozen=True)
class Workspace:
    root: Path
    config: Config
    reconciling: bool = False
    """Its ledger may be used although it does not match the store."""

    @classmethod
    def open(cls, root: Path | str) -> "Workspace":
        root = _folder(root)
        path = root / CONFIG_FILE
        if not path.is_file():
            raise InputError(
                f"There is no {CONFIG_FILE} in {root}. Make a workspace with `clickgate init`, "
                "or name one with -C."
            )
        return cls(root, parse_config(path.read_bytes(), str(path)))

    @classmethod
    def create(cls, root: Path | str, config_text: str) -> "Workspace":
        root = _folder(root)
        config = parse_config(config_text)
        if (root / CONFIG_FILE).exists():
            raise InputError(f"{root} is already a workspace. Edit its {CONFIG_FILE} or choose a new folder.")
        if root.is_file():
            raise InputError(f"{root} is a file; name a folder for the workspace.")
        with whole_file(root / CONFIG_FILE) as scratch:
            scratch.write_text(config_text, encoding="utf-8")
        if "://" not in config.source.folder:
            (root / config.source.folder).mkdir(parents=True, exist_ok=True)
        return cls(root, config)

    def state(self, name: str) -> Path:
        """A folder on this machine for one tool's own state, made on first use."""
        folder = self.root / "state" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def files(self) -> Files:
        address = address_in(self.config.stores.files or "store", "stores.files")
        return Files(address if "://" in address else str(self.root / address), self.root / "state" / "cache")

    @cached_property
    def ledger(self) -> Ledger:
        locks = self.root / "state" / "locks"
        return Ledger(self._ledger_address, locks, self.files, reconciling=self.reconciling)

    @property
    def ledger_file(self) -> Path | None:
        """Where an embedded ledger lies. Asking does not open it."""
        return file_of(self._ledger_address)

    @property
    def _ledger_address(self) -> sa.URL:
        if address := self.config.stores.ledger:
            return sa.make_url(address_in(address, "stores.ledger"))
        return sa.URL.create("sqlite", database=str(self.root / "state" / "ledger" / "ledger.db"))

    @property
    def has_shared_files(self) -> bool:
        return is_shared(address_in(self.config.stores.files or "store", "stores.files"))

    def require_shared_stores(self, who: str) -> None:
        """Refuse stores that lie in this folder, since `who` run on other machines."""
        if self.ledger_file or not self.has_shared_files:
            raise InputError(
                f"{who} cannot see this folder. Set stores.ledger to a PostgreSQL database, and stores.files "
                "to a bucket or to the absolute path of a shared disk."
            )

    def with_config(self, config: Config) -> "Workspace":
        """The same open stores under other settings."""
        other = replace(self, config=config)
        vars(other).update(files=self.files, ledger=self.ledger)
        return other

    def now(self) -> datetime:
        """The wall clock or, with `clock: simulated`, the time last given to `set_clock`."""
        if self.config.clock == "simulated" and self._clock_file.exists():
            return datetime.fromisoformat(self._clock_file.read_text())
        return datetime.now(UTC)

    def set_clock(self, time: datetime) -> None:
        if self.config.clock != "simulated":
            raise InputError("This workspace follows the wall clock; set `clock: simulated` to move it.")
        with whole_file(self._clock_file) as scratch:
            scratch.write_text(time.astimezone(UTC).isoformat())

    @property
    def _clock_file(self) -> Path:
        return self.root / "state" / "clock"


def _folder(root: Path | str) -> Path:
    if not str(root).strip():
        raise InputError("The workspace's folder is blank. Name it, or write . for this one.")
    return Path(root).resolve()


def is_shared(address: str) -> bool:
    """Whether it names the same place from any workspace's folder."""
    return "://" in address or Path(address).is_absolute()


def with_environment(setting: str, key: str) -> str:
    """Fill in each `${NAME}`. It is done at the point of use, so no secret reaches stored lineage."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"{key} reads the environment variable {match[1]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", look_up, setting)


def address_in(setting: str, key: str) -> str:
    """A setting that names a place. A blank one must not come to mean the folder that it is relative to."""
    address = with_environment(setting, key)
    if not address.strip():
        raise InputError(f"{key} is blank ({setting!r}). Give it a value, or leave it out.")
    return address
