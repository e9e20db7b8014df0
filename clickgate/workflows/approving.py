"""Putting a promotion to a person, and carrying out the answer. `asker` identifies the run that asks."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from clickgate.config.values import Frozen
from clickgate.errors import InputError, NothingToDoError, RefusedError
from clickgate.registry import changes, deployments, promotion, questions, verdicts, versions
from clickgate.registry.deployments import Deployment
from clickgate.registry.questions import Question
from clickgate.storage import journal
from clickgate.storage.manifest import sparsity_in_words
from clickgate.workflows import judging, promoting
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.status import Serving
from clickgate.workflows.workspace import Workspace


class Proposal(Frozen):
    """A promotion that has been rehearsed, as it is put to the person who approves it."""

    question: str
    notes: tuple[str, ...]
    """Plain sentences on what answering would change."""
    gated: judging.JudgedVersion
    """The version, with the verdict that the promotion would rest on."""


@workflow
def propose(
    workspace: Workspace,
    asker: str,
    version: str | None,
    *,
    shadow: bool = False,
    canary: float | None = None,
    rank_by: str | None = None,
    override: bool = False,
    reason: str = "",
) -> Proposal:
    """Rehearse the promotion of the version named, or else of the newest, and put it as a question.

    An asker that has asked before gets that same question, or a refusal if it has closed.
    """
    question = questions.of(workspace.ledger, asker)
    if question is None:
        name = _challenger(workspace, version)
        # The request is built first, so that a wrong form is refused before any work.
        promoting.request_of(workspace, name, shadow, canary, override, False, reason, "", rank_by)
        judged = verdicts.latest(workspace.ledger, name)
        if judged is None or judged.champion != deployments.current(workspace.ledger).state.champion:
            judging.judge(workspace, name)
        choices: dict[str, Any] = {
            "shadow": shadow,
            "canary": canary,
            "rank_by": rank_by,
            "override": override,
            "reason": reason,
        }
        seen = deployments.current(workspace.ledger)
        gated = promoting.rehearse(workspace, name, **choices)
        question = Question(
            asker=asker,
            text=_question_text(shadow, canary, rank_by, gated),
            version=name,
            outcome=gated.verdict,
            marks=len(gated.marks),
            deployment=seen.number,
            asked=datetime.now(UTC),
            **choices,
        )
        questions.record(workspace.ledger, question)
    questions.require_open(workspace.ledger, question)
    gated = judging.verdict(workspace, question.version)
    return Proposal(question=question.text, notes=_notes(workspace, question, gated), gated=gated)


@workflow
def why_closed(workspace: Workspace, asker: str) -> str | None:
    """Why the asker's question can no longer be answered, or None while it is open."""
    return questions.why_closed(workspace.ledger, _asked(workspace, asker))


@workflow
@tracked
def approve(workspace: Workspace, asker: str, *, actor: str, reason: str = "") -> Serving:
    """Carry out the promotion. The timeline gains the approval only if the rules let it through."""
    question, before = _asked(workspace, asker), deployments.current(workspace.ledger)
    made = _promote(workspace, question, actor=actor, reason=reason, automatic=False)
    if made.created and made.number > before.number:
        said = {"subject": question.version, "text": f"Approved: {question.text}", "reason": reason}
        journal.add(workspace.ledger, journal.Entry(time=made.created, kind="approval", actor=actor, **said))
    return Serving.of(made.state)


@workflow
@tracked
def go_ahead(workspace: Workspace, asker: str, *, person: str | None) -> Serving:
    """Carry out a promotion that needs no approval. `person` started it; without one, a pause stops it."""
    question = _asked(workspace, asker)
    made = _promote(workspace, question, actor=person or "airflow", reason="", automatic=not person)
    return Serving.of(made.state)


@workflow
@tracked
def reject(workspace: Workspace, asker: str, *, actor: str, reason: str = "") -> Serving:
    """Turn down the version of the asker's question, and end it as shadow or canary."""
    question, state = _asked(workspace, asker), deployments.current(workspace.ledger).state
    if question.rank_by and question.version == state.champion:  # Only the blend was in question.
        said = {"subject": question.version, "text": f"Declined: {question.text}", "reason": reason}
        journal.add(
            workspace.ledger, journal.Entry(time=workspace.now(), kind="approval", actor=actor, **said)
        )
        return Serving.of(state)
    made = promotion.reject(
        workspace.storage, question.version, actor=actor, reason=reason, question=question
    )
    return Serving.of(made.state)


def _promote(
    workspace: Workspace, asked: Question, *, actor: str, reason: str, automatic: bool
) -> Deployment:
    reason, seen = reason or asked.reason, deployments.current(workspace.ledger)
    request = promoting.request_of(
        workspace,
        asked.version,
        asked.shadow,
        asked.canary,
        asked.override,
        automatic,
        reason,
        actor,
        asked.rank_by,
    )
    has_role = seen.state.role_of(asked.version) == request.role
    if seen.state.trial == (asked.version, asked.canary, asked.rank_by) if asked.canary else has_role:
        return seen  # this is a retry, or the same thing was asked twice
    return promotion.promote(
        workspace.storage, replace(request, question=asked), lambda name: promoting.prove(workspace, name)
    )


def _asked(workspace: Workspace, asker: str) -> Question:
    question = questions.of(workspace.ledger, asker)
    if question is None:
        raise RefusedError("The ledger has no question of this run, so nothing was changed. Start a new run.")
    return question


def _challenger(workspace: Workspace, version: str | None) -> str:
    if version:
        return versions.get(workspace.ledger, version).name
    known = versions.every(workspace.ledger)
    if not known:
        raise InputError("There is no version yet. Train one first.")
    if rejection := changes.rejections(workspace.ledger).get(known[-1].name):
        raise NothingToDoError(
            f"The newest version is offered again only by name: "
            f"{known[-1].name} was rejected {rejection.signature}"
        )
    return known[-1].name


def _question_text(
    shadow: bool, canary: float | None, rank_by: str | None, gated: judging.JudgedVersion
) -> str:
    role = "shadow" if shadow else f"canary on {changes.percent(canary)} of traffic" if canary else "champion"
    role += f", ranking by {rank_by}" if rank_by else ""
    overriding = "" if gated.verdict == "pass" else f", overriding its verdict of {gated.verdict}"
    marked = ", although it is marked by a removed batch" if gated.marks else ""
    return f"Serve {gated.version} as {role}{overriding}{marked}?"


def _notes(workspace: Workspace, question: Question, gated: judging.JudgedVersion) -> tuple[str, ...]:
    name, state = question.version, deployments.current(workspace.ledger).state
    rejection, role = changes.rejections(workspace.ledger).get(name), state.role_of(name)
    notes = (
        *gated.marks,
        f"Served when this was asked. {Serving.of(state).summary}.",
        role and f"Rejecting {name} also ends it as the {role}.",
        question.reason and f"The reason given: {question.reason}",
        rejection and f"{name} was rejected before, {rejection.signature}",
        gated.sparsity and sparsity_in_words(gated.sparsity),
    )
    return tuple(str(note) for note in notes if note)
