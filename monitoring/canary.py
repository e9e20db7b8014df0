"""Gathers the evidence on a canary from window to window, and withdraws one that is measurably worse."""

import math
from collections.abc import Callable, Sequence

from clickgate.config.gate import Gate
from clickgate.drift.alerts import announcing
from clickgate.drift.quality import Z, served_scores
from clickgate.drift.readings import Alert
from clickgate.drift.reference import Reference
from clickgate.drift.state import CanaryRecord, Event, Evidence, State
from clickgate.errors import RefusedError
from clickgate.gate.evidence import Holdout
from clickgate.measures.intervals import Estimate, Influence, auc_influence, entropy_influence
from clickgate.measures.metrics import Floats
from clickgate.monitoring.assessment import Assessment
from clickgate.registry import deployments
from clickgate.scoring.model import CompiledModel
from clickgate.storage.workspace import Workspace

_MIN_CLICKS = 10


def with_evidence(
    state: State,
    serving: deployments.State,
    assessments: Sequence[Assessment],
    reference: Callable[[str], Reference],
) -> State:
    if serving.canary is None or serving.champion is None:
        return state.but(canary=None)
    record = state.canary
    if record is None or (record.canary, record.champion) != (serving.canary, serving.champion):
        record = CanaryRecord(canary=serving.canary, champion=serving.champion)
    arms = {
        (a.reading.role, a.reading.version): a.labelled
        for a in assessments
        if a.labelled and a.labelled.scarcest >= _MIN_CLICKS
    }
    ours, theirs = arms.get(("canary", record.canary)), arms.get(("champion", record.champion))
    if ours and theirs:
        champion, rows = reference(record.champion).model, ours.rows.height
        gain = _difference(auc_influence, ours, theirs, champion)
        rise = _difference(entropy_influence, ours, theirs, champion)
        record = record.model_copy(
            update={
                "auc_loss": _adding(record.auc_loss, Estimate(-gain.value, gain.error), rows),
                "entropy_rise": _adding(record.entropy_rise, rise, rows),
            }
        )
    return state.but(canary=record)


def withdraw_if_worse(workspace: Workspace, state: State) -> tuple[State, Alert | None]:
    record, window = state.canary, state.last_window
    serving = deployments.current(workspace).state
    if not record or not window or (record.canary, record.champion) != (serving.canary, serving.champion):
        return state, None
    reason = _shortfall(record, workspace.config.gate)
    if reason is None:
        return state, None
    try:
        deployments.withdraw(workspace, record.canary, actor="monitoring", reason=reason)
    except RefusedError:
        # Someone changed what is served just now; the next run looks again.
        return state, None
    detail = f"The canary was withdrawn: {reason}"
    alert = Alert(kind="canary", detail=detail, version=record.canary, start=window.start, end=window.end)
    state = state.but(canary=None).noting(Event(time=workspace.now(), kind="withdrawal", text=alert.text))
    return announcing(state, [alert], workspace.config.monitoring), alert


def _difference(
    influence: Callable[[Floats, Floats, Floats], Influence],
    ours: Holdout,
    theirs: Holdout,
    champion: CompiledModel,
) -> Estimate:
    """Canary less champion. Scoring the canary's rows again pairs the two, if its log has every field."""
    canary = influence(ours.labels, served_scores(ours), ours.weights)
    if set(champion.schema.fields) <= {*ours.schema.log_fields, *ours.schema.store_fields}:
        return (canary - influence(ours.labels, champion.score(ours.rows), ours.weights)).estimate(ours.users)
    other = influence(theirs.labels, served_scores(theirs), theirs.weights).estimate(theirs.users)
    return Estimate(canary.value - other.value, math.hypot(canary.estimate(ours.users).error, other.error))


def _adding(evidence: Evidence, estimate: Estimate, rows: int) -> Evidence:
    return Evidence(
        rows=evidence.rows + rows,
        total=evidence.total + rows * estimate.value,
        variance=evidence.variance + (rows * estimate.error) ** 2,
    )


def _shortfall(record: CanaryRecord, gate: Gate) -> str | None:
    for evidence, margin, wording in (
        (record.auc_loss, gate.margin, "its AUC is {:.3f} below"),
        (record.entropy_rise, gate.entropy_margin, "its normalised entropy is {:.3f} above"),
    ):
        if evidence.total - Z * math.sqrt(evidence.variance) > margin * evidence.rows:
            size = wording.format(evidence.total / evidence.rows)
            return f"{size} that of {record.champion}, over {evidence.rows:,.0f} impressions"
    return None
