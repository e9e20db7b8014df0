"""`derived`: what an expression may read, what it gives, and how a wrong one is refused."""

from datetime import UTC, datetime
from functools import reduce
from itertools import pairwise

import polars as pl
import pytest

from clickgate.config.loading import validate_config
from clickgate.config.schema import Schema
from clickgate.errors import InputError
from clickgate.features.stages import derive, stages
from clickgate.ingestion.values.cells import conform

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


def nested(form, times):
    return reduce(lambda sql, _: form.format(sql), range(times), "site")


def chained(form, times):
    """`x`, the last of so many expressions that each read the one before."""
    names = ["site", *(f"step{number}" for number in range(times - 1)), "x"]
    return {name: form.format(before) for before, name in pairwise(names)}


PAST_A_LIMIT = {
    "nested nullif": (nested("nullif({}, 'a')", 25), "parts"),
    "nested nullif of constants": (nested("nullif({}, 'a')", 25).replace("site", "'b'"), "parts"),
    "nested split_part": (nested("split_part({}, 'a', 1)", 25), "parts"),
    "nested between": (nested("({} between true and true)", 25), "parts"),
    "nested case": (nested("case {} when 'a' then 'b' when 'b' then 'a' end", 25), "parts"),
    "nested left": (nested("left({}, price::int)", 14), "parts"),
    "nested dates": (nested("date({})", 25), "name of a type"),
    "nested brackets": (nested("({})", 5_000), "brackets"),
    "a long sum": ("+".join("a" * 20_000), "deep"),
    "a long case": (f"case {'when price > 1 then 1 ' * 3_000} end", "deep"),
    "a long list of columns": (f"site in ({', '.join(['site'] * 5_000)})", "deep"),
    "a long text": (f"'{'a' * 200_000}'", "characters"),
    "a huge repeat": ("repeat(site, 1000000000)", "copies of 'site'"),
    "a huge repeat of a constant": ("length(repeat('a', 1e12)) > 0", "characters"),
    "nested repeats": (nested("repeat({}, 30)", 2), "copies"),
    "a repeat that a row decides": ("repeat(site, price::int)", "plain number"),
    "a huge padding": ("lpad(site, 2000000000, 'x')", "characters"),
    "a huge width": ("printf('%2000000000d', price::int)", "characters"),
    "a huge series": ("array_length(generate_series(1, 10000000000))", "characters"),
    "a series that a row decides": ("array_length(range(price::int))", "plain number"),
    "growing replacements": (nested("regexp_replace({}, '.', 'aaaaaaaaaa', 'g')", 12), "copies"),
    "a replacement that a row decides": ("replace(site, 'a', site)", "in quotes"),
    "chained joins": (chained("{0} || {0}", 40), "copies of 'site'"),
    "chained sums of text": (chained("{0} + {0}", 40), "copies of 'site'"),
    "chained separators": (chained("concat_ws('-', {0}, {0})", 40), "copies of 'site'"),
    "many ways to one expression": (
        {f"{side}{n}": f"p{n - 1} * q{n - 1}" if n else "price" for side in "pq" for n in range(24)}
        | {"x": "p23"},
        "ways",
    ),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_an_expression_past_a_limit_is_refused_before_it_is_run(case, monkeypatch):
    derived, words = PAST_A_LIMIT[case]
    monkeypatch.setattr(pl.LazyFrame, "sql", lambda *_: pytest.fail("Polars was given it"))
    with pytest.raises(InputError, match=rf"derived\.\w+: .*{words}"):
        schema_with(derived if isinstance(derived, dict) else {"x": derived})


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (" + ".join(["price"] * 300), "600"),
        (f"case site {' '.join(f'when {str(n)!r} then {n % 7}' for n in range(300))} end", "3"),
        (f"site in ({', '.join(repr(str(n)) for n in range(5_000))})", "true"),
        (nested("replace({}, '1', '2')", 10), "20"),
        (nested("lower(trim({}))", 10), "10"),
        (" + ".join(f"(site like '{n}%')::int" for n in range(50)), "2"),
        ("concat_ws('/', lpad(site, 4, '0'), repeat('-', 3), printf('%03d', price::int))", "0010/---/002"),
    ],
    ids=lambda value: value[:20],
)
def test_a_large_expression_within_the_limits_gives_its_value(sql, expected):
    assert values(schema_with({"x": sql}), site=["10"], price=[2.0]) == [expected]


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
