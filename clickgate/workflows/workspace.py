"""A workspace: the folder that holds one model's settings and everything stored for it.

Only workflows open one. They hand each step the settings and stores that it needs.
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from clickgate.config import Config
from clickgate.config.loading import CONFIG_FILE, parse_config, read_config
from clickgate.errors import InputError
from clickgate.storage.files import Files, whole_file
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage


@dataclass(frozen=True)
class Workspace:
    config: Config
    storage: Storage

    @classmethod
    def open(cls, root: Path | str) -> "Workspace":
        root = _folder(root)
        return cls.of(root, read_config(root))

    @classmethod
    def of(cls, root: Path, config: Config) -> "Workspace":
        """The workspace in `root` under `config`, whatever its clickgate.yaml says."""
        return cls(config, Storage.of(root, config))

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
        return cls.of(root, config)

    def with_config(self, config: Config) -> "Workspace":
        """The same open stores under other settings."""
        return Workspace(config, self.storage)

    @property
    def root(self) -> Path:
        return self.storage.root

    @property
    def files(self) -> Files:
        return self.storage.files

    @property
    def ledger(self) -> Ledger:
        return self.storage.ledger

    def now(self) -> datetime:
        return self.storage.now()


def _folder(root: Path | str) -> Path:
    if not str(root).strip():
        raise InputError("The workspace's folder is blank. Name it, or write . for this one.")
    return Path(root).resolve()
