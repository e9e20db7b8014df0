"""Reports as ad platforms export them: their totals, their outcomes, and how they spell their counts."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import parse_config
from clickgate.errors import InputError
from clickgate.ingestion.aggregated import dimensions
from clickgate.ingestion.formats import lines
from clickgate.ingestion.reading import read_for_scoring
from tests.ingestion.files import bad_rows, counts, stored
from tests.ingestion.samples import columns_of, ingested, proposed, read, saved

pytestmark = pytest.mark.integration

RANDOM, SIZE = np.random.default_rng(0), 168
SHOWN = RANDOM.integers(20, 1_500, SIZE)
CLICKS = RANDOM.binomial(SHOWN, 0.008)
COST = (CLICKS * RANDOM.uniform(0.3, 1.2, SIZE)).round(2)
REPORT = pl.DataFrame(
    {
        "Day": [str(date(2026, 3, 9) + timedelta(days=line // 12)) for line in range(SIZE)],
        "Campaign": [f"Camp{line % 12 // 3}" for line in range(SIZE)],
        "Ad name": [f"ad{line % 12}" for line in range(SIZE)],
        "Impressions": SHOWN,
        "Clicks": CLICKS,
    }
)
TRUTH = (SHOWN.sum(), CLICKS.sum())


def totals(rows):
    return rows.select(shown=pl.sum("_weight"), clicks=(pl.col("_label") * pl.col("_weight")).sum()).row(0)


def summed(*by, rows=REPORT, **cells):
    """The lines of totals for each group, with `cells` filled in."""
    sums = pl.sum("Impressions", "Clicks")
    found = rows.group_by(by, maintain_order=True).agg(sums) if by else rows.select(sums)
    return pl.concat([rows.clear(), found.with_columns(**cells)], how="diagonal")


def by_campaign(*parts):
    return pl.concat(parts).sort("Campaign", maintain_order=True, nulls_last=True)


SMALL = REPORT.head(12).drop("Day")
TERMS = REPORT.head(12).select("Ad name", "Impressions", "Clicks")
WINE = REPORT.with_columns(pl.col("Campaign").replace({"Camp0": "Total Wine", "Camp1": "total"}))
WITH_TOTALS = {
    "unnamed, at the top, with the first day": pl.concat([summed(Day=pl.lit("2026-03-09")), REPORT]),
    "unnamed, at the bottom": pl.concat([REPORT, summed()]),
    "at both ends": pl.concat([summed(), REPORT, summed()]),
    "with ads that have no line": pl.concat([summed(Impressions=pl.col("Impressions") + 90), REPORT]),
    "of the account, and of a small part": pl.concat(
        [REPORT, summed(Day=pl.lit("Total: Account")), summed(rows=REPORT[:1], Day=pl.lit("Total: Display"))]
    ),
    "among dashes": pl.concat([REPORT, summed(Day=pl.lit("Grand Total:")).fill_null("---")]),
    "of so many results": pl.concat([REPORT, summed(Campaign=pl.lit("Total of 168 results")).fill_null("-")]),
    "in German": pl.concat([REPORT, summed(rows=REPORT[:5], Day=pl.lit("Gesamt: Suche"))]),
    "in Japanese": pl.concat([REPORT, summed(Day=pl.lit("合計"))]),
    "in an unknown language": pl.concat([REPORT, summed().fill_null("Kokku")]),
    "below each group": by_campaign(REPORT, summed("Campaign"), summed()),
    "above each group": by_campaign(summed("Campaign", **{"Ad name": pl.lit("All")}), REPORT),
    "named, below each group": by_campaign(REPORT, summed("Campaign").fill_null("Subtotal")),
    "of a pivot table": by_campaign(REPORT, summed("Campaign", Campaign=pl.col("Campaign") + " Total")),
    "of a cube": pl.concat(
        [REPORT, summed("Day"), summed("Campaign"), summed("Day", "Campaign"), summed()]
    ).sample(fraction=1, shuffle=True, seed=0),
    "beside campaigns named Total": by_campaign(WINE, summed("Campaign", rows=WINE)),
    "none, but campaigns named Total": WINE,
    "none, but some empty cells": REPORT.with_columns(pl.col("Ad name").replace("ad3", None)),
}


@pytest.mark.parametrize("case", WITH_TOTALS)
def test_totals_are_not_counted_wherever_they_stand_and_whatever_they_are_called(tmp_path, case):
    path = saved(tmp_path, WITH_TOTALS[case])
    assert totals(read(path)) == TRUTH
    assert columns_of(path)["time"] == "Day"


@pytest.mark.parametrize("name", ["log", "log.parquet"])
def test_many_totals_are_listed_by_ingest_and_do_not_condemn_their_file(tmp_path, name):
    workspace, result = ingested(saved(tmp_path, WITH_TOTALS["of a cube"], name))
    assert (counts(result), totals(stored(workspace))) == ((SIZE, 0, 75), TRUTH)
    assert set(bad_rows(workspace, result).values()) == {"is a total of other rows"}


def test_a_total_at_the_top_is_found_in_a_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 900)
    path = saved(tmp_path, by_campaign(summed("Campaign"), REPORT).write_csv() + "\n(c) Example\n")
    assert totals(read(path)) == TRUTH


def test_a_search_for_total_is_data_and_a_small_total_below_it_is_not(tmp_path):
    terms = TERMS.with_columns(
        pl.col("Ad name").replace(
            {"ad0": "total", "ad4": "subtotal", "ad5": "Total: War", "ad11": "total gym"}
        )
    )
    path = saved(tmp_path, terms.write_csv() + "Total: Other search terms,600,9\n")
    assert totals(read(path)) == (SHOWN[:12].sum(), CLICKS[:12].sum())


def test_predict_gives_each_line_a_score_and_passes_over_a_footer(tmp_path):
    path = saved(tmp_path, pl.concat([SMALL, summed(rows=SMALL)]).write_csv() + '\n"(c) 2026 Example"')
    config = parse_config(proposed(path).as_yaml())
    assert pl.concat(read_for_scoring(path, config, config.log_schema)).height == 13
    assert counts(ingested(path)[1]) == (12, 0, 1)


PREAMBLE = "Delivery\n\n" + "".join(f"Campaign ID,Equals:{n}\n" for n in range(120)) + "\nReport Fields\n"
FOOTER = "\n" + "".join(f"Filter by Partner ID:,{n}\n" for n in range(30))


@pytest.mark.parametrize(("above", "below"), [(PREAMBLE, ""), ("", FOOTER), ("", ",,,,\nSource: us,,,,\n")])
def test_a_preamble_or_footer_may_be_longer_than_the_table(tmp_path, above, below):
    path = saved(tmp_path, above + REPORT[:24].write_csv() + below)
    assert (totals(read(path)), proposed(path).warnings) == ((SHOWN[:24].sum(), CLICKS[:24].sum()), [])


@pytest.mark.parametrize("end", ["\n", "\n\n"], ids=["below the rows", "where empty lines part all rows"])
def test_a_row_that_was_cut_short_is_no_footer(tmp_path, end):
    path = saved(tmp_path, REPORT.write_csv(line_terminator=end) + "2026-03-22,Ca\n")
    assert proposed(path).warnings[0].startswith("1 of 169 rows cannot be read")


def test_what_is_summed_over_a_lines_impressions_is_left_out_under_any_name(tmp_path):
    installs = RANDOM.binomial(CLICKS, 0.3)
    outcomes = {
        "CTR": [f"{rate:.2%}" for rate in CLICKS / SHOWN],
        "Avg. CPC": [f"${cost / n:.2f}" if n else " --" for cost, n in zip(COST, CLICKS, strict=True)],
        "installs": installs,
        "new_downloads": RANDOM.binomial(installs, 0.9),
        "ecpm": RANDOM.uniform(5, 40, SIZE).round(2),
        "Abschlüsse": RANDOM.binomial(CLICKS, 0.03) * 2,
        "sales14d": installs * 9.99,
        "Lifetime CTR": [0.01 + line % 12 / 1_000 for line in range(SIZE)],
        "Reach": SHOWN * 9 // 10,
        "Position": RANDOM.uniform(1, 9, SIZE).round(1),
        "Search lost IS (budget)": RANDOM.choice(["< 10%", "> 90%", "35.5%"], SIZE),
        "Video play time": [f"00:00:{seconds:02}" for seconds in RANDOM.integers(30, size=SIZE)],
        "Ad status": RANDOM.choice(["Enabled", "Paused"], SIZE),
        "Quality ranking": RANDOM.choice(["Average", "Above average"], SIZE),
    }
    known = {
        "Max. CPC": RANDOM.uniform(0.2, 4, SIZE).round(2),
        "Laufzeit": [6.5 + line % 12 for line in range(SIZE)],
        "Ad ID": [9_000 + line % 12 for line in range(SIZE)],
        "Hour of day": RANDOM.integers(24, size=SIZE),
        "zone": [1 + line % 5 for line in range(SIZE)],
    }
    proposal = proposed(saved(tmp_path, REPORT.hstack(pl.DataFrame(outcomes | known))))
    columns = proposal.settings["columns"]
    assert set(proposal.left_out) == set(outcomes)
    assert {*columns["numeric"], *columns["categorical"]} == {"Campaign", "Ad name", *known}


def test_a_reports_time_is_the_start_of_its_period_and_not_its_end_or_its_campaigns(tmp_path):
    day, number = pl.col("Day").str.to_date(), pl.col("Campaign").str.tail(1).cast(int)
    times = {"Reporting starts": day, "Reporting ends": day + timedelta(days=6)}
    report = REPORT.with_columns(**times, **{"Start date": date(2026, 1, 1) + pl.duration(days=number)})
    assert columns_of(saved(tmp_path, report.drop("Day")))["time"] == "Reporting starts"


def test_a_spreadsheets_day_numbers_are_asked_about(tmp_path):
    with pytest.raises(InputError, match="Day holds a spreadsheet's day numbers"):
        proposed(saved(tmp_path, REPORT.with_columns(pl.col("Day").str.to_date().cast(int) + 25_569)))


def test_an_id_in_a_report_of_one_period_is_not_taken_for_the_lines_own(tmp_path):
    assert "id" not in columns_of(saved(tmp_path, SMALL.with_row_index("id")))


def test_a_lines_dimensions_include_those_left_out_and_no_figure_or_status():
    config = parse_config("columns: {label: Clicks, impressions: Impressions, numeric: [bid, hour]}")
    more = {"bid": 0.5, "hour": 3, "Ad ID": "17", "Cost": "$1.28", "Share": "--", "Ad status": "Paused"}
    rows = REPORT.with_columns(**{name: pl.lit(value) for name, value in more.items()})
    assert dimensions.of_report(rows, config.log_schema) == ["Day", "Campaign", "Ad name", "hour", "Ad ID"]


@pytest.mark.parametrize(
    ("clicks", "shown"),
    [
        ("Column.AD_SERVER_CLICKS", "Column.AD_SERVER_IMPRESSIONS"),
        ("Swipe Ups", "Paid Impressions"),
        ("Taps", "Impressions"),
        ("Clicks (destination)", "Impr."),
        ("Klicks", "Impressionen"),
        ("Клики", "Показы"),
        ("クリック数", "表示回数"),
    ],
)
def test_each_platforms_names_for_clicks_and_impressions_are_known(tmp_path, clicks, shown):
    path = saved(
        tmp_path,
        REPORT.select(pl.Series("views", SHOWN // 2), pl.all()).rename(
            {"Clicks": clicks, "Impressions": shown}
        ),
    )
    for columns in (columns_of(path), columns_of(path, label=clicks)):
        assert (columns["label"], columns["impressions"]) == (clicks, shown)


def test_swipes_out_of_impressions_are_offered_beside_flags_of_conversion(tmp_path):
    report = REPORT.rename({"Clicks": "swipes"}).with_columns(
        conversion_save=pl.Series(CLICKS > 12).cast(int)
    )
    path = saved(tmp_path, report)
    with pytest.raises(InputError, match=r"swipes out of Impressions, or .*conversion_save"):
        proposed(path)
    assert totals(read(path, label="swipes")) == TRUTH


@pytest.mark.parametrize("shown", ["Impressions", "Näytöt"])
def test_a_count_under_an_unknown_name_is_asked_about_and_never_taken_for_a_quantity(tmp_path, shown):
    path = saved(tmp_path, REPORT.rename({"Clicks": "Napsautukset", "Impressions": shown}))
    with pytest.raises(InputError, match=f"Give --impressions '{shown}'.*--task regression"):
        proposed(path, label="Napsautukset")
    assert totals(read(path, label="Napsautukset", impressions=shown)) == TRUTH
    assert proposed(path, label="Napsautukset", task="regression").settings["task"] == "regression"


def test_rival_counts_of_clicks_are_asked_about(tmp_path):
    report = REPORT.rename({"Clicks": "Clicks (all)"}).with_columns(pl.Series("Outbound clicks", CLICKS // 2))
    with pytest.raises(InputError, match=r"--label 'Clicks \(all\)'.*--label 'Outbound clicks'"):
        proposed(saved(tmp_path, report))


@pytest.mark.parametrize("has_cost", [True, False])
@pytest.mark.parametrize(("marks", "separator"), [(",.", ","), (".,", ";"), (".,", "\t"), ("\u202f,", ";")])
def test_a_count_is_whole_so_its_mark_groups_thousands(tmp_path, marks, separator, has_cost):
    local = str.maketrans(",.", marks)
    report = REPORT.with_columns(Impressions=pl.Series([f"{n:,}".translate(local) for n in SHOWN]))
    cost = {"Cost": pl.Series([f"{n:.2f}".translate(local) for n in COST])} if has_cost else {}
    workspace, result = ingested(saved(tmp_path, report.with_columns(**cost).write_csv(separator=separator)))
    assert (counts(result), totals(stored(workspace))) == ((SIZE, 0, 0), TRUTH)


@pytest.mark.parametrize("empty", [None, "--"])
def test_an_empty_count_is_zero(tmp_path, empty):
    report = REPORT.with_columns(pl.col("Clicks").cast(str).replace("0", empty))
    workspace, result = ingested(saved(tmp_path, report))
    assert (CLICKS == 0).mean() > 0.05
    assert (counts(result), totals(stored(workspace))) == ((SIZE, 0, 0), TRUTH)


def test_lines_with_more_clicks_than_impressions_are_named_with_the_way_out(tmp_path):
    report = REPORT.clone()
    report[list(range(0, 154, 7)), "Clicks"] = 2_000
    path = saved(tmp_path, report)
    cause = r"22 of 168 lines have more clicks than impressions .* lines 2, 9, .*, 149\. .*share to 0\.14"
    with pytest.raises(InputError, match=cause):
        proposed(path)
    workspace, result = ingested(path, source={"max_bad_share": 0.14})
    assert counts(result) == (146, 0, 22)
    assert set(bad_rows(workspace, result).values()) == {
        "Clicks: '2000' is more clicks than the line has impressions"
    }
