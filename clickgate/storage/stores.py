"""`Storage`: the file store, the ledger that says which files count, and the clock that stamps both."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from clickgate.config import Config
from clickgate.config.addresses import address_in, is_shared
from clickgate.config.operations import Stores
from clickgate.errors import InputError
from clickgate.storage.files import WORKER_TASK, Files, folder_after_unpickling, whole_file
from clickgate.storage.ledger import Ledger, file_of


@dataclass(frozen=True)
class Storage:
    """It knows where things are stored, and no other setting. Each store is opened on first use."""

    root: Path
    """The folder on this machine that holds the embedded stores and the tools' own state."""
    addresses: Stores
    has_simulated_clock: bool = False
    reconciling: bool = False
    """The ledger may be used although it does not match the file store."""

    @classmethod
    def of(cls, root: Path, config: Config, *, reconciling: bool = False) -> "Storage":
        return cls(root, config.stores, config.clock == "simulated", reconciling)

    def __reduce__(self) -> tuple[Callable[..., "Storage"], tuple[object, ...]]:
        """Only the settings and a simulated clock's time travel. The receiver opens the stores anew."""
        time = self.now() if self.has_simulated_clock else None
        return _unpickled, (self.root, self.addresses, time, self.reconciling)

    def state(self, name: str) -> Path:
        """A folder on this machine for one tool's own state, made on first use."""
        folder = self.root / "state" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def files(self) -> Files:
        return Files(self.addresses.files or "store", self.root)

    @cached_property
    def ledger(self) -> Ledger:
        locks = self.root / "state" / "locks"
        return Ledger(self._ledger_address, locks, self.files, reconciling=self.reconciling)

    def close(self) -> None:
        """Close the ledger's connections, if it has been opened."""
        if "ledger" in vars(self):
            self.ledger.close()

    @property
    def ledger_file(self) -> Path | None:
        """Where an embedded ledger lies. Asking does not open it."""
        return file_of(self._ledger_address)

    @property
    def _ledger_address(self) -> sa.URL:
        if address := self.addresses.ledger:
            return sa.make_url(address_in(address, "stores.ledger"))
        return sa.URL.create("sqlite", database=str(self.root / "state" / "ledger" / "ledger.db"))

    @property
    def has_shared_files(self) -> bool:
        return is_shared(address_in(self.addresses.files or "store", "stores.files"))

    def require_shared_stores(self, who: str) -> None:
        """Refuse stores that lie in this folder, since `who` run on other machines."""
        if self.ledger_file or not self.has_shared_files:
            raise InputError(
                f"{who} cannot see this folder. Set stores.ledger to a PostgreSQL database, and stores.files "
                "to a bucket or to the absolute path of a shared disk."
            )

    def now(self) -> datetime:
        """The wall clock or, with `clock: simulated`, the time last given to `set_clock`."""
        if self.has_simulated_clock and self._clock_file.exists():
            return datetime.fromisoformat(self._clock_file.read_text())
        return datetime.now(UTC)

    def set_clock(self, time: datetime) -> None:
        if not self.has_simulated_clock:
            raise InputError("This workspace follows the wall clock; set `clock: simulated` to move it.")
        with whole_file(self._clock_file) as scratch:
            scratch.write_text(time.astimezone(UTC).isoformat())

    @property
    def _clock_file(self) -> Path:
        return self.root / "state" / "clock"


def _unpickled(root: Path, addresses: Stores, time: datetime | None, reconciling: bool) -> Storage:
    storage = Storage(folder_after_unpickling(root), addresses, time is not None, reconciling)
    if task := WORKER_TASK.get():
        task.callback(storage.close)
        if time:
            storage.set_clock(time)
    return storage
