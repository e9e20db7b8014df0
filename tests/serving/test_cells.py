"""A cell in a request means what it means in a file."""

from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from clickgate.config.schema import Field
from clickgate.config.serving import Serving
from clickgate.config.source import Source
from clickgate.ingestion.rows import Roles, RowTyper
from clickgate.ingestion.values import cells, times
from clickgate.ingestion.values.chunks import LINE, MARKS, REASON
from clickgate.serving.requests.bodies import Predict
from clickgate.serving.requests.columns import to_frame
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.rows import RequestRows
from tests.simulated import plain_config

seeded = settings(max_examples=200, deadline=None, derandomize=True, database=None)

PIECES = [
    *cells.MISSING,
    *cells.BOOLEANS,
    *"0123456789.,-+eE_| \t\n\x1c\x85\xa0\u2003\u3000\ufeff\u0663é",
    ".0",
    "inf",
    "007",
    ",000",
]
texts = st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.text(max_size=4)
numbers = st.integers(-(10**25), 10**25) | st.floats(allow_nan=False, allow_infinity=False)
scalars = st.none() | texts | numbers


def columns_of(*kinds):
    return st.one_of(st.lists(kind, min_size=1, max_size=5) for kind in kinds)


def request(rows, source):
    return RequestRows(Predict(rows=rows), 0, None, SimpleNamespace(source=source, serving=Serving()))


def in_request(kind, column, source):
    return request([{"cell": cell} for cell in column], source).column(Field("cell", kind))


def in_file(kind, column, config):
    """The cells' values and whether any is unreadable, when each is written as JSON writes it."""
    spelled = [cell if cell is None or isinstance(cell, list) else str(cell) for cell in column]
    dtype = cells.TYPES["multi"] if any(isinstance(cell, list) for cell in column) else pl.String
    chunk = pl.DataFrame({"cell": pl.Series(spelled, dtype=dtype)}).with_row_index(LINE)
    chunk = chunk.with_columns(pl.lit(None, pl.String).alias(mark) for mark in MARKS if mark != LINE)
    typed = RowTyper(Roles((Field("cell", kind),)), config, config.log_schema)(chunk)
    return typed["cell"].to_list(), typed[REASON].is_not_null().any()


CONFIG = plain_config(source={"decimal": "."})
COMMAS = plain_config(source={"decimal": ","})


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["numeric", "categorical", "multi"])
@seeded
@given(
    case=st.tuples(columns_of(scalars, texts, st.integers(), numbers), st.just(CONFIG))
    | st.tuples(columns_of(texts), st.just(COMMAS))
)
def test_any_column_is_read_as_a_file_would_be_or_refused_where_ingest_would_quarantine_it(kind, case):
    column, config = case
    expected, unreadable = in_file(kind, column, config)
    if unreadable:
        with pytest.raises(RequestError, match="is not a number"):
            in_request(kind, column, config.source)
    else:
        assert in_request(kind, column, config.source) == expected


@pytest.mark.parametrize("kind", ["categorical", "multi"])
@seeded
@given(column=columns_of(st.none() | st.lists(st.none() | texts, max_size=3)))
def test_lists_are_read_as_a_file_would_be(kind, column):
    assert in_request(kind, column, CONFIG.source) == in_file(kind, column, CONFIG)[0]


@pytest.mark.integration
@seeded
@given(
    column=columns_of(
        st.lists(
            st.tuples(texts, st.sampled_from([" ", ": ", "::3 ", ":1\t", ":2.5e38 ", ":4e38 "])).map("".join),
            max_size=4,
        ).map("".join)
    )
)
def test_sparse_text_is_read_as_a_file_would_be_unless_a_value_is_no_number(column):
    try:
        found = in_request("sparse", column, CONFIG.source)
    except RequestError as error:
        assert "is not a number" in str(error)
        reject()
    field = Field("cell", "sparse")
    assert (
        to_frame({"cell": found}, [field], len(column))["cell"].to_list()
        == in_file("sparse", column, CONFIG)[0]
    )


def test_seven_is_one_category_however_it_is_typed():
    assert in_request("categorical", [7, "7", 7.0, " 7.00 ", "007"], Source()) == ["7", "7", "7", "7", "007"]


@pytest.mark.parametrize(
    "cell",
    [{"7": 0.5, "b": 1}, [{"name": 7, "value": "0.5"}, {"name": "b"}], "7:0.5 b", ["7:0.5", "b"]],
    ids=type,
)
def test_each_spelling_of_sparse_pairs_gives_the_same_pairs(cell):
    assert in_request("sparse", [cell], Source()) == [
        [{"name": "7", "value": 0.5}, {"name": "b", "value": 1}]
    ]


def test_a_comma_that_could_be_either_mark_is_refused():
    with pytest.raises(RequestError, match=r"rows\[1\].cell.*source.decimal"):
        in_request("numeric", ["5", "1,234"], Source())


zones = st.integers(-14 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
moments = st.datetimes(datetime(1969, 1, 1), datetime(2210, 1, 1), timezones=zones)  # noqa: DTZ001
spelled_times = st.one_of(
    moments.map(datetime.isoformat),
    moments.map(lambda time: f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}789Z"),
    moments.map(lambda time: f"{time:%Y-%m-%d %H:%M}"),
    st.tuples(st.integers(0, 5 * 10**18), st.integers(0, 10)).map(lambda pair: pair[0] // 10 ** pair[1]),
    st.floats(1e9, 2e9),
    st.sampled_from(["2024-02-30T00:00:00Z", "2024-01-01T24:00:00Z", "2024-01-01T00:00:00+0530", "soon"]),
)


@pytest.mark.integration
@seeded
@given(cell=spelled_times)
def test_any_time_is_read_as_a_file_would_be_or_refused_where_that_finds_none(cell):
    source = Source(time_zone="Asia/Tokyo")
    expected = times.parse(pl.Series([str(cell)]), source).to_list()
    rows = request([{"time": cell}], source)
    if expected == [None]:
        with pytest.raises(RequestError, match=r"rows\[0\].time"):
            rows.times("time")
    else:
        assert rows.times("time") == expected


def test_a_configured_time_format_applies_to_numbers_too():
    rows = request([{"hour": 14102103}, {}], Source(time_format="%y%m%d%H"))
    assert rows.times("hour") == [datetime(2014, 10, 21, 3, tzinfo=UTC), None]
