import pytest

from clickgate.evaluation.verdict import Verdict


@pytest.mark.parametrize("measure", ["AUC", "AUC by user", "RMSE"])
def test_a_verdict_stored_without_identifiers_keeps_its_standing(measure):
    def check(name, low):
        difference = {"value": low + 0.01, "low": low, "high": low + 0.02}
        return {"name": name, "outcome": "pass", "detail": "", "difference": difference}

    others = ["Base rate", "Catching up", "Calibration", "Slices", "Empty fields", "New fields", "Scores"]
    others += ["Holdout", "Size", "Speed", "Entropy against the champion", f"{measure} against the anchor"]
    checks = [*(check(name, -1) for name in others), check(f"{measure} against the champion", 0.01)]

    verdict = Verdict.model_validate({"outcome": "pass", "reason": "", "margin": 0.001, "checks": checks})

    assert (verdict.standing, verdict.gain.low) == ("better", 0.01)
    assert [check.kind for check in verdict.checks[:2]] == ["base_rate", "catching_up"]
