"""The checks on a challenger's quality.

Against the champion and the anchor the burden of proof is the challenger's. In the secondary checks
it is the gate's: they fail only on a fault that sampling noise cannot explain, or a sound model would
trip one of them by chance.

A further objective may be too rare ever to prove the margin. It is held to the smallest loss that its holdout
can rule out. The further objectives share each check's chance of a false failure, so listing more of them
does not make a sound model fail more often. A false pass needs no sharing, as every objective must pass.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from clickgate.config.gate import Gate
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.verdict import Check, Outcome, Role
from clickgate.objectives.comparing import MEASURE_TITLES, Difference
from clickgate.objectives.intervals import Estimate, Influence, calibration_influence, entropy_influence
from clickgate.objectives.metrics import Floats, mean

# One-sided normal quantiles.
ONE_SIDED_95 = 1.645
ONE_SIDED_995 = 2.576
ONE_SIDED_999 = 3.09
_Z_POWER = 1.282
"""Rows are asked for so that an equal challenger passes nine times in ten."""


_FALSE_LOSS_RATE = 0.01
"""The chance that a challenger as good as its rivals falls short of one of them on some further objective."""


class Comparisons:
    """The checks that compare the challenger's scores on one objective with the labels and with rivals."""

    def __init__(self, holdout: Holdout, scores: Mapping[Role, Floats], settings: Gate, seed: int) -> None:
        self._holdout, self._scores, self._settings, self._seed = holdout, scores, settings, seed
        self._is_further = holdout.further is not None
        sharing = len(holdout.schema.objectives)
        self._sure, self._very_sure = (
            (-float(ndtri(rate / sharing)) for rate in (0.005, 0.001))
            if self._is_further
            else (ONE_SIDED_995, ONE_SIDED_999)
        )
        self._by_user = settings.measure == "grouped_auc" and not self._is_further
        self._quality = holdout.quality_by_user if self._by_user else holdout.quality
        self._qualities = {role: self._quality(values) for role, values in scores.items()}

    def base_rate(self) -> Check:
        """Check that the challenger is better than predicting the holdout's own mean for every row."""
        holdout = self._holdout
        constant = np.full(len(holdout.labels), mean(holdout.labels, holdout.weights))
        gain = (self._qualities["challenger"] - self._quality(constant)).estimate(holdout.users)
        detail = f"{self._change(gain, self._very_sure, self._by_user)} against a constant score"
        if holdout.task.predicts_clicks:
            entropy = self._entropy("challenger").estimate(holdout.users)
            detail += f", and normalised entropy is {entropy.value:.4f} (it must be under 1)"
            if entropy.interval(self._very_sure)[0] > 1:
                return Check.of("base_rate", "fail", f"{detail}.")
            if entropy.value >= 1 and gain.value > 0:
                return self._unsettled_base_rate(f"{detail}.", entropy.error, entropy.value - 1)
        low, high = gain.interval(self._very_sure)
        if low <= 0 and (gain.value > 0 or (self._is_further and high >= 0)):
            return self._unsettled_base_rate(f"{detail}.", gain.error, gain.value)
        return Check.of("base_rate", "pass" if gain.value > 0 else "fail", f"{detail}.")

    def against(self, role: Role, name: str) -> Check:
        """Check that the challenger loses no more than the margin to a rival.

        The parent never serves, so against it the observed loss decides and no proof is asked for.
        That loss is in the measure that pruning held, which is never AUC by user.
        """
        by_user = self._by_user and role != "parent"
        margin, gain = self._settings.margin, self._gain(role, by_user)
        z = ONE_SIDED_95
        if self._is_further:
            margin = max(margin, (z + self._chance_loss) * gain.error)
        elif role != "parent" and gain.error:
            # On a very small holdout 95% would also let through more than 1% of those worse by two margins.
            z = max(z, self._sure - margin / gain.error)
        low, high = gain.interval(z)
        outcome: Outcome = "inconclusive"
        finding = "a loss beyond the margin of {} cannot be ruled out"
        if low > -margin:
            outcome, finding = "pass", "a loss beyond the margin of {} is ruled out"
        elif role == "parent" and gain.value >= -margin:
            outcome, finding = "pass", "the observed change is within the margin of {}"
        elif high < -margin:
            outcome, finding = "fail", "the loss is beyond the margin of {}"
        elif self._is_further and gain.value < -self._settings.margin:
            outcome, finding = "fail", "the loss is more than chance explains"
        if outcome == "pass" and margin > self._settings.margin:
            finding = f"a loss beyond {margin:.2g} is ruled out, which is as close as this holdout can tell"
        rival = "its parent" if role == "parent" else name
        return Check(
            kind="quality",
            rival=role,
            name=f"{self._metric(by_user)} against the {role}",
            outcome=outcome,
            detail=f"{self._change(gain, z, by_user)} against {rival}: {finding.format(f'{margin:g}')}.",
            difference=Difference(value=gain.value, low=low, high=high),
            rows_needed=self._rows_to_settle(gain) if outcome == "inconclusive" else None,
        )

    @property
    def _chance_loss(self) -> float:
        """The standard errors by which a further objective may fall short of a rival by chance."""
        comparisons = len(self._holdout.schema.objectives) * max(
            len(self._scores.keys() - {"challenger", "earlier"}), 1
        )
        return -float(ndtri(_FALSE_LOSS_RATE / comparisons))

    def catching_up(self) -> Check:
        """Check that learning the validation rows did no harm, as wrong labels among them would."""
        margin, gain = self._settings.margin, self._gain("earlier", by_user=False)
        low, high = gain.interval(self._sure)
        harmed = gain.value < -margin and high < 0
        finding = "Check the labels of those rows" if harmed else f"A sure loss of more than {margin:g} fails"
        return Check(
            kind="catching_up",
            name="Catching up",
            outcome="fail" if harmed else "pass",
            detail=f"{self._change(gain, self._sure, False)} by learning the validation rows. {finding}.",
            difference=Difference(value=gain.value, low=low, high=high),
        )

    def entropy(self, role: Role) -> Check:
        rise = (self._entropy("challenger") - self._entropy(role)).estimate(self._holdout.users)
        low, high = rise.interval(self._very_sure)
        margin = self._settings.entropy_margin
        return Check(
            kind="entropy",
            rival=role,
            name=f"Entropy against the {role}",
            outcome="fail" if low > margin else "pass",
            detail=f"Normalised entropy changes by {rise.value:+.4f} ({low:+.4f} to {high:+.4f}); "
            f"a sure rise of more than {margin:g} fails.",
        )

    def calibration(self) -> Check:
        bias, margin = self._bias("challenger"), self._settings.calibration_margin
        low, high = (math.exp(min(bound, 50)) for bound in bias.interval(self._very_sure))
        detail = f"It predicts {math.exp(bias.value):.3f} times the observed clicks ({low:.3f} to {high:.3f})"
        if self._is_off_where_champion_is_not(bias):
            detail += f": off by more than {margin:.0%}, where the champion is not."
            return Check.of("calibration", "fail", detail)
        if low <= 1 + margin and high >= 1 / (1 + margin):
            return Check.of("calibration", "pass", f"{detail}; the margin is {margin:.0%}.")
        # When the click rate has moved under both models, refusing would keep the one that is further off.
        if "champion" in self._scores and abs(bias.value) < abs(self._bias("champion").value):
            detail += f": off by more than {margin:.0%}, but closer than the champion."
            return Check.of("calibration", "pass", detail)
        return Check.of("calibration", "fail", f"{detail}: off by more than {margin:.0%}.")

    def _is_off_where_champion_is_not(self, bias: Estimate) -> bool:
        """Whether the challenger is badly calibrated on rows on which the champion is not.

        A champion that is right on these rows shows that their click rate is not to blame.
        Then it is enough that the challenger is beyond the margin and surely off at all. That does not
        hold for a challenger whose probabilities are better all the same, as after a shift.
        """
        if "champion" not in self._scores:
            return False
        rise = (self._entropy("challenger") - self._entropy("champion")).estimate(self._holdout.users)
        if rise.interval(ONE_SIDED_95)[1] < -self._settings.entropy_margin:
            return False
        limit, theirs = math.log1p(self._settings.calibration_margin), abs(self._bias("champion").value)
        return theirs <= limit and abs(bias.value) > max(limit, theirs + limit / 2, self._sure * bias.error)

    def _gain(self, role: Role, by_user: bool) -> Estimate:
        holdout = self._holdout
        if by_user == self._by_user:
            difference = self._qualities["challenger"] - self._qualities[role]
        else:
            difference = holdout.quality(self._scores["challenger"]) - holdout.quality(self._scores[role])
        if by_user or self._is_further or holdout.users is None or holdout.task.metric != "AUC":
            return difference.estimate(holdout.users)
        resampled = self._resampled_aucs["challenger"] - self._resampled_aucs[role]
        return Estimate(difference.value, max(float(np.nanstd(resampled)), difference.estimate().error))

    @cached_property
    def _resampled_aucs(self) -> dict[Role, Floats]:
        from clickgate.objectives.bootstrap import UserBootstrap

        holdout = self._holdout
        assert holdout.users is not None
        bootstrap = UserBootstrap(holdout.labels, holdout.weights, holdout.users, self._seed)
        return {role: bootstrap.aucs(scores) for role, scores in self._scores.items()}

    def _rows_to_settle(self, gain: Estimate) -> int:
        """How many more rows a truly equal challenger needs. The observed gain is too noisy to plan by."""
        margin = self._settings.margin
        growth = ((ONE_SIDED_95 + _Z_POWER) * gain.error / margin) ** 2
        if growth < 1.1:
            # There are rows enough for that already, so the truth lies near the margin.
            growth = (
                (ONE_SIDED_95 + _Z_POWER) * gain.error / max(abs(gain.value + margin), gain.error / 2)
            ) ** 2
        return math.ceil(len(self._holdout.labels) * (growth - 1))

    def _unsettled_base_rate(self, detail: str, error: float, distance: float) -> Check:
        if self._is_further:
            return Check.of("base_rate", "pass", f"{detail} That is too little to tell.", judged=False)
        growth = ((self._very_sure + _Z_POWER) * error / max(distance, error, 1e-12)) ** 2
        more = math.ceil(len(self._holdout.labels) * max(growth - 1, 1))
        return Check.of("base_rate", "inconclusive", detail, rows_needed=more)

    def _metric(self, by_user: bool) -> str:
        return MEASURE_TITLES["grouped_auc"] if by_user else self._holdout.task.metric

    def _change(self, gain: Estimate, z: float, by_user: bool) -> str:
        change = self._holdout.task.describe_gain(gain.value, *gain.interval(z))
        return f"{self._metric(by_user)} changes by {change}"

    def _entropy(self, role: Role) -> Influence:
        return entropy_influence(self._holdout.labels, self._scores[role], self._holdout.weights)

    def _bias(self, role: Role) -> Estimate:
        holdout = self._holdout
        return calibration_influence(holdout.labels, self._scores[role], holdout.weights).estimate(
            holdout.users
        )
