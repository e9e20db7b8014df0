"""`evaluate` measures a version only on rows that it has not seen, and as the gate does."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.errors import InputError
from clickgate.features.stored_rows import are_stored
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.registry import verdicts
from clickgate.storage import partitions
from clickgate.workflows.replaying import train_in_process
from clickgate.workflows.scoring import evaluate
from tests.simulated import NoFeatures, as_stored

pytestmark = pytest.mark.integration

ROWS = 12_000
RAW = (
    Simulator(users=300)
    .impressions(START, timedelta(days=2), ROWS)
    .with_columns(pl.when(pl.int_range(pl.len()) % 4 > 0).then("user_id"))
)


@pytest.fixture(scope="module")
def workspace(make_workspace):
    workspace = make_workspace(model="fm-ftrl", entities={})
    partitions.append(workspace.storage, partitions.LOG, as_stored(RAW, workspace.config.log_schema))
    train_in_process(workspace, NoFeatures())
    return workspace


@pytest.mark.parametrize(
    "export",
    [
        lambda rows: rows,
        lambda rows: rows.drop("time", "impression_id").sample(fraction=1, shuffle=True, seed=0),
        lambda rows: rows.with_columns(pl.when(pl.int_range(pl.len()) % 2 == 0).then("time")),
    ],
    ids=["as delivered", "shuffled, without times or ids", "half without times"],
)
def test_the_whole_log_gives_the_gates_own_measures_also_with_rows_that_lack_a_user(
    workspace, tmp_path, export
):
    export(RAW).write_csv(tmp_path / "log.csv")
    found = evaluate(workspace, tmp_path / "log.csv", version="v1")
    gated = verdicts.latest(workspace.ledger, "v1").verdict.measures["challenger"]
    assert found.seen_rows == ROWS - gated.rows
    assert found.model_dump(exclude={"version", "seen_rows", "warnings"}) == pytest.approx(gated.model_dump())


def test_a_file_of_nothing_but_learned_rows_is_refused(workspace, tmp_path):
    RAW.head(5_000).write_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match="trained on all 5,000 labelled rows"):
        evaluate(workspace, tmp_path / "log.csv", version="v1")


def test_other_rows_of_the_same_days_are_all_measured(workspace, tmp_path):
    Simulator(users=300).impressions(START, timedelta(days=2), 3_000).write_csv(tmp_path / "other.csv")
    found = evaluate(workspace, tmp_path / "other.csv", version="v1")
    assert (found.rows, found.seen_rows) == (3_000, 0)


def test_rows_from_a_time_whose_log_has_been_cleared_count_as_stored(make_workspace):
    workspace = make_workspace(entities={})
    rows = as_stored(RAW, schema := workspace.config.log_schema)
    partitions.append(workspace.storage, partitions.LOG, rows[1_000:])
    assert (
        are_stored(workspace.storage, workspace.config, rows, schema, START, rows[TIME][1_999]).sum() == 2_000
    )


def pairs(seed, values, *, each_once=False):
    random = np.random.default_rng(seed)
    cells = np.arange(5_000) if each_once else random.integers(values, size=5_000)
    return pl.DataFrame({"pair": cells.astype(str), LABEL: (random.random(5_000) < 0.1).astype("f4")})


@pytest.mark.parametrize(
    "made",
    [{"values": 20}, {"values": 5_000}, {"values": 50_000}, {"values": 0, "each_once": True}],
    ids=["always", "often", "seldom", "the same pairs every day"],
)
def test_rows_that_repeat_by_nature_are_not_taken_for_stored_ones(make_workspace, made):
    columns = dict.fromkeys(("time", "id", "user", "item")) | {"numeric": [], "multi": []}
    workspace = make_workspace(entities={}, columns=columns | {"categorical": ["pair"]})
    reserved = {ID: pl.int_range(pl.len()).cast(pl.String), TIME: pl.lit(START), WEIGHT: pl.lit(1.0)}
    partitions.append(workspace.storage, partitions.LOG, pairs(0, **made).with_columns(**reserved))
    new, copy = (
        are_stored(
            workspace.storage,
            workspace.config,
            pairs(seed, **made),
            workspace.config.log_schema,
            START,
            START,
        )
        for seed in (1, 0)
    )
    assert not new.any()
    assert copy.all() or made["values"] == 20
