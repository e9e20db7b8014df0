"""The evidence for a line of updates may be read after every slice. `pytest -s` prints the counts."""

import pytest

from clickgate.config.gate import Gate
from clickgate.evaluation.updates import checks
from clickgate.evaluation.updates.evidence import Evidence
from tests.evaluation.trials import AUC, Trial

GATE, LIKENESS = Gate(), 0.995


def slices_until_it_passes(loss, run, slices, rows=6_000):
    """None if it never does. Unlike in `follow`, a sure loss does not end the line here."""
    evidence = Evidence()
    for number in range(slices):
        trial = Trial(rows, 1_000 * run + number)
        own, champion = trial.scores(AUC - loss, LIKENESS), trial.scores(AUC, LIKENESS)
        evidence = evidence.after(rows, checks.gains(trial.holdout, own, {"champion": champion}, GATE))
        if not any(evidence.doubts(GATE.margin)):
            return number + 1
    return None


@pytest.mark.parametrize(
    "slices", [pytest.param(10, marks=pytest.mark.integration), pytest.param(120, marks=pytest.mark.slow)]
)
def test_a_line_that_is_worse_by_the_margin_ever_passes_in_at_most_one_run_of_twenty(slices):
    passed = sum(slices_until_it_passes(GATE.margin, run, slices) is not None for run in range(200))
    print(f"{passed} of 200 passed")
    assert passed <= 10


def test_a_line_that_is_as_good_passes_in_time_and_a_better_one_at_once():
    assert all(slices_until_it_passes(0, run, 60) for run in range(10))
    assert all(slices_until_it_passes(-0.005, run, 2) for run in range(10))
