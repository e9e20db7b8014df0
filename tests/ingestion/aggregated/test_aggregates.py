"""Rows that say so many clicks out of so many impressions."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import parse_config
from clickgate.errors import InputError
from clickgate.evaluation.evidence import Holdout
from clickgate.ingestion.aggregated import aggregates
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.storing import ingest
from clickgate.objectives.intervals import auc_interval
from clickgate.scoring.batch import score_chunks
from clickgate.storage import partitions
from clickgate.training.data.building import build_dataset
from clickgate.training.search.building import train_dense
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import bad_rows, counts, deliver, stored
from tests.ingestion.samples import CLICKS, SIZE, TIMES, columns_of, ingested, log_with, proposed, saved
from tests.simulated import NoFeatures

pytestmark = pytest.mark.integration

FIELDS = "time: date, categorical: [site, ad, is_mobile]"
AGGREGATED = f"columns: {{label: clicks, impressions: impressions, {FIELDS}}}"


def report(size, seed=0):
    random, world = np.random.default_rng(seed), np.random.default_rng(99)
    site, ad, mobile = (random.integers(values, size=size) for values in (20, 30, 2))
    logit = -3.6 + world.normal(0, 0.6, 20)[site] + world.normal(0, 0.6, 30)[ad] + 0.4 * mobile
    shown = random.geometric(1 / 40, size)
    return pl.DataFrame(
        {
            "date": [TIMES[0] + timedelta(days=day) for day in (np.arange(size) * 30 // size).tolist()],
            "site": [f"s{code}" for code in site],
            "ad": [f"a{code}" for code in ad],
            "is_mobile": mobile,
            "impressions": shown,
            "clicks": random.binomial(shown, 1 / (1 + np.exp(-logit))),
        }
    )


def one_by_one(rows):
    each = rows.with_columns(place=pl.int_ranges("impressions")).explode("place")
    each = each.with_columns(clicks=(pl.col("place") < pl.col("clicks")).cast(int))
    return each.drop("place", "impressions").sample(fraction=1, shuffle=True, seed=0)


def totals(rows):
    return rows.select(clicks=(pl.col("_label") * pl.col("_weight")).sum(), shown=pl.sum("_weight")).row(0)


def test_an_ad_report_is_stored_as_its_clicks_out_of_its_impressions_without_its_other_outcomes(tmp_path):
    rows = report(400).with_columns(ctr=pl.col("clicks") / pl.col("impressions"), cost=pl.col("clicks") * 0.3)
    workspace, result = ingested(saved(tmp_path, rows))
    columns = workspace.config.columns
    assert (columns.label, columns.impressions, columns.numeric) == ("clicks", "impressions", ())
    assert (counts(result), result.batches[0].warnings) == ((400, 0, 0), [])
    assert totals(stored(workspace)) == (rows["clicks"].sum(), rows["impressions"].sum())
    assert counts(ingest(workspace.storage, workspace.config, [str(tmp_path / "log")])) == (0, 400, 0)


def test_a_single_row_with_two_clicks_shows_that_rows_are_aggregated(tmp_path):
    shown = [1 + number % 3 for number in range(SIZE)]
    log = log_with(impression=shown)
    assert "give --impressions impression" in proposed(saved(tmp_path, log)).warnings[0]
    assert columns_of(tmp_path / "log", impressions="impression")["impressions"] == "impression"
    log[1, "click"] = 2
    assert totals(stored(ingested(saved(tmp_path, log))[0])) == (sum(CLICKS) + 2, sum(shown))


def test_a_reports_line_of_totals_is_not_counted(tmp_path):
    rows = report(100).drop("date")
    text = rows.write_csv() + f"Total: account,,,{rows['impressions'].sum()},{rows['clicks'].sum()}\n"
    workspace, result = ingested(saved(tmp_path, text))
    assert "total of other rows" in bad_rows(workspace, result)[102]
    assert totals(stored(workspace)) == (rows["clicks"].sum(), rows["impressions"].sum())


def test_counts_beside_a_rows_own_label_are_no_aggregate(tmp_path):
    columns = columns_of(saved(tmp_path, log_with(**report(SIZE)[["clicks", "impressions"]].to_dict())))
    assert (columns["label"], "impressions" in columns) == ("click", False)


def test_impossible_counts_cost_their_rows_and_a_repeated_id_counts_once(tmp_path):
    columns = "{label: c, impressions: n, id: key, weight: w, categorical: [site]}"
    settings = f"columns: {columns}\nsource: {{max_bad_share: 1}}\nclicks: {{negative_rate: 0.5}}"
    workspace = Workspace.create(tmp_path, settings)
    rows = ["a,2,90,2", "b,3,2,1", "c,0.5,9,1", "d,1,-1,1", "e,0,0,1", "a,2,90,2", "f,5000,2000000,1"]
    result = deliver(workspace, "site,key,c,n,w\n" + "".join(f"s,{row}\n" for row in rows))
    assert (counts(result), list(bad_rows(workspace, result))) == ((3, 1, 3), [3, 4, 5])
    assert totals(stored(workspace)) == (4 + 5_000, 4 + 5_000 + (176 + 1_995_000) / 0.5)
    assert stored(workspace)["_id"].is_unique().all()


def test_lost_rows_are_mended_and_spread_in_bounded_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(aggregates, "_FRAME_ROWS", 500)
    workspace, _ = ingested(saved(tmp_path, report(400)))
    before = stored(workspace)
    workspace.files.remove(partitions.stored(workspace.ledger, partitions.LOG)[0].path)
    ingest(workspace.storage, workspace.config, [str(tmp_path / "log")])
    assert stored(workspace).equals(before)


@pytest.mark.parametrize("wrong", ["task: regression", "columns: {label: c, impressions: n, numeric: [n]}"])
def test_impressions_have_no_other_role_and_need_clicks(wrong):
    with pytest.raises(InputError, match="impressions"):
        parse_config(wrong if "columns" in wrong else f"{AGGREGATED}\n{wrong}")


def test_the_gate_finds_the_clicks_the_auc_and_its_interval_of_the_rows_one_by_one(tmp_path):
    config, rows = parse_config(AGGREGATED), report(2_000)
    rates = rows.group_by("site").agg(score=pl.sum("clicks") / pl.sum("impressions"))
    found = []
    for log in (rows, one_by_one(rows)):
        read = pl.concat(read_for_scoring(saved(tmp_path, log), config, config.log_schema, to_measure=True))
        holdout = Holdout(read.join(rates, on="site"), config.log_schema)
        scores = holdout.rows["score"].to_numpy()
        measures, (low, high) = holdout.measure(scores), auc_interval(holdout.labels, scores, holdout.weights)
        found.append(([holdout.scarcest, measures.auc, measures.log_loss, measures.calibration], high - low))
    assert found[0][0] == pytest.approx(found[1][0])
    assert found[1][1] <= found[0][1] < 1.2 * found[1][1]


@pytest.mark.parametrize("model", ["fm-ftrl", pytest.param("deepfwfm", marks=pytest.mark.slow)])
def test_aggregated_rows_train_to_the_auc_and_calibration_of_the_rows_one_by_one(tmp_path, model):
    rows, later, found = report(2_500), saved(tmp_path, report(2_500, seed=1), "later"), []
    for name, columns, log in (
        ("aggregated", AGGREGATED, rows),
        ("single", f"columns: {{label: clicks, {FIELDS}}}", one_by_one(rows)),
    ):
        workspace = Workspace.create(tmp_path / name, f"model: {model}\n{columns}")
        deliver(workspace, log.write_csv())
        dataset = build_dataset(workspace.storage, workspace.config, NoFeatures(), tmp_path / name / "data")
        trained = train_dense(dataset, workspace.config, tmp_path / name)
        read = read_for_scoring(later, workspace.config, trained.schema)
        scored = pl.concat(score_chunks(NoFeatures(), trained, read, position=None))
        assert scored.height == 2_500
        each = one_by_one(report(2_500, seed=1).with_columns(scored["_score"]))
        found.append(trained.task.measure(each["clicks"].to_numpy(), each["_score"].to_numpy()))
    assert found[0].auc == pytest.approx(found[1].auc, abs=0.003)
    assert found[0].auc > 0.68
    assert found[0].calibration == pytest.approx(found[1].calibration, abs=0.04)
