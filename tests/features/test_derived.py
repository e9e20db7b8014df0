"""`derived`: what an expression may read, what it gives, and how a wrong one is refused."""

from datetime import UTC, datetime

import polars as pl
import pytest

from clickgate.config.loading import validate_config
from clickgate.config.schema import Schema
from clickgate.errors import InputError
from clickgate.features.stages import derive, stages
from clickgate.logs.cells import conform

NOW = datetime(2026, 3, 1, 17, 30, tzinfo=UTC)
LISTED = {"numeric": ["price"], "categorical": ["site", "slot"], "multi": ["tags"]}


def schema_with(derived, kind="categorical", entities=None, **columns):
    roles = {"label": "click", "time": "when", "id": "id", "position": "slot", "weight": "weight"}
    listed = LISTED | {kind: [*LISTED.get(kind, ()), "x"]}
    settings = {"derived": derived, "columns": roles | listed | columns, "entities": entities or {}}
    return validate_config(settings).log_schema


def values(schema, **cells):
    rows = pl.DataFrame(cells)
    rows = rows.with_columns(conform(rows.schema, schema.log_fields, schema))
    return derive(rows, schema, schema.derived_fields, NOW)["x"].to_list()


@pytest.mark.parametrize(
    ("sql", "kind", "cells", "expected"),
    [
        ("extract(hour from time)", "categorical", {"_time": [NOW.replace(hour=3), None]}, ["3", "17"]),
        ('extract(hour from "when")', "numeric", {"site": ["a"]}, [17.0]),
        ("ln(price + 1)", "numeric", {"price": [0.0, -1.0, None]}, [0.0, None, None]),
        ("floor(price / 10)", "categorical", {"price": [25.0]}, ["2"]),
        ("price > 5", "numeric", {"price": [9.0, 1.0]}, [1.0, 0.0]),
        ("site in ('a', 'b')", "categorical", {"site": ["a", "c"]}, ["true", "false"]),
        ("array_contains(tags, site)", "numeric", {"tags": ["a,b", "a"], "site": ["b", "b"]}, [1.0, 0.0]),
        ("string_to_array(site, '.')", "multi", {"site": ["a.b"]}, [["a", "b"]]),
        ("7 -- a comment", "numeric", {"site": ["a", "b"]}, [7.0, 7.0]),
        # Columns that are listed nowhere, and so are stored as text.
        ("a + b", "numeric", {"a": ["9"], "b": ["10"]}, [19.0]),
        ("a || '/' || b", "categorical", {"a": ["007"], "b": ["x"]}, ["007/x"]),
        ("a::double > b::double", "numeric", {"a": ["9"], "b": ["10"]}, [0.0]),
        ("case when a = 'US' then b * 2 end", "numeric", {"a": ["US", "FR"], "b": ["2", "3"]}, [4.0, None]),
        ('"a ""b"""  || \'\'', "categorical", {'a "b"': ["c"]}, ["c"]),
    ],
)
def test_an_expression_gives_its_values(sql, kind, cells, expected):
    assert values(schema_with({"x": sql}, kind), **cells) == expected


def test_an_expression_reads_another_before_that_becomes_a_category():
    derived = {"x": "hour < 6", "hour": "extract(hour from time)"}
    schema = schema_with(derived, categorical=["slot", "hour", "x"])
    assert values(schema, _time=[NOW, NOW.replace(hour=5)]) == ["false", "true"]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("click + 1", "cannot read 'click'"),
        ("CLICK + 1", "cannot read 'CLICK'"),
        ("_label", "cannot read '_label'"),
        ("weight", "cannot read 'weight'"),
        ("slot || site", "holds the position"),
        ("id", "the row's id"),
        ("price - avg(price)", "other rows"),
        ("case when site = 'z' then total(price) end", "other rows"),
        ("lag(price) over (order by price)", "other rows"),
        ("count(*)", "other rows"),
        ("unnest(tags)", "other rows"),
        ("site in (select site from read_csv('sites.csv'))", "a table or a file"),
        ("columns('.*')", "name each column"),
        ("price; price", "one value"),
        ("price site", "one value"),
        ("random()", "another value each time"),
        ("now()", "another value each time"),
        ("current_date", "another value each time"),
        ("ln(price", "not a SQL expression"),
        ("sparkle(price)", "sparkle"),
        ("site + 1", r"try_cast\(site as double\)"),
        ("cast(site as int)", r"try_cast\(site as double\)"),
        ("a > b", "could be a number or text"),
        ("tags", "cannot be a categorical field"),
        ("x + 1", "reads itself"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_name(sql, words):
    with pytest.raises(InputError, match=rf"derived\.x: .*{words}"):
        schema_with({"x": sql})


def test_the_label_cannot_be_read_by_way_of_another_expression_or_be_replaced():
    with pytest.raises(InputError, match=r"derived\.y: it cannot read 'click'"):
        schema_with({"x": "y", "y": "click"})
    with pytest.raises(InputError, match=r"derived\.slot: that column has a role"):
        schema_with({"x": "1", "slot": "2"})


def test_a_row_on_which_an_expression_fails_is_reported_with_its_name():
    schema = schema_with({"x": "cast(price as smallint)"}, "numeric")
    with pytest.raises(InputError, match=r"derived\.x cannot be computed"):
        values(schema, price=[1e9])


def test_keys_and_expressions_are_computed_in_the_order_that_they_need():
    entities = {
        "pair": {"key": ["site", "maker"], "counts": {"window": ["1d", "7d"]}},
        "ad": {"key": "ad_id", "categorical": ["brand"]},
    }
    schema = schema_with(
        {"x": "pair_clicks_1d / pair_clicks_7d", "maker": "lower(brand)"}, "numeric", entities
    )
    order = [([f.name for f in stage.derived], [v.entity for v in stage.views]) for stage in stages(schema)]
    assert order == [([], ["ad"]), (["maker"], ["pair", "pair"]), (["x"], [])]
    assert Schema.model_validate_json(schema.model_dump_json()) == schema


@pytest.mark.parametrize(
    ("entities", "words"),
    [
        ({"a": {"key": "p", "categorical": ["q"]}, "b": {"key": "q", "categorical": ["p"]}}, "on itself"),
        (
            {"a": {"key": "site", "counts": {}}, "b": {"key": "x", "counts": {}}},
            "cannot depend on 'a_clicks'",
        ),
        ({"a": {"key": "site", "counts": {}, "recent": {"of": "price"}}}, r"recent\.of: list 'price'"),
        ({"a": {"key": "site", "counts": {}, "recent": {"of": "click"}}}, "label"),
    ],
)
def test_a_key_that_cannot_be_computed_is_refused(entities, words):
    with pytest.raises(InputError, match=words):
        schema_with({"x": "a_clicks > 0"}, entities=entities)


def test_rows_that_another_version_was_served_are_not_scored_under_another_definition():
    ours, same, other = (schema_with({"x": sql}) for sql in ("lower(site)", "lower(site)", "upper(site)"))
    assert ours.can_score_rows_of(same)
    assert not ours.can_score_rows_of(other)
