"""Promotions that were put to a person. A question belongs to one version and one state of the ledger.

Nothing marks a question as closed. It is open for as long as the ledger shows what it showed when it
was asked, so a change from anywhere, the command line included, closes it.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.errors import RefusedError
from clickgate.registry import changes, verdicts
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

LIFETIME = timedelta(days=7)
_PREFIX = "questions/"


class Question(Frozen):
    asker: str
    """Identifies the run that asked. A run has one question, however often it is repeated."""
    text: str
    version: str
    shadow: bool
    canary: float | None
    override: bool
    reason: str
    outcome: str
    """Of the version's verdict when this was asked."""
    deployment: int
    """The number of the ledger's last change when this was asked."""
    asked: datetime
    """By the wall clock, which is the one that people wait by."""


def record(workspace: Workspace, question: Question) -> None:
    with workspace.ledger.transaction() as connection:
        put_record(connection, _PREFIX + question.asker, question)


def of(workspace: Workspace, asker: str) -> Question | None:
    return next(iter(_read(workspace, tables.records.c.key == _PREFIX + asker)), None)


def still_open(workspace: Workspace) -> list[Question]:
    asked, history = _read(workspace, tables.records.c.key.startswith(_PREFIX)), changes.every(workspace)
    return [question for question in asked if not _closed_by(workspace, question, history)]


def why_closed(workspace: Workspace, question: Question) -> str | None:
    cause = _closed_by(workspace, question, changes.every(workspace))
    return cause and f'The question "{question.text}" is closed: {cause}.'


def require_open(workspace: Workspace, question: Question) -> None:
    if closed := why_closed(workspace, question):
        raise RefusedError(f"{closed} Nothing was changed. To ask again, start a new run.")


def _closed_by(workspace: Workspace, question: Question, history: Sequence[changes.Described]) -> str | None:
    if datetime.now(UTC) - question.asked > LIFETIME:
        return f"it was asked more than {LIFETIME.days} days ago"
    for change in history:
        # A pause, or the rejection of a version that was not served, changes nothing that it rests on.
        is_relevant = change.version == question.version or change.moves_traffic
        if change.deployment.number > question.deployment and is_relevant:
            return f"{change.text} ({change.deployment.signature})"
    judged = verdicts.latest(workspace, question.version)
    if judged and judged.outcome != question.outcome:
        return f"the verdict on {question.version} is now {judged.outcome}"
    return None


def _read(workspace: Workspace, condition: sa.ColumnElement[bool]) -> list[Question]:
    query = sa.select(tables.records.c.value).where(condition)
    with workspace.ledger.read() as connection:
        return [*map(Question.model_validate, connection.scalars(query))]
