"""A file as people really save it gives the rows of the clean one, or a message with the setting."""

import gzip
import io
import json
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

import fsspec
import polars as pl
import pyarrow as pa
import pytest

from clickgate.ingestion.storing import ingest
from tests.ingestion.files import (
    as_csv,
    bad_rows,
    counts,
    deliver,
    impressions,
    new_workspace,
    respelled,
    stored,
)

pytestmark = pytest.mark.integration

ROWS = impressions()
CLEAN = as_csv(ROWS)
EXPECTED = [
    {
        "_id": row["impression_id"],
        "_time": row["time"],
        "_label": row["click"],
        "_weight": 1,
        **{name: row[name] for name in ("price", "views", "user_id", "city")},
        "tags": row["tags"].split(","),
    }
    for row in ROWS
]
CONTINENTAL = str.maketrans(",.", ".,")


def spelled(dialect=None, **spellings):
    return as_csv(respelled(ROWS, **spellings), **(dialect or {}))


def timed(pattern):
    return spelled(time=lambda time: time.strftime(pattern))


def missing_as(word):
    return as_csv([{name: word if value is None else value for name, value in row.items()} for row in ROWS])


def json_lines(rows):
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def parquet(rows, *changes):
    buffer = io.BytesIO()
    pl.DataFrame(rows).with_columns(*changes).write_parquet(buffer)
    return buffer.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


SPELLINGS = {
    "clean": CLEAN,
    "tabs": as_csv(ROWS, delimiter="\t"),
    "semicolons": as_csv(ROWS, delimiter=";"),
    "bars": as_csv(ROWS, delimiter="|"),
    "every cell quoted": as_csv(ROWS, quoting=1),
    "spaces after commas": as_csv(ROWS, quoting=1).replace('","', '", "'),
    "decimal commas": spelled({"delimiter": ";"}, price=lambda p: str(p).replace(".", ",")),
    "quoted decimal commas": spelled(price=lambda p: str(p).replace(".", ",")),
    "grouped thousands": spelled(price="{:,.2f}".format, views="{:,}".format),
    "decimal commas and grouped thousands": spelled(
        {"delimiter": ";"},
        price=lambda p: f"{p:,.2f}".translate(CONTINENTAL),
        views=lambda v: f"{v:,}".translate(CONTINENTAL),
    ),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line break": CLEAN.rstrip("\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n", 5) + "  \n\n",
    "a title": "Clicks, March 2026\nExported by ads\n\n" + CLEAN,
    "a title padded by a spreadsheet": "Clicks,,,,,,,\n,,,,,,,\n" + CLEAN,
    "header in capitals": as_csv([{name.upper(): v for name, v in row.items()} for row in ROWS]),
    "header in words": as_csv([{n.replace("_", " ").title(): v for n, v in row.items()} for row in ROWS]),
    "another column order": as_csv([dict(reversed(row.items())) for row in ROWS]),
    "extra columns": as_csv([{"": 1, "note": "two\nlines", **row, "_label": "x"} for row in ROWS]),
    "NULL": missing_as("NULL"),
    "NA": missing_as("NA"),
    "labels -1/1": spelled(click=lambda click: 2 * click - 1),
    "labels 0.0/1.0": spelled(click=float),
    "labels True/False": spelled(click=bool),
    "labels true/false": spelled(click=lambda click: str(bool(click)).lower()),
    "labels yes/no": spelled(click=lambda click: "Yes" if click else "no"),
    "iso with Z": timed("%Y-%m-%dT%H:%M:%SZ"),
    "iso without a zone": timed("%Y-%m-%d %H:%M:%S"),
    "iso with fractions": timed("%Y-%m-%dT%H:%M:%S.000"),
    "iso with an offset": spelled(time=lambda t: t.astimezone(timezone(-timedelta(hours=3.5))).isoformat()),
    "iso with AM and PM": timed("%Y/%m/%d %I:%M:%S %p"),
    "day first, and days past the 12th": timed("%d.%m.%Y %H:%M:%S"),
    "month first, and days past the 12th": timed("%m/%d/%Y %I:%M:%S %p"),
    "epoch seconds": spelled(time=lambda time: int(time.timestamp())),
    "epoch seconds as floats": spelled(time=lambda time: time.timestamp()),
    "epoch milliseconds": spelled(time=lambda time: int(time.timestamp()) * 1_000),
    "epoch nanoseconds": spelled(time=lambda time: int(time.timestamp()) * 10**9),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of two members": gzip.compress(CLEAN[:999].encode()) + gzip.compress(CLEAN[999:].encode()),
    "zstd": zstd(CLEAN.encode()),
    "json lines": json_lines(ROWS),
    "json lines with native types": json_lines(
        respelled(ROWS, impression_id=int, click=bool, tags=lambda tags: tags.split(","))
    ),
    "json lines without null keys": json_lines([{k: v for k, v in r.items() if v is not None} for r in ROWS]),
    "json lines in zstd": zstd(json_lines(ROWS).encode()),
    "parquet": parquet(ROWS),
    "parquet with other types": parquet(
        ROWS,
        pl.col("impression_id").cast(pl.Decimal(38, 0)),
        pl.col("time").dt.replace_time_zone(None).dt.cast_time_unit("ns"),
        pl.col("click").cast(pl.Boolean),
        pl.col("price").cast(pl.Float32),
        pl.col("city").cast(pl.Categorical),
        pl.col("tags").str.split(","),
    ),
    "parquet in gzip": gzip.compress(parquet(ROWS)),
}


def rows_of(workspace):
    return stored(workspace).select(list(EXPECTED[0])).to_dicts()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_stores_the_clean_rows(tmp_path, spelling):
    workspace = new_workspace(tmp_path)
    assert counts(deliver(workspace, SPELLINGS[spelling], "log")) == (len(ROWS), 0, 0)
    assert rows_of(workspace) == EXPECTED


@pytest.mark.parametrize("source", ["days", "days/*.csv", "days/**", "memory://spellings/days"])
def test_folders_globs_and_addresses_store_the_clean_rows(tmp_path, source):
    workspace = new_workspace(tmp_path)
    files = {"1.csv": as_csv(ROWS[:30]), "2.csv": as_csv(ROWS[30:]), "_SUCCESS": "", "3.csv.part": "half"}
    root = "memory://spellings" if "://" in source else str(tmp_path)
    for name, content in files.items():
        with fsspec.open(f"{root}/days/{name}", "wb") as file:
            file.write(content.encode())
    assert counts(
        ingest(workspace.storage, workspace.config, [source if "://" in source else f"{root}/{source}"])
    ) == (60, 0, 0)
    assert rows_of(workspace) == EXPECTED


def test_a_file_without_a_header_is_read_by_the_configured_names(tmp_path):
    workspace = new_workspace(tmp_path, source={"header": list(ROWS[0])})
    deliver(workspace, as_csv(ROWS[:30]).partition("\n")[2])
    deliver(workspace, as_csv(ROWS[30:]), "with-header.csv")
    assert rows_of(workspace) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16-le", "gb18030"])
def test_any_other_encoding_is_a_setting(tmp_path, encoding):
    workspace = new_workspace(tmp_path, source={"encoding": encoding})
    deliver(workspace, CLEAN.encode(encoding))
    assert rows_of(workspace) == EXPECTED


def test_times_without_a_zone_are_read_in_the_configured_one(tmp_path):
    workspace = new_workspace(tmp_path, source={"time_zone": "America/New_York"})
    local = spelled(time=lambda t: t.astimezone(ZoneInfo("America/New_York")).replace(tzinfo=None))
    deliver(workspace, local)
    assert rows_of(workspace) == EXPECTED


def test_extra_columns_are_kept_as_text(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, SPELLINGS["extra columns"])
    assert stored(workspace).select("note", "_label (log)").unique().rows() == [("two\nlines", "x")]


EARLY = impressions(30)  # No day past the 12th.
AMBIGUOUS = {
    "day or month": (
        as_csv(respelled(EARLY, time=lambda time: time.strftime("%d/%m/%Y %H:%M:%S"))),
        {"time_format": "%d/%m/%Y %H:%M:%S"},
    ),
    "decimal or thousands comma": (
        as_csv(respelled(EARLY, price=lambda _: None, views="{:,}".format)),
        {"decimal": "."},
    ),
    "decimal or thousands point between semicolons": (
        as_csv(
            respelled(EARLY, price=lambda _: None, views=lambda v: f"{v:,}".replace(",", ".")), delimiter=";"
        ),
        {"decimal": ","},
    ),
    "epoch or hour": (
        as_csv(respelled(EARLY, time=lambda time: time.strftime("%Y%m%d%H"))),
        {"time_format": "%Y%m%d%H"},
    ),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_an_ambiguous_file_is_refused_with_the_setting_that_settles_it(tmp_path, case):
    content, source = AMBIGUOUS[case]
    ((key, value),) = source.items()
    unsettled = new_workspace(tmp_path / "unsettled")
    reason = deliver(unsettled, content).batches[0].reason
    assert f"source.{key}" in reason
    assert value in reason
    assert stored(unsettled).is_empty()

    settled = new_workspace(tmp_path / "settled", source=source)
    deliver(settled, content)
    found = [
        (time.date(), time.hour, views) for time, views in stored(settled).select("_time", "views").rows()
    ]
    assert found == [(row["time"].date(), row["time"].hour, row["views"]) for row in EARLY]


def test_seven_is_one_category_however_it_is_spelled_and_007_is_another(tmp_path):
    workspace = new_workspace(tmp_path)
    cities = ["7", "7.0", " 7 ", "007", "True", "true"]
    deliver(workspace, as_csv([row | {"city": city} for row, city in zip(ROWS, cities, strict=False)]))
    assert stored(workspace)["city"].to_list() == ["7", "7", "7", "007", "true", "true"]


def test_a_byte_of_another_encoding_costs_its_row_and_names_the_setting(tmp_path):
    workspace = new_workspace(tmp_path, source={"encoding": "utf-8"})
    result = deliver(workspace, CLEAN.encode().replace("ö".encode(), b"\xf6", 1))
    (reason,) = bad_rows(workspace, result).values()
    assert "source.encoding" in reason
    assert counts(result) == (59, 0, 1)
