"""Stored verdicts. A version may be judged again, on more rows or against a new champion."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clickgate.storage import version_rows
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    import polars as pl

    from clickgate.evaluation.verdict import Verdict

FOLDER = "reports/versions"
TOLERANCE = 1e-5
"""How far a model's scores on a probe may be from the gate's."""


@dataclass(frozen=True)
class Judged:
    version: str
    champion: str | None
    """The champion at the time."""
    outcome: str
    body: dict[str, Any]
    report: str
    """The HTML report's path in the workspace's files."""
    created: datetime

    @cached_property
    def verdict(self) -> "Verdict":
        from clickgate.evaluation.verdict import Verdict

        return Verdict.model_validate(self.body)

    @property
    def reason(self) -> str:
        return str(self.body["reason"])

    @property
    def probe(self) -> str:
        """A Parquet file of a few joined rows with the `_score` that the gate got for each."""
        return self.report.removesuffix(".html") + "-probe.parquet"


def record(storage: Storage, version: str, verdict: "Verdict", report: str, probe: "pl.DataFrame") -> Judged:
    judged = Judged(
        version=version,
        champion=verdict.champion,
        outcome=verdict.outcome,
        body=verdict.model_dump(mode="json"),
        report=f"{FOLDER}/{version}-{uuid.uuid4().hex[:8]}.html",
        created=storage.now(),
    )
    storage.files.write(judged.report, report.encode())
    storage.files.write_frame(judged.probe, probe)
    version_rows.add_verdict(storage.ledger, vars(judged))
    return judged


def latest(ledger: Ledger, version: str) -> Judged | None:
    with ledger.read() as connection:
        return latest_in(connection, version)


def recent(ledger: Ledger, limit: int | None = None, version: str | None = None) -> list[Judged]:
    """Newest first: of every version, or of the one named."""
    with ledger.read() as connection:
        return _newest(connection, limit, version)


def latest_in(connection: Transaction, version: str) -> Judged | None:
    return next(iter(_newest(connection, 1, version)), None)


def _newest(connection: Transaction, limit: int | None, version: str | None) -> list[Judged]:
    return [Judged(**row) for row in version_rows.verdicts(connection, limit, version)]
