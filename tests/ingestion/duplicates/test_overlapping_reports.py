"""In a report, a later export of the same day and dimensions replaces the earlier line."""

import itertools
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.ingestion.intake import writer
from clickgate.workflows.workspace import Workspace
from tests.ingestion.duplicates.exports import send, shuffled, take_out, with_edits
from tests.ingestion.files import stored

pytestmark = pytest.mark.integration


def report(days, seed=0, ads=6):
    random, lines = np.random.default_rng(seed), list(itertools.product(days, range(ads)))
    shown = random.integers(50, 900, len(lines))
    return pl.DataFrame(
        {
            "date": [date(2026, 3, 1) + timedelta(days=day) for day, _ in lines],
            "campaign": [f"campaign {ad % 2}" for _, ad in lines],
            "ad": [f"ad {ad}" for _, ad in lines],
            "impressions": shown,
            "clicks": random.binomial(shown, 0.02),
            "cost": [f"${count * 0.013:.2f}" for count in shown],
        }
    )


def workspace_for(root, time="date"):
    columns = f"{{label: clicks, impressions: impressions, time: {time}, categorical: [campaign, ad]}}"
    return Workspace.create(root, f"columns: {columns}")


def totals(workspace):
    return stored(workspace).select(pl.sum("_weight"), (pl.col("_label") * pl.col("_weight")).sum()).row(0)


def sums(*reports):
    return tuple(sum(rows[name].sum() for rows in reports) for name in ("impressions", "clicks"))


MONTH = report(range(30))
FIRST, RESTATED = MONTH[:60], pl.concat([MONTH[6:48], report(range(8, 11), seed=1)])


@pytest.mark.parametrize("time", ["date", "null"])
@pytest.mark.parametrize("removed", [0, 1])
def test_restated_days_replace_the_earlier_lines_until_either_export_is_removed(tmp_path, time, removed):
    workspace = workspace_for(tmp_path, time)
    sent = [send(workspace, FIRST, "1.csv"), send(workspace, shuffled(RESTATED), "2.csv")]
    assert (sent[1].rows, sent[1].duplicates, sent[1].replaced) == (6, 54, 12)
    assert totals(workspace) == sums(FIRST[:6], RESTATED)
    assert take_out(workspace, sent[removed]) == []
    assert totals(workspace) == sums([RESTATED, FIRST][removed])


@pytest.mark.parametrize("id_column", ["line", "null"])
def test_a_line_whose_rows_lie_in_two_partitions_is_replaced_whole(tmp_path, monkeypatch, id_column):
    monkeypatch.setattr(writer, "PARTITION_ROWS", 700)
    workspace = workspace_for(tmp_path, f"date, id: {id_column}")
    exports = [
        report(range(5), seed).with_columns(line=pl.format("#{}", pl.int_range(30))) for seed in (0, 1)
    ]
    for number, rows in enumerate(exports):
        send(workspace, rows, f"{number}.csv")
    assert totals(workspace) == sums(exports[1])


def test_a_single_corrected_line_replaces_its_own(tmp_path):
    workspace, line = workspace_for(tmp_path), FIRST[20].with_columns(impressions=5, clicks=0)
    send(workspace, FIRST, "1.csv")
    send(workspace, line, "2.csv")
    assert totals(workspace) == sums(FIRST[:20], line, FIRST[21:])


def test_lines_of_another_account_are_other_lines_although_the_account_is_no_field(tmp_path):
    workspace, other = workspace_for(tmp_path), report(range(10), seed=1)
    send(workspace, FIRST.with_columns(account=pl.lit("shoes")), "1.csv")
    send(workspace, other.with_columns(account=pl.lit("hats")), "2.csv")
    assert totals(workspace) == sums(FIRST, other)


def test_a_campaign_that_was_renamed_between_exports_counts_once(tmp_path):
    workspace = workspace_for(tmp_path)
    send(workspace, FIRST, "1.csv")
    send(workspace, RESTATED.with_columns(pl.col("campaign").replace("campaign 1", "spring sale")), "2.csv")
    assert totals(workspace) == sums(FIRST[:6], RESTATED)


def test_an_export_that_is_divided_further_replaces_the_undivided_one_and_the_reverse(tmp_path):
    workspace = workspace_for(tmp_path)
    devices = [report(range(10), seed).with_columns(device=pl.lit(f"kind {seed}")) for seed in (1, 2, 3)]
    send(workspace, FIRST, "1.csv")
    send(workspace, pl.concat(devices), "2.csv")
    assert totals(workspace) == sums(*devices)
    send(workspace, shuffled(FIRST), "3.csv")
    assert totals(workspace) == sums(FIRST)


def test_parts_whose_lines_share_their_dimensions_all_count_and_a_later_export_replaces_them(tmp_path):
    workspace, rows = (
        workspace_for(tmp_path),
        shuffled(pl.concat(report(range(20), seed) for seed in range(4))),
    )
    for number, part in enumerate(rows.iter_slices(160)):
        send(workspace, part, f"part-{number}.csv")
    assert totals(workspace) == sums(rows)
    later = with_edits(rows, range(9), impressions=pl.col("impressions") + 7)
    send(workspace, later, "later.csv")
    assert totals(workspace) == sums(later)


def test_undated_exports_of_the_same_ads_add_up_unless_one_is_a_copy(tmp_path):
    workspace = workspace_for(tmp_path, "null")
    weeks = [report([0], seed, ads=80).drop("date") for seed in (0, 1)]
    for number, rows in enumerate([*weeks, shuffled(weeks[0])]):
        send(workspace, rows, f"{number}.csv")
    assert totals(workspace) == sums(*weeks)
