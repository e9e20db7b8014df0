"""Learning the validation rows does sound data no harm, so training ends in a version that passes."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.ingestion.sources.simulator import START
from clickgate.objectives.metrics import auc
from clickgate.registry import verdicts, versions
from clickgate.scoring.model import load
from clickgate.storage import partitions
from clickgate.storage.manifest import EARLIER_FILE
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows.replaying import train_in_process
from clickgate.workflows.workspace import Workspace
from tests.simulated import NoFeatures, stored_rows

pytestmark = pytest.mark.integration
RATINGS = """\
task: regression
model: fm-ftrl
columns: {label: rating, time: time, categorical: [user, film]}
gate: {margin: 0.005}
"""


def ratings(seed, rows=90_000):
    """Users come one after another, and each rates many films at one sitting."""
    random = np.random.default_rng(seed)
    users = np.repeat(np.arange(2_000), random.lognormal(4.2, 0.9, 2_000).astype(int) + 1)[:rows]
    films = random.zipf(1.2, rows) % 1_500
    stars = 3.5 + random.normal(0, 0.45, 2_000)[users] + random.normal(0, 0.45, 1_500)[films]
    stars = np.clip(np.round(stars + random.normal(0, 0.9, rows)), 1, 5)
    number = pl.int_range(pl.len())
    return pl.DataFrame(
        {LABEL: stars.astype("f4"), "user": users.astype(str), "film": films.astype(str)}
    ).select(
        number.cast(pl.String).alias(ID),
        (pl.lit(START) + pl.duration(minutes=number)).alias(TIME),
        LABEL,
        pl.lit(1, pl.Float32).alias(WEIGHT),
        "user",
        "film",
    )


def verdict_on(workspace, rows):
    partitions.append(workspace.storage, partitions.LOG, rows)
    return verdicts.latest(workspace.ledger, train_in_process(workspace, NoFeatures())).verdict


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_ftrl_on_ratings_in_time_order_passes(tmp_path, seed):
    verdict = verdict_on(Workspace.create(tmp_path, RATINGS), ratings(seed))
    print({check.name: check.detail for check in verdict.checks}["Catching up"])
    assert verdict.outcome == "pass", verdict.reason


def test_ratings_out_of_ten_in_the_validation_rows_are_refused(tmp_path):
    rows, workspace = ratings(0, 30_000), Workspace.create(tmp_path, RATINGS)
    is_wrong = pl.int_range(pl.len()).is_between(23_600, 26_499)
    verdict = verdict_on(
        workspace, rows.with_columns(pl.when(~is_wrong).then(LABEL).otherwise(2 * pl.col(LABEL)))
    )
    assert choose_boundaries(workspace.storage, workspace.config).holdout_from >= rows[TIME][26_500]
    assert {check.name: check.outcome for check in verdict.checks}["Catching up"] == "fail"


def test_a_pruned_mlp_of_a_few_dozen_neurons_loses_nothing_by_catching_up(make_workspace):
    workspace = make_workspace(entities={}, training={"hidden": [32, 32]})
    schema = workspace.config.log_schema

    verdict = verdict_on(workspace, stored_rows(schema, 40_000, days=4))

    version, later = versions.get(workspace.ledger, "v1"), stored_rows(schema, 30_000, day=4, days=1)
    assert verdict.outcome == "pass" and version.manifest.facts["alive_neurons"] < 50
    models = (
        versions.load_model(workspace.files, version),
        load(versions.read_file(workspace.files, version, EARLIER_FILE)),
    )
    after, before = (auc(later[LABEL], model.score(later)) for model in models)
    assert after > before - 0.0015
