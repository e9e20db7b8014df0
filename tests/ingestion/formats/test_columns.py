"""Cells: lists in every notation, Parquet's rarer types, and values that only look alike."""

import json
import uuid
from datetime import UTC
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from clickgate.config.loading import parse_config
from clickgate.config.schema import Schema
from clickgate.errors import InputError
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.values import cells, json_cells
from tests.ingestion.files import counts, stored
from tests.ingestion.samples import (
    CLICKS,
    COLOURS,
    LISTS,
    SITES,
    SIZE,
    TIMES,
    columns_of,
    drawn,
    ingested,
    log_with,
    proposed,
    read,
    saved,
    warnings_of,
)

NUMBERS = drawn(lambda chance: [str(chance.randrange(40)) for _ in range(chance.randint(1, 6))])
UUIDS = drawn(lambda chance: uuid.UUID(int=(1 << 127) + chance.randrange(9)))
NOTATIONS = {
    "pandas": (LISTS, str),
    "json": (LISTS, json.dumps),
    "athena": (LISTS, lambda values: f"[{', '.join(values)}]"),
    "postgres": (LISTS, lambda values: "{" + ",".join(values) + "}"),
    "numpy_words": (LISTS, lambda values: str(values).replace(",", "")),
    "numpy": (NUMBERS, lambda values: f"[{' '.join(values)}]"),
    "spaces": (NUMBERS, " ".join),
    "carets": (NUMBERS, "^".join),
    "bars": (LISTS, "|".join),
}


def arrow_file(folder, options=None, **columns):
    parquet.write_table(
        pa.table({"click": CLICKS, "site": SITES, **columns}), folder / "log", **options or {}
    )
    return folder / "log"


def test_each_list_notation_gives_the_same_values_in_a_file_and_in_a_request(tmp_path):
    texts = {name: list(map(write, values)) for name, (values, write) in NOTATIONS.items()}
    path = saved(tmp_path, log_with(**texts))
    rows, columns = read(path), parse_config(proposed(path).as_yaml()).columns
    for name, (values, _) in NOTATIONS.items():
        assert rows[name].to_list() == values, name
        assert json_cells.read("multi", texts[name], columns.separator_of(name)) == values, name


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("""['a, b', "it's", 'x\\\\y']""", ["a, b", "it's", "x\\y"]),
        ('["K\\u00f6ln", null, "[x]"]', ["Köln", "[x]"]),
        ('{"New York",Oslo,NULL}', ["New York", "Oslo"]),
        ("[New York]", ["New York"]),
        ("[]", None),
        ("[0,10)", ["[0", "10)"]),
    ],
)
def test_quotes_and_nulls_inside_brackets_are_understood(text, values):
    assert pl.select(
        cells.categories(pl.lit(text), pl.String(), ",", cells.MISSING, True)
    ).to_series().to_list() == [values]


def test_numbers_with_spaces_and_decimal_commas_are_no_lists(tmp_path):
    prices = drawn(lambda chance: round(chance.uniform(900, 5_000), 2))
    texts = [f"{price:,}".replace(",", " ").replace(".", ",") for price in prices]
    assert read(saved(tmp_path, log_with(price=texts)))["price"].to_list() == prices


def test_titles_and_ranges_stay_whole_categories(tmp_path):
    titles = drawn(lambda chance: " ".join(chance.sample(COLOURS, 2)))
    bands = drawn(lambda chance: chance.choice(["[0,10]", "[10,20]", "[0,20]"]))
    columns = columns_of(saved(tmp_path, log_with(title=titles, band=bands)))
    assert columns["categorical"] == ["site", "title", "band"]


def test_pairs_beside_decimal_points_are_lists_by_their_name_or_are_asked_about(tmp_path):
    pairs = drawn(lambda chance: f"{chance.randrange(1, 9)},{chance.randrange(10, 20)}")
    prices = drawn(lambda chance: round(chance.random() * 50, 2))
    rows = read(saved(tmp_path, log_with(categories=pairs, price=prices)))
    assert rows.select(pl.col("categories").list.join(","), "price").rows() == list(
        zip(pairs, prices, strict=True)
    )
    path = saved(tmp_path, log_with(x=pairs, price=prices))
    with pytest.raises(InputError, match=r"x may hold lists.*source\.decimal"):
        proposed(path)
    assert columns_of(path, source={"decimal": "."})["multi"] == ["x"]


@pytest.mark.parametrize(("name", "write"), [("log.parquet", list), ("log", str)])
def test_an_embedding_is_a_vector_and_its_numbers_are_no_categories(tmp_path, name, write):
    vectors = drawn(lambda chance: [chance.gauss() for _ in range(8)])
    rows = read(saved(tmp_path, log_with(embedding=list(map(write, vectors))), name))
    assert rows["embedding"][0].to_list() == pytest.approx(vectors[0])


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_sparks_vectors_are_sparse_pairs(tmp_path, form):
    sparse = {"type": 0, "size": 30, "indices": [6, 24], "values": [0.5, 2.0]}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 3.0]}
    log = log_with(features=[sparse, dense] * (SIZE // 2))
    (log.write_parquet if form == "parquet" else log.write_ndjson)(tmp_path / "log")
    found = [[tuple(pair.values()) for pair in cell] for cell in read(tmp_path / "log")["features"][:2]]
    assert found == [[("6", 0.5), ("24", 2)], [("0", 1), ("1", 3)]]


def test_uuids_wide_decimals_and_json_in_parquet_give_their_usual_text(tmp_path):
    ids = pa.array([value.bytes for value in UUIDS * 2], pa.uuid())
    path = arrow_file(
        tmp_path,
        user_id=ids[:SIZE],
        seen=pa.ListArray.from_arrays(list(range(0, 2 * SIZE + 1, 2)), ids),
        price=pa.array([Decimal(n % 7) / 4 for n in range(SIZE)], pa.decimal256(50, 20)),
        extra=pa.array([json.dumps({"a": site}) for site in SITES], pa.json_()),
    )
    first = [str(value) for value in UUIDS[:4]]
    expected = (first[1], first[2:], 0.25, json.dumps({"a": SITES[1]}))
    assert read(path).select("user_id", "seen", "price", "extra").row(1) == expected


def test_an_empty_parquet_row_is_passed_over_by_ingest_and_keeps_its_place_among_scores(tmp_path):
    path = saved(tmp_path, pl.concat([log_with().clear(1), log_with()]), "log.parquet")
    assert (counts(ingested(path)[1]), read(path).height) == ((SIZE, 0, 0), SIZE + 1)


def test_a_parquet_interval_is_seconds(tmp_path):
    query = "select (range % 5 = 0)::int as click, to_milliseconds(range % 7 * 1500) as wait from range(240)"
    duckdb.sql(query).write_parquet(str(tmp_path / "log"))
    assert read(tmp_path / "log")["wait"][:3].to_list() == [0, 1.5, 3]


def test_int96_times_are_utc_whatever_the_zone_of_the_source(tmp_path):
    path = arrow_file(tmp_path, {"use_deprecated_int96_timestamps": True}, time=TIMES)
    assert read(path, source={"time_zone": "Asia/Tokyo"})["_time"][0] == TIMES[0].replace(tzinfo=UTC)


def test_the_text_na_in_parquet_is_a_category_in_files_and_requests(tmp_path):
    regions = drawn(lambda chance: chance.choice(["NA", "EU", None]))
    workspace, _ = ingested(saved(tmp_path, log_with(region=regions), "log.parquet"))
    assert stored(workspace)["region"].to_list() == regions
    assert json_cells.read("categorical", regions, missing=workspace.config.columns.missing) == regions


def test_the_text_na_in_parquet_is_warned_of_where_the_settings_make_it_missing(tmp_path):
    first = saved(tmp_path, log_with(region=SITES))
    later = saved(tmp_path, log_with(region=["NA", "EU"] * (SIZE // 2)), "later.parquet")
    assert "columns.missing" in warnings_of(ingested(later, first)[1])


def test_long_ids_that_come_as_floats_are_warned_of(tmp_path):
    ids = pl.Series(drawn(lambda chance: (1 << 54) + 1024 * chance.randrange(10)))
    first = saved(tmp_path, log_with(campaign_id=ids), "a.parquet")
    later = saved(tmp_path, log_with(campaign_id=ids.cast(float)), "b.parquet")
    assert "campaign_id holds long ids as floating-point" in warnings_of(ingested(later, first)[1])


def test_no_rounded_id_or_key_is_declared(tmp_path):
    ids = drawn(lambda chance: chance.uniform(1e18, 9e18))
    workspace, result = ingested(saved(tmp_path, log_with(id=ids, user_id=ids[:8] * 30)))
    assert (workspace.config.columns.id, workspace.config.columns.user) == (None, None)
    assert counts(result) == (SIZE, 0, 0)


def test_a_model_from_before_brackets_and_uuids_were_understood_reads_them_as_it_learned_them(tmp_path):
    path = arrow_file(
        tmp_path, user_id=pa.array([value.bytes for value in UUIDS], pa.uuid()), tags=["['a', 'b']"] * SIZE
    )
    config = parse_config("columns: {label: click, categorical: [user_id], multi: [tags]}")
    stored_then = Schema.model_validate(config.log_schema.model_dump(exclude={"cell_rules"}))

    then, now = (
        pl.concat(read_for_scoring(path, config, schema)) for schema in (stored_then, config.log_schema)
    )

    garbled = UUIDS[0].bytes.decode(errors="backslashreplace").strip()
    assert then.select("user_id", "tags").row(0) == (garbled, ["['a'", "'b']"])
    assert now.select("user_id", "tags").row(0) == (str(UUIDS[0]), ["a", "b"])
    assert json_cells.read("multi", ["['a', 'b']"], brackets=False) == [["['a'", "'b']"]]
