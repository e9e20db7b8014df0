"""Stored verdicts. A version may be judged again, on more rows or against a new champion."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from clickgate.storage import receipts, tables
from clickgate.storage.workspace import Workspace

if TYPE_CHECKING:
    import polars as pl

    from clickgate.gate.verdict import Verdict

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
        from clickgate.gate.verdict import Verdict

        return Verdict.model_validate(self.body)

    @property
    def reason(self) -> str:
        return str(self.body["reason"])

    @property
    def probe(self) -> str:
        """A Parquet file of a few joined rows with the `_score` that the gate got for each."""
        return self.report.removesuffix(".html") + "-probe.parquet"


def record(
    workspace: Workspace, version: str, verdict: "Verdict", report: str, probe: "pl.DataFrame"
) -> Judged:
    judged = Judged(
        version=version,
        champion=verdict.champion,
        outcome=verdict.outcome,
        body=verdict.model_dump(mode="json"),
        report=f"{FOLDER}/{version}-{uuid.uuid4().hex[:8]}.html",
        created=workspace.now(),
    )
    workspace.files.write(judged.report, report.encode())
    workspace.files.write_frame(judged.probe, probe)
    with workspace.ledger.transaction() as connection:
        connection.execute(tables.verdicts.insert().values(vars(judged)))
        receipts.owe(connection, tables.verdicts, judged.report)
    return judged


def latest(workspace: Workspace, version: str) -> Judged | None:
    with workspace.ledger.read() as connection:
        return latest_in(connection, version)


def recent(workspace: Workspace, limit: int | None = None, version: str | None = None) -> list[Judged]:
    """Newest first: of every version, or of the one named."""
    with workspace.ledger.read() as connection:
        return _newest(connection, limit, version)


def latest_in(connection: sa.Connection, version: str) -> Judged | None:
    return next(iter(_newest(connection, 1, version)), None)


def _newest(connection: sa.Connection, limit: int | None, version: str | None) -> list[Judged]:
    table = tables.verdicts
    columns = [column for column in table.c if column.name != "number"]
    query = sa.select(*columns).where(table.c.version == version if version else sa.true())
    rows = connection.execute(query.order_by(table.c.number.desc()).limit(limit)).mappings()
    return [Judged(**row) for row in rows]
