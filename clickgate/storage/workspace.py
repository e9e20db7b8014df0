"""One folder is one model's world: its configuration and all its state."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from clickgate.config import Config
from clickgate.config.loading import CONFIG_FILE, parse_config
from clickgate.errors import InputError
from clickgate.storage.files import Files, whole_file
from clickgate.storage.ledger import Ledger


@dataclass(frozen=True)
class Workspace:
    root: Path
    config: Config

    @classmethod
    def open(cls, root: Path | str) -> "Workspace":
        root = Path(root).resolve()
        path = root / CONFIG_FILE
        if not path.is_file():
            raise InputError(
                f"There is no {CONFIG_FILE} in {root}. Make a workspace with `clickgate init`, "
                "or name one with -C."
            )
        return cls(root, parse_config(path.read_bytes(), str(path)))

    @classmethod
    def create(cls, root: Path | str, config_text: str) -> "Workspace":
        root = Path(root).resolve()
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
        address = with_environment(self.config.stores.files or "store", "stores.files")
        return Files(address if "://" in address else str(self.root / address), self.root / "state" / "cache")

    @cached_property
    def ledger(self) -> Ledger:
        address = self.config.stores.ledger
        return Ledger(
            with_environment(address, "stores.ledger")
            if address
            else sa.URL.create("sqlite", database=str(self.state("ledger") / "ledger.db")),
            self.root / "state" / "locks",
        )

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


def with_environment(setting: str, key: str) -> str:
    """Fill in each `${NAME}`. It is done at the point of use, so no secret reaches stored lineage."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"{key} reads the environment variable {match[1]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", look_up, setting)
