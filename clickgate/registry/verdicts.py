"""Stored verdicts. A version may be judged again, on more rows or against a new champion."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clickgate.registry import marks
from clickgate.registry.marks import Mark
from clickgate.storage import version_rows
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    import polars as pl

    from clickgate.evaluation.verdict import Verdict

FOLDER = "reports/versions"
TOLERANCE = 1e-5
"""How far a model's scores on a probe may be from the gate's."""


@dataclass(frozen=True)
class StoredVerdict:
    """A verdict as the ledger holds it."""

    version: str
    champion: str | None
    """The champion at the time."""
    outcome: str
    body: dict[str, Any]
    report: str
    """The HTML report's path in the file store."""
    created: datetime
    marks: tuple[Mark, ...] = ()
    """The marks of removed batches that stand against this verdict."""

    @cached_property
    def verdict(self) -> "Verdict":
        from clickgate.evaluation.verdict import Verdict

        return Verdict.model_validate(self.body)

    @property
    def reason(self) -> str:
        return str(self.body["reason"])

    @property
    def probe(self) -> str:
        """The path of a Parquet file of a few joined rows with the `_score` that the gate got for each."""
        return self.report.removesuffix(".html") + "-probe.parquet"


def record(
    storage: Storage, version: str, verdict: "Verdict", report: str, probe: "pl.DataFrame"
) -> StoredVerdict:
    judged = StoredVerdict(
        version=version,
        champion=verdict.champion,
        outcome=verdict.outcome,
        body=verdict.model_dump(mode="json"),
        report=f"{FOLDER}/{version}-{uuid.uuid4().hex[:8]}.html",
        created=storage.now(),
    )
    storage.files.write(judged.report, report.encode())
    storage.files.write_frame(judged.probe, probe)
    version_rows.add_verdict(storage.ledger, {k: v for k, v in vars(judged).items() if k != "marks"})
    return _with_marks(judged, marks.every(storage.ledger))


def latest(ledger: Ledger, version: str) -> StoredVerdict | None:
    return next(iter(recent(ledger, 1, version)), None)


def recent(ledger: Ledger, limit: int | None = None, version: str | None = None) -> list[StoredVerdict]:
    """The verdicts on every version, or on the one named, newest first.

    A verdict that rests on a removed batch comes back as failed, with a first check that says why.
    """
    rows, every_mark = version_rows.verdicts(ledger, limit, version), marks.every(ledger)
    return [_with_marks(StoredVerdict(**row), every_mark) for row in rows]


def _with_marks(judged: StoredVerdict, every_mark: Sequence[Mark]) -> StoredVerdict:
    own = tuple(mark for mark in every_mark if mark.version == judged.version and mark.touches(judged.report))
    if not own:
        return judged
    held = judged.verdict.held_for_removed_batch(marks.in_words(own))
    return replace(judged, outcome=held.outcome, body=held.model_dump(mode="json"), marks=own)
