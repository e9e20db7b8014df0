"""The learner's exports keep a steady mean score, although the learner's own wanders."""

import pytest

from clickgate.config.ftrl import Ftrl
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.scoring.model import load
from tests.simulated import stored_rows
from tests.training.test_level import SCHEMA, with_rate_times

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("seed", range(3))
def test_ten_small_updates_keep_the_level_and_a_real_change_is_followed(tmp_path, seed):
    log = stored_rows(SCHEMA, 100_000, days=10, seed=seed)
    later = stored_rows(SCHEMA, 10_000, day=10, days=1, seed=seed)
    machine = FactorizationMachine(SCHEMA, Ftrl())

    def level_after(rows, truth):
        machine.learn(rows)
        machine.export(tmp_path / "model", rows)
        return load(tmp_path / "model").score(truth).mean() / truth[TRUE_PROBABILITY].mean()

    levels = [level_after(rows, later) for rows in (log[:50_000], *log[50_000:80_000].iter_slices(3_000))]
    changed = with_rate_times(log[80_000:86_000], 1.2).iter_slices(3_000)
    followed = [level_after(rows, with_rate_times(later, 1.2)) for rows in changed]
    print([round(float(one), 3) for one in (*levels, *followed)])
    assert levels == pytest.approx([1] * 11, abs=0.04)
    assert followed[-1] == pytest.approx(1, abs=0.06)
