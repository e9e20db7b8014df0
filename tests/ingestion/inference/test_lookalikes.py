"""Files and cells that look like something which they are not."""

import json
from datetime import timedelta

import polars as pl
import pytest

from clickgate.config.loading import parse_config
from clickgate.errors import InputError
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.values import cells, json_cells
from tests.ingestion.samples import (
    CLICKS,
    LOG,
    SITES,
    SIZE,
    TIMES,
    columns_of,
    drawn,
    lines,
    log_with,
    proposed,
    read,
    saved,
)

BIDS = drawn(lambda chance: chance.randrange(10, 500) / 100)
AMOUNTS = {
    "$1.28": 1.28,
    "-$1,234.50": -1234.5,
    "($1.28)": -1.28,
    "CA$ 3": 3,
    "1.28 €": 1.28,
    "CHF 1'234.50": 1234.5,
    "1.28 USD": 1.28,
    "₹1,23,456.00": 123456,
    "1200円": 1200,
    "59.4%": 0.594,
    "7 %": 0.07,
    " --": None,
    "\u2014": None,
}


def test_an_amount_means_the_same_in_a_file_a_request_and_a_frame_for_the_encoder(tmp_path):
    schema = (config := parse_config("columns: {label: click, numeric: [bid]}")).log_schema
    frame, expected = pl.DataFrame({"site": "s", "bid": list(AMOUNTS)}), list(AMOUNTS.values())
    assert pl.concat(read_for_scoring(saved(tmp_path, frame), config, schema))["bid"].to_list() == expected
    assert [json_cells.read("numeric", [text])[0] for text in AMOUNTS] == expected
    assert frame.select(cells.conform(frame.schema, schema.fields, schema))["bid"].to_list() == expected


@pytest.mark.parametrize("text", ["$", "1$2", "$1 or 2", "ABC 12", "< 10%", "$$5"])
def test_other_text_around_digits_is_no_number(text):
    with pytest.raises(json_cells.CellError, match="not a number"):
        json_cells.read("numeric", [text])


def test_a_model_that_has_amounts_as_categories_keeps_reading_them_so():
    assert json_cells.read("categorical", ["$1.28", "59.4%", " --"]) == ["$1.28", "59.4%", "--"]


@pytest.mark.parametrize(("pattern", "mark"), [("${:.2f}", "."), ("{:.2f}\u00a0€", ","), ("R$ {:.2f}", ",")])
def test_money_percentages_and_numbers_among_dashes_are_numbers(tmp_path, pattern, mark):
    floors = [None if line % 4 == 0 else bid for line, bid in enumerate(BIDS)]
    log = log_with(
        bid=[pattern.format(bid).replace(".", mark) for bid in BIDS],
        share=[f"{10 * bid:.1f}%".replace(".", mark) for bid in BIDS],
        floor=[" --" if bid is None else str(bid).replace(".", mark) for bid in floors],
    )
    rows = read(saved(tmp_path, log))
    assert (rows["bid"].to_list(), rows["floor"].to_list()) == (BIDS, floors)
    assert rows["share"].to_list() == pytest.approx([bid / 10 for bid in BIDS])


def test_amounts_in_several_currencies_are_left_out(tmp_path):
    log = log_with(bid=[f"{'$¥'[line % 2]}{bid}" for line, bid in enumerate(BIDS)])
    assert "several units ($, ¥)" in proposed(saved(tmp_path, log)).left_out["bid"]


@pytest.mark.parametrize(("marks", "separator"), [(",.", ","), (".,", "\t")])
def test_a_column_that_is_left_out_shows_the_decimal_mark(tmp_path, marks, separator):
    local, views = str.maketrans(",.", marks), drawn(lambda chance: chance.randrange(3_000), seed=1)
    log = log_with(
        past_views=[f"{n:,}".translate(local) for n in views],
        revenue=[f"{bid:.2f}".translate(local) for bid in BIDS],
    )
    assert read(saved(tmp_path, log.write_csv(separator=separator)))["past_views"].to_list() == views


@pytest.mark.parametrize("sizes", [(3, 3), (1, 6), (40, 40)])
def test_libsvm_may_name_its_features(tmp_path, sizes):
    tags = drawn(lambda chance: [f"tag{n}" for n in chance.sample(range(50), chance.randint(*sizes))])
    text = lines("{click} {tags}:1 price:{bid}", tags=map(":1 ".join, tags), bid=BIDS)
    found = {pair["name"]: pair["value"] for pair in read(saved(tmp_path, text))["features"][0]}
    assert found == pytest.approx(dict.fromkeys(tags[0], 1) | {"price": BIDS[0]})


@pytest.mark.parametrize("hours", [1, 500])
def test_the_time_of_loading_is_not_the_impressions_though_it_is_sorted(tmp_path, hours):
    shown = [time + timedelta(minutes=7 * (line % 5)) for line, time in enumerate(TIMES)]
    log = log_with(seen=shown, inserted_at=[time + timedelta(hours=hours) for time in TIMES]).drop("time")
    assert columns_of(saved(tmp_path, log))["time"] == "seen"


def test_being_sorted_does_not_settle_which_of_two_times_is_the_impressions(tmp_path):
    log = log_with(t1=TIMES[::-1], t2=[time + timedelta(days=20) for time in TIMES]).drop("time")
    with pytest.raises(InputError, match=r"Give --time.*t1, t2"):
        proposed(saved(tmp_path, log))


def test_the_numbers_that_pandas_gives_to_columns_are_a_header(tmp_path):
    assert read(saved(tmp_path, "0,1,2\n" + lines("{click},{site},{bid}", bid=BIDS)))["1"].to_list() == SITES


def test_a_first_line_that_may_be_a_row_or_pandas_header_is_asked_about(tmp_path):
    path = saved(tmp_path, "0,1,2\n" + lines("{click},{site[1]},{site[1]}"))
    with pytest.raises(InputError, match=r"may be a row .*source\.header"):
        proposed(path)
    assert read(path, source={"header": ("click", "a", "b")}).height == SIZE + 1


def test_na_is_namibia_where_empty_cells_mark_what_is_missing(tmp_path):
    countries = drawn(lambda chance: chance.choice(["NA", "ZA", "FR", None]))
    path = saved(tmp_path, log_with(country=countries))
    assert read(path)["country"].to_list() == countries
    assert json_cells.read("categorical", countries, missing=tuple(columns_of(path)["missing"])) == countries


def test_na_is_kept_free_for_a_later_namibia_unless_the_file_writes_it_for_missing(tmp_path):
    log = log_with(country=drawn(lambda chance: chance.choice(["DE", "ZA", "FR"])))
    assert "NA" not in columns_of(saved(tmp_path, log))["missing"]
    assert "missing" not in columns_of(saved(tmp_path, log.with_columns(pl.col("site").replace("s1", "NA"))))


OBJECTS = LOG.drop("time").to_dicts()
SLATES = [f"N{line % 9}-{click} N{line % 7}-0" for line, click in enumerate(CLICKS)]
REFUSED = {
    "objects without line breaks": ("".join(map(json.dumps, OBJECTS)), "line breaks are missing"),
    "two objects a line": (lines('{{"click": {click}}}{{"click": 0}}'), "line breaks are missing"),
    "indented objects": ("\n".join(json.dumps(row, indent=1) for row in OBJECTS), "span several lines"),
    "slates": (lines("{site}\t{time}\t{slate}", slate=SLATES), "must be one impression"),
    "lists of labels": (lines('{{"ad": ["a", "b"], "click": [{click}, 0]}}'), "must be one impression"),
    "slots": (lines("click:{click} dense:{bid} 1:{site[1]}", bid=BIDS), "must be one impression"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_rows_of_another_shape_are_refused_with_the_cause(tmp_path, case):
    content, cause = REFUSED[case]
    with pytest.raises(InputError, match=cause):
        proposed(saved(tmp_path, content))
