"""Gathers the evidence on a canary from window to window, and withdraws one that is measurably worse."""

import math
from collections.abc import Callable, Sequence

from clickgate.config.gate import Gate
from clickgate.drift.acting.alerts import queue_for_webhook
from clickgate.drift.measuring.assessment import Assessment, Assessor
from clickgate.drift.measuring.quality import MIN_CLICKS, Z, shown_scores
from clickgate.drift.measuring.reference import Reference
from clickgate.drift.readings import Alert
from clickgate.drift.state import CanaryEvidence, Event, MonitorState
from clickgate.errors import RefusedError
from clickgate.gate.evidence import Holdout
from clickgate.measures.intervals import Estimate, Influence, auc_influence, entropy_influence
from clickgate.registry import deployments
from clickgate.storage.workspace import Workspace


def update_evidence(
    workspace: Workspace, state: MonitorState, assessments: Sequence[Assessment], assessor: Assessor
) -> MonitorState:
    serving, record = deployments.current(workspace).state, state.canary
    if serving.canary is None or serving.champion is None:
        return state.but(canary=None)
    if record is None or (record.canary, record.champion) != (serving.canary, serving.champion):
        record = CanaryEvidence(canary=serving.canary, champion=serving.champion)
    labelled = {(reading.role, reading.version): rows for reading, _, rows in assessments}
    ours, theirs = labelled.get(("canary", record.canary)), labelled.get(("champion", record.champion))
    if ours and theirs and min(ours.scarcest, theirs.scarcest) >= MIN_CLICKS:
        champion, rows = assessor.references.of(record.champion), ours.rows.height
        gain = _canary_minus_champion(auc_influence, ours, theirs, champion)
        rise = _canary_minus_champion(entropy_influence, ours, theirs, champion)
        auc_loss = record.auc_loss.plus(-gain.value, gain.error, rows)
        entropy_rise = record.entropy_rise.plus(rise.value, rise.error, rows)
        record = record.model_copy(update={"auc_loss": auc_loss, "entropy_rise": entropy_rise})
    return state.but(canary=record)


def withdraw_if_worse(workspace: Workspace, state: MonitorState) -> tuple[MonitorState, Alert | None]:
    record, window = state.canary, state.last_window
    serving = deployments.current(workspace).state
    if not record or not window or (record.canary, record.champion) != (serving.canary, serving.champion):
        return state, None
    reason = _reason_to_withdraw(record, workspace.config.gate)
    if reason is None:
        return state, None
    try:
        deployments.withdraw(workspace, record.canary, actor="monitoring", reason=reason)
    except RefusedError:
        # Someone changed what is served just now; the next run looks again.
        return state, None
    detail = f"The canary was withdrawn: {reason}"
    alert = Alert(kind="canary", detail=detail, version=record.canary, start=window.start, end=window.end)
    state = state.but(canary=None).with_events(
        Event(time=workspace.now(), kind="withdrawal", text=alert.text)
    )
    return queue_for_webhook(state, [alert], workspace.config.monitoring), alert


def _canary_minus_champion(
    influence: Callable[..., Influence], ours: Holdout, theirs: Holdout, champion: Reference
) -> Estimate:
    """The champion scores the canary's rows, `ours`, for a paired comparison, if they have all its fields."""
    canary = influence(ours.labels, shown_scores(ours), ours.weights)
    if champion.schema.can_score_rows_of(ours.schema):
        paired = influence(ours.labels, champion.scores_as_shown(ours.rows), ours.weights)
        return (canary - paired).estimate(ours.users)
    other = influence(theirs.labels, shown_scores(theirs), theirs.weights).estimate(theirs.users)
    return Estimate(canary.value - other.value, math.hypot(canary.estimate(ours.users).error, other.error))


def _reason_to_withdraw(record: CanaryEvidence, gate: Gate) -> str | None:
    for evidence, margin, wording in (
        (record.auc_loss, gate.margin, "its AUC is {:.3f} below"),
        (record.entropy_rise, gate.entropy_margin, "its normalised entropy is {:.3f} above"),
    ):
        if evidence.total - Z * math.sqrt(evidence.variance) > margin * evidence.rows:
            size = wording.format(evidence.total / evidence.rows)
            return f"{size} that of {record.champion}, over {evidence.rows:,.0f} impressions"
    return None
