"""Challengers whose fields look wrong, trained for real on stored rows and judged by the gate."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.config.schema import LABEL
from clickgate.errors import RefusedError
from clickgate.registry import promotion, verdicts
from clickgate.storage import partitions
from clickgate.workflows.replaying import train_in_process
from clickgate.workflows.workspace import Workspace
from tests.simulated import NoFeatures, stored_rows

pytestmark = pytest.mark.integration

ROWS = 30_000
NUMBERS = ["price", "scroll_depth"]


class NothingKnown(NoFeatures):
    """A feature store to which no side table has been delivered."""

    def join(self, frame, schema):
        return frame.with_columns(pl.lit(None, pl.String).alias(field.name) for field in schema.store_fields)


@pytest.fixture
def workspace(make_workspace):
    workspace = make_workspace(model="fm-ftrl", entities={}, gate={"calibration_margin": 0.5})
    rows, random = stored_rows(workspace.config.log_schema, ROWS), np.random.default_rng(0)
    played = pl.Series(random.lognormal(7, 1, ROWS)) * (1 + 30 * rows[LABEL])
    early = pl.when(pl.int_range(pl.len()) < 100).then(1.0)
    extra = {"play_time_ms": played, "play_seconds": played / 1000, "noise": random.random(ROWS)}
    partitions.append(workspace.storage, partitions.LOG, rows.with_columns(**extra, retired=early))
    return workspace


@pytest.fixture
def train(workspace):
    def run(features=None, **changes):
        changed = Workspace.of(workspace.root, override(workspace.config, changes))
        return verdicts.latest(changed.ledger, train_in_process(changed, features or NoFeatures()))

    return run


def promote(workspace, judged, **choices):
    request = promotion.Request(judged.version, actor="a person", **choices)
    return promotion.promote(workspace.storage, request, prove=lambda version: None).state.champion


def test_a_gain_that_rests_on_an_outcome_is_held_with_the_field_named_until_a_person_overrides(
    workspace, train
):
    promote(workspace, train())

    leaky = train(columns={"numeric": [*NUMBERS, "noise", "play_time_ms"]})

    assert (leaky.outcome, leaky.verdict.word) == ("fail", "held")
    assert "rests on the new field 'play_time_ms'." in leaky.reason
    assert '<span class="badge" id="outcome">held</span>' in workspace.files.read(leaky.report).decode()
    with pytest.raises(RefusedError, match="too good to be true"):
        promote(workspace, leaky)
    assert promote(workspace, leaky, override=True, reason="it is the previous video's") == leaky.version


def test_two_outcomes_that_hide_each_other_are_both_named(workspace, train):
    promote(workspace, train())
    leaky = train(columns={"numeric": [*NUMBERS, "play_seconds", "noise", "play_time_ms"]})
    assert "rests on the new fields 'play_seconds', 'play_time_ms'." in leaky.reason


def test_a_large_gain_that_does_not_rest_on_the_new_field_passes(workspace, train):
    promote(
        workspace,
        train(ftrl={"linear": {"l1": 1e9}, "embeddings": {"l1": 1e9}}),
        override=True,
        reason="a champion that knows nothing",
    )
    better = train(columns={"numeric": [*NUMBERS, "noise"]})
    assert better.verdict.checks[0].difference.value > 0.1
    assert (better.outcome, better.verdict.standing) == ("pass", "better")


def test_a_verdict_that_needs_more_rows_than_a_holdout_may_have_names_the_setting(train):
    judged = train(split={"max_rows": 100})
    assert judged.outcome == "inconclusive"
    assert "split.max_rows" in judged.reason


def test_a_field_that_no_stored_row_has_is_held_once(workspace, train):
    misspelt = {"numeric": [*NUMBERS, "retired", "prise"]}
    first = train(columns=misspelt)
    assert first.verdict.word == "held"
    assert first.reason.startswith("No stored row has field 'prise',")

    promote(workspace, first, override=True, reason="it is logged from tomorrow")
    again = train(columns=misspelt, seed=1)
    assert [check.outcome for check in again.verdict.checks if check.name == "Empty fields"] == ["pass"]


def test_only_a_first_model_may_come_before_its_side_table(workspace, train):
    first = train(NothingKnown(), entities={"ad": {"key": "ad_id", "categorical": ["advertiser"]}})
    assert first.outcome == "pass", first.reason
    assert "No stored row has field 'advertiser' yet" in first.reason

    promote(workspace, first)
    second = train(NothingKnown(), entities={"ad": {"key": "ad_id", "categorical": ["advertiser", "brand"]}})
    assert "No stored row has field 'brand', so" in second.reason
