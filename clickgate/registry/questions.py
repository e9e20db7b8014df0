"""Promotions that were put to a person. A question belongs to one version and one state of the ledger.

Nothing marks a question as closed. It is open for as long as the ledger shows what it showed when it
was asked, so a change from anywhere, the command line included, closes it.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from clickgate.config.values import Frozen
from clickgate.errors import RefusedError
from clickgate.registry import changes, marks, verdicts
from clickgate.storage import records
from clickgate.storage.ledger import Ledger

LIFETIME = timedelta(days=7)
_PREFIX = "questions/"


class Question(Frozen):
    asker: str
    """Identifies the run that asked. A run has one question, however often it is repeated."""
    text: str
    version: str
    shadow: bool
    canary: float | None
    rank_by: str | None = None
    override: bool
    reason: str
    outcome: str
    """The outcome of the version's verdict when this was asked."""
    marks: int = 0
    """How many marks of removed batches the version had when this was asked."""
    deployment: int
    """The number of the ledger's last change when this was asked."""
    asked: datetime
    """This is a time on the wall clock, even where the workspace has a clock of its own."""


def record(ledger: Ledger, question: Question) -> None:
    with ledger.transaction() as connection:
        records.put(connection, _PREFIX + question.asker, question)


def of(ledger: Ledger, asker: str) -> Question | None:
    return ledger.record(_PREFIX + asker, Question)


def still_open(ledger: Ledger) -> list[Question]:
    asked, history = records.under(ledger, _PREFIX, Question), changes.every(ledger)
    return [question for question in asked if not _closed_by(ledger, question, history)]


def why_closed(ledger: Ledger, question: Question) -> str | None:
    cause = _closed_by(ledger, question, changes.every(ledger))
    return cause and f'The question "{question.text}" is closed: {cause}.'


def require_open(ledger: Ledger, question: Question) -> None:
    if closed := why_closed(ledger, question):
        raise RefusedError(f"{closed} Nothing was changed. To ask again, start a new run.")


def _closed_by(ledger: Ledger, question: Question, history: Sequence[changes.DescribedChange]) -> str | None:
    if datetime.now(UTC) - question.asked > LIFETIME:
        return f"it was asked more than {LIFETIME.days} days ago"
    for change in history:
        # A pause, or the rejection of a version that was not served, changes nothing that it rests on.
        is_relevant = change.version == question.version or change.moves_traffic
        if change.deployment.number > question.deployment and is_relevant:
            return f"{change.text} ({change.deployment.signature})"
    if unsaid := marks.of(ledger, question.version)[question.marks :]:
        return marks.in_words(unsaid).removesuffix(".")
    judged = verdicts.latest(ledger, question.version)
    if judged and judged.outcome != question.outcome:
        return f"the verdict on {question.version} is now {judged.outcome}"
    return None
