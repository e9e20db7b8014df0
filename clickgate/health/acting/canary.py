"""Gathers the evidence on a canary from window to window, and withdraws one that is measurably worse."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from clickgate.config import Config
from clickgate.config.gate import Gate
from clickgate.errors import RefusedError
from clickgate.health.acting.alerts import queue_for_webhook
from clickgate.health.measuring.assessment import Assessment, Assessor
from clickgate.health.measuring.quality import Z_ALERT, shown_scores
from clickgate.health.measuring.reference import Reference
from clickgate.health.readings import MIN_CLICKS, Alert, Window
from clickgate.health.state import CanaryEvidence, Event, MonitorState, WeightedSum
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.intervals import Estimate, Influence, auc_influence, entropy_influence
from clickgate.registry import deployments
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

_NOTHING = (WeightedSum(), WeightedSum())


def update_evidence(
    ledger: Ledger,
    state: MonitorState,
    end: datetime,
    assessments: Sequence[Assessment],
    assessor: Assessor,
    *,
    again: bool,
) -> MonitorState:
    """Add the evidence of the window that ends at `end`. If it is measured `again`, replace what it added."""
    serving, record = deployments.current(ledger).state, state.canary
    if serving.canary is None or serving.champion is None:
        return state.but(canary=None)
    if record is None or (record.canary, record.champion) != (serving.canary, serving.champion):
        record = CanaryEvidence(canary=serving.canary, champion=serving.champion)
    if again and end not in record.windows:
        return state
    by_arm = {(one.reading.role, one.reading.version): one for one in assessments}
    ours, theirs = by_arm.get(("canary", record.canary)), by_arm.get(("champion", record.champion))
    old = record.windows.get(end, _NOTHING)
    new = _evidence(ours, theirs, assessor) if ours and theirs else _NOTHING
    changes = {
        "auc_loss": record.auc_loss.replacing(old[0], new[0]),
        "entropy_rise": record.entropy_rise.replacing(old[1], new[1]),
        "windows": record.windows | {end: new},
    }
    return state.but(canary=record.model_copy(update=changes))


def _evidence(
    canary: Assessment, champion: Assessment, assessor: Assessor
) -> tuple[WeightedSum, WeightedSum]:
    """The canary's loss of AUC and its rise in normalised entropy, in one window."""
    ours, theirs = canary.labelled, champion.labelled
    if not ours or not theirs or min(ours.scarcest, theirs.scarcest) < MIN_CLICKS:
        return _NOTHING
    reference, rows = assessor.references.of(champion.reading.version), ours.rows.height
    gain = _canary_minus_champion(auc_influence, ours, theirs, reference)
    rise = _canary_minus_champion(entropy_influence, ours, theirs, reference)
    # Feedback that has not come yet leaves AUC as it is, but favours the entropy of whichever version errs
    # the same way. So entropy counts only where the labels bear out the level of at least one of the two.
    are_both_off = all("calibration" in {f.kind for f in one.reading.findings} for one in (canary, champion))
    entropy = WeightedSum() if are_both_off else WeightedSum.of(rise.value, rise.error, rows)
    return WeightedSum.of(-gain.value, gain.error, rows), entropy


def withdraw_if_worse(
    storage: Storage, config: Config, state: MonitorState, windows: Mapping[datetime, Window]
) -> tuple[MonitorState, Alert | None]:
    """Withdraw a measurably worse canary. The alert names the last of `windows` that gave evidence."""
    record, serving = state.canary, deployments.current(storage.ledger).state
    if not record or not windows or (record.canary, record.champion) != (serving.canary, serving.champion):
        return state, None
    reason = _reason_to_withdraw(record, config.gate)
    if reason is None:
        return state, None
    try:
        change = deployments.withdraw(storage, record.canary, actor="monitoring", reason=reason)
    except RefusedError:
        # Someone changed what is served just now; the next run looks again.
        return state, None
    telling = (end for end, added in record.windows.items() if added != _NOTHING and end in windows)
    window, detail = windows[max(telling, default=max(windows))], f"The canary was withdrawn: {reason}"
    alert = Alert(kind="canary", detail=detail, version=record.canary, start=window.start, end=window.end)
    event = Event(
        time=storage.now(), kind="withdrawal", text=alert.text, window=window.end, deployment=change.number
    )
    return queue_for_webhook(state.but(canary=None).with_events(event), [alert], config.monitoring), alert


def _canary_minus_champion(
    influence: Callable[..., Influence], ours: LabelledRows, theirs: LabelledRows, champion: Reference
) -> Estimate:
    """The difference in one measure. It is paired if the champion can score the canary's rows, `ours`."""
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
        at_least = evidence.total - Z_ALERT * math.sqrt(abs(evidence.variance))
        if evidence.rows and at_least > margin * evidence.rows:
            size = wording.format(evidence.total / evidence.rows)
            return f"{size} that of {record.champion}, over {evidence.rows:,.0f} impressions"
    return None
