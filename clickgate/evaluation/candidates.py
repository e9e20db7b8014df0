"""The versions that meet at the gate: a challenger, and the rivals that it is held to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from clickgate.errors import ClickgateError
from clickgate.evaluation.verdict import Role, Verdict
from clickgate.storage.manifest import REFERENCE_FILE, Manifest


@dataclass(frozen=True)
class Candidate:
    """A version, whether or not it is registered yet."""

    name: str
    manifest: Manifest
    read: Callable[[str], bytes]
    """Returns one of its files by name. It raises `ClickgateError` for a file that is lost or damaged."""
    verdict: Verdict | None = None
    """The latest verdict on it."""

    def reference(self) -> pl.DataFrame | None:
        """Its sample of the rows that it knew, or None if that is damaged, which monitoring reports."""
        try:
            return pl.read_parquet(self.read(REFERENCE_FILE))
        except ClickgateError:
            return None


@dataclass(frozen=True)
class Rivals:
    """What a challenger is held to at one moment."""

    compared: dict[Role, Candidate] = field(default_factory=dict)
    """The champion, its substitute and the anchor, as far as they are to be scored on the holdout."""
    champions: tuple[Candidate, ...] = ()
    """The champion and then the latest few before it, whether or not they are compared."""
    notes: tuple[str, ...] = ()
    """A sentence for each of the usual rivals that is left out because of a removed batch."""

    @property
    def champion(self) -> Candidate | None:
        return self.champions[0] if self.champions else None

    @property
    def seen_through(self) -> datetime | None:
        """The newest row that any compared rival has seen. The holdout must begin after it."""
        return max((rival.manifest.seen_through for rival in self.compared.values()), default=None)
