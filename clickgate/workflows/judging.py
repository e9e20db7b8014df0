"""Reads a version's verdict, and has a version judged again."""

from datetime import datetime
from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.evaluation.verdict import ObjectiveResult, Outcome, Role, Standing
from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.ray import workers_for
from clickgate.objectives.metrics import Measures
from clickgate.registry import deployments, marks, verdicts, versions
from clickgate.storage.manifest import sparsity_label
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.workspace import Workspace


class JudgedVersion(Frozen):
    """A version, with what the gate said of it."""

    version: str
    verdict: Outcome
    """A version that is held for a person, or is marked by a removed batch, has `fail`."""
    reason: str
    rows_needed: int | None
    """About how many more holdout rows would settle an inconclusive verdict."""
    compared_with: str | None
    """The champion that was scored on the same holdout, if there was one."""
    standing: Standing | None
    """How it stands against the champion that it was `compared_with`."""
    marks: tuple[str, ...] = ()
    """A sentence for each removed batch that it learned from, or was ever judged on."""
    model: str
    """The model family."""
    sparsity: dict[str, float]
    """The share of each part of the model that was pruned away."""
    continued_from: str | None = None
    """The champion that a routine retrain went on from."""
    fitted_rows: int | None = None
    """How many rows shaped its weights, including those that it inherited."""
    fitted_through: datetime | None = None
    """The newest row that shaped its weights."""
    seen_through: datetime | None = None
    """The newest row that it was fitted to or chosen by. Only later rows judge it."""
    facts: dict[str, float]
    """Figures from training and pruning, on validation rows."""
    measures: dict[Role, Measures]
    """Each model's measures on the holdout, by the part that it played in the verdict."""
    objectives: dict[str, ObjectiveResult] = {}
    """With several objectives, each one's result by its name."""
    summary: str
    """The verdict and its checks as Markdown."""
    report: Path
    """The HTML report on this verdict."""


@workflow
def verdict(workspace: Workspace, version: str) -> JudgedVersion:
    """The latest verdict on a version.

    >>> clickgate.verdict("ads", "v1").verdict
    'pass'
    """
    found = versions.get(workspace.ledger, version)
    judged, manifest = verdicts.latest(workspace.ledger, found.name), found.manifest
    if judged is None:
        raise InputError(f"{found.name} has no verdict. Judge it with `clickgate gate {found.name}`.")
    shape = f"{manifest.family} {sparsity_label(manifest.sparsity)}".strip()
    lineage = manifest.lineage
    continued_from = lineage.started_from if lineage.continued else None
    if continued_from:
        shape += f", continued from {continued_from}"
    if lineage.fitted_rows is not None:
        shape += f", fitted to {lineage.fitted_rows:,} rows"
    own_marks = marks.of(workspace.ledger, found.name)
    # The verdict itself names the marks that stand against it. The others are about earlier verdicts.
    past = "".join(f" Earlier, {mark.text}" for mark in own_marks if mark not in judged.marks)
    return JudgedVersion(
        version=found.name,
        verdict=judged.verdict.outcome,
        reason=judged.reason,
        rows_needed=judged.verdict.rows_needed,
        compared_with=judged.verdict.compared_with,
        standing=judged.verdict.standing,
        marks=tuple(mark.text for mark in own_marks),
        model=manifest.family,
        sparsity=manifest.sparsity,
        continued_from=continued_from,
        fitted_rows=lineage.fitted_rows,
        fitted_through=lineage.fitted_through,
        seen_through=manifest.seen_through,
        facts=manifest.facts,
        measures=judged.verdict.measures,
        objectives=judged.verdict.objectives,
        summary=f"{found.name}: {shape}{past and '.'}{past}\n\n{judged.verdict.summary()}",
        report=workspace.files.local(judged.report),
    )


@workflow
@tracked
def judge(workspace: Workspace, version: str) -> JudgedVersion:
    """Judge a version on the newest rows, against today's champion. The champion keeps the verdict it has.

    >>> clickgate.judge("ads", "v1").verdict
    'pass'
    """
    found = versions.get(workspace.ledger, version)
    is_champion = found.name == deployments.current(workspace.ledger).state.champion
    if not (is_champion and verdicts.latest(workspace.ledger, found.name)):
        from clickgate.registry.registering import judge_again

        storage, config = workspace.storage, workspace.config
        features = FeastStore(storage, config, workers=workers_for(storage, config.compute))
        judge_again(storage, config, features, found)
    return verdict(workspace, found.name)
