"""Versions whose columns give the label away are held, through the real feature store and training."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.errors import RefusedError
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.registry import promotion, verdicts
from clickgate.workflows import ingesting
from clickgate.workflows.replaying import promote_if_passed, train_in_process
from clickgate.workflows.workspace import Workspace

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]
LOG = Simulator().impressions(START, timedelta(days=2), 30_000).drop(TRUE_PROBABILITY)
LAST_MONTH = Simulator().impressions(START - timedelta(days=30), timedelta(days=30), 60_000)


def deliver(workspace, rows, name, **choices):
    rows.write_csv(workspace.root / f"{name}.csv")
    ingesting.ingest(workspace, workspace.root / f"{name}.csv", **choices)


def train(workspace, **changes):
    changed = Workspace.of(workspace.root, override(workspace.config, changes))
    judged = verdicts.latest(
        changed.ledger, train_in_process(changed, FeastStore(changed.storage, changed.config))
    )
    print(judged.reason)
    return judged


def suspects(judged):
    return {check.kind: check.columns for check in judged.verdict.checks if check.held}


def test_a_first_model_with_an_outcome_is_held_until_a_person_accepts_that_column(make_workspace):
    columns = {"numeric": ["price", "scroll_depth", "x7", "log_x7"]}
    workspace = make_workspace(
        model="fm-ftrl", entities={}, columns=columns, derived={"log_x7": "ln(x7 + 1)"}
    )
    seconds = pl.Series(np.random.default_rng(0).lognormal(3, 1, LOG.height))
    deliver(workspace, LOG.with_columns(x7=pl.when(click=1).then(seconds), x8=pl.col("click") * 2), "log")

    first = train(workspace)
    assert (first.verdict.word, suspects(first)) == ("held", {"outcomes": ("x7",)})
    assert "field 'x7' may be known only after the impression" in first.reason
    with pytest.raises(RefusedError, match="x7"):
        promotion.promote(workspace.storage, promotion.Request("v1", "a person"), prove=lambda _: None)

    request = promotion.Request("v1", "a person", override=True, reason="it is known beforehand")
    promotion.promote(workspace.storage, request, prove=lambda _: None)
    assert suspects(train(workspace, seed=1)) == {}
    wider = train(workspace, columns={"numeric": [*columns["numeric"], "x8"]})
    assert "field 'x8' may be known only after" in wider.reason


@pytest.mark.parametrize(("entity", "key"), [("user", "user_id"), ("ad", "ad_id")])
def test_totals_in_an_undated_table_are_held_unless_they_are_from_before_the_log(make_workspace, entity, key):
    workspace = make_workspace(model="fm-ftrl", entities={})
    wide = Workspace.of(
        workspace.root,
        override(workspace.config, {"entities": {entity: {"key": key, "numeric": ["a", "b", "c"]}}}),
    )
    table = (
        LAST_MONTH.group_by(key)
        .agg(a=pl.mean("click"))
        .join(
            LOG.group_by(key).agg(b=pl.sum("click"), c=(pl.sum("click") + 1) / (pl.len() + 8)),
            on=key,
            how="full",
            coalesce=True,
        )
    )
    deliver(workspace, LOG, "log")
    deliver(wide, table, "table", entity=entity)

    def with_columns(*names):
        return train(workspace, entities={entity: {"key": key, "numeric": names}})

    first = with_columns("a", "b")
    assert suspects(first) == {"side_tables": ("b",)}
    assert "field 'b' must have been computed from the labels" in first.reason
    assert promote_if_passed(workspace, with_columns("a").version)
    challenger = with_columns("a", "c")
    assert (challenger.outcome, suspects(challenger)["side_tables"]) == ("fail", ("c",))
