"""Rows that can be read and yet cannot be right are quarantined. Honest old logs are not."""

from datetime import UTC, datetime, timedelta

import pytest

from clickgate.config.loading import override
from clickgate.ingestion.storing import replay, store_rows
from tests.ingestion.files import START, as_csv, bad_rows, counts, deliver, impressions, new_workspace, stored

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]
USERS = {"key": "user_id", "categorical": ["plan"]}


def dated(rows, year):
    return [row | {"time": row["time"].replace(year=year)} for row in rows]


@pytest.mark.parametrize(
    ("year", "why"), [(2090, "in the future"), (1970, "in 1970"), (2006, "more than 90d")]
)
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_stray_time_is_quarantined_until_it_is_declared_right(tmp_path, year, why, is_alone):
    workspace, stray = new_workspace(tmp_path), dated(impressions(1, 60), year)
    if is_alone:
        deliver(workspace, as_csv(impressions(60)), "earlier.csv")
    result = deliver(workspace, as_csv(stray if is_alone else impressions(60) + stray))
    assert why in "".join(bad_rows(workspace, result).values())
    assert stored(workspace)["_time"].dt.year().to_list() == [2026] * 60
    trusting = workspace.with_config(override(workspace.config, {"source": {"max_time_gap": None}}))
    assert replay(trusting.storage, trusting.config, result.batches[0].id).rows == 1


@pytest.mark.parametrize("year", [2090, 1970])
def test_a_whole_file_of_impossible_times_is_quarantined(tmp_path, year):
    assert counts(deliver(new_workspace(tmp_path), as_csv(dated(impressions(200), year)))) == (0, 0, 200)


def test_old_logs_load_first_and_as_a_backfill(tmp_path):
    workspace = new_workspace(tmp_path)
    for first, year in ((0, 2014), (30, 2026), (60, 2019)):
        assert counts(deliver(workspace, as_csv(dated(impressions(30, first), year)))) == (30, 0, 0)


def test_served_rows_are_screened_too(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(20)))
    rows = stored(workspace).head(2)
    times = rows["_time"].scatter(0, datetime(2090, 1, 1, tzinfo=UTC))
    assert (
        store_rows(
            workspace.storage, workspace.config, rows.with_columns(rows["_id"] + "s", times), "served-1"
        )
        == 1
    )
    assert stored(workspace)["_time"].max() < START + timedelta(days=30)


def test_rows_that_give_one_key_different_values_are_all_quarantined(tmp_path):
    workspace = new_workspace(tmp_path, entities={"user": USERS})
    result = deliver(workspace, "user_id,plan\n1,free\n2,paid\n2,paid\n1,paid\n", entity="user")
    reasons = bad_rows(workspace, result)
    assert list(reasons) == [2, 5]
    assert "lines 2 and 5 give one key different values" in reasons[2]
    assert set(stored(workspace, "entity-user")["user_id"]) == {"2"}


def test_in_a_dated_table_only_rows_of_one_time_conflict(tmp_path):
    workspace = new_workspace(tmp_path, entities={"user": USERS | {"time": "since"}})
    table = "user_id,plan,since\n1,free,2026-03-01\n1,paid,2026-03-02\n1,gold,2026-03-02\n"
    assert list(bad_rows(workspace, deliver(workspace, table, entity="user"))) == [3, 4]
