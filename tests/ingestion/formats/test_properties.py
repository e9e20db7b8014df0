"""Seeded properties of the readers. Blocks are made tiny, so that rows straddle their edges."""

import json
import tempfile
from unittest import mock

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickgate.config.loading import validate_config
from clickgate.config.source import Source
from clickgate.ingestion import formats
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.formats import lines
from clickgate.ingestion.rows import Roles, RowTyper
from clickgate.ingestion.values import cells
from clickgate.ingestion.values.chunks import LINE, TEXT, Request
from tests.ingestion.files import as_csv, bad_rows, deliver, new_workspace, stored

seeded = settings(derandomize=True, deadline=None, database=None)
texts = st.text(st.sampled_from("ab7 ,;|\t\"'\n\\é漢"), max_size=8)
words = st.sampled_from((*cells.MISSING, *cells.BOOLEANS))
block_sizes = st.integers(1, 200)
BAD = {"label": {"click": "maybe"}, "number": {"price": "1.2.3"}, "id": {"key": ""}}
WRITERS = {
    "csv": as_csv,
    "tsv": lambda rows: as_csv(rows, delimiter="\t", lineterminator="\r\n"),
    "jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
}


def chunks_of(content, block, source):
    with tempfile.NamedTemporaryFile() as file, mock.patch.object(lines, "_BLOCK_CHARACTERS", block):
        file.write(content.encode())
        file.flush()
        return list(formats.read(deliveries.find([file.name])[0], Request(source)))


@pytest.mark.integration
@settings(seeded, max_examples=100)
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=12), st.sampled_from(",;\t|"), block_sizes)
def test_whatever_a_csv_writer_writes_is_read_back(pairs, separator, block):
    rows = [{"n": f"r{number}", "a": a, "b": b} for number, (a, b) in enumerate(pairs)]
    source = Source(separator=separator, encoding="utf-8", header=("n", "a", "b"))
    chunks = chunks_of(as_csv(rows, delimiter=separator), block, source)
    assert not any(chunk.broken.height for chunk in chunks)
    assert pl.concat(chunk.rows for chunk in chunks).select("n", "a", "b").fill_null("").to_dicts() == rows


@settings(seeded, max_examples=120)
@given(
    st.lists(st.text(st.sampled_from('1 a:,|"{}.-'), max_size=12), min_size=1, max_size=10),
    st.sampled_from(["csv", "jsonl", "libsvm", "libffm", "vw"]),
    block_sizes,
)
@pytest.mark.integration
def test_any_line_of_junk_is_a_row_or_a_bad_row_exactly_once(junk, form, block):
    source = Source(format=form, separator=",", encoding="utf-8", header=("x", "y"))
    chunks = chunks_of("".join(f"1{line}\n" for line in junk), block, source)
    seen = []
    for frame in (frame for chunk in chunks for frame in (chunk.rows, chunk.broken)):
        for line, text in frame.select(LINE, TEXT).rows():
            seen += range(line, line + text.count("\n") + 1)
    assert sorted(seen) == list(range(1, len(junk) + 1))


@settings(seeded, max_examples=20)
@given(
    st.lists(
        st.lists(
            st.tuples(st.integers(1, 15), st.sampled_from([None, None, None, *BAD]), texts), max_size=12
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(list(WRITERS)),
    st.sampled_from([0.0, 0.3, 1.0]),
)
@pytest.mark.integration
def test_rows_in_equal_stored_plus_duplicates_plus_quarantined(files, form, share):
    columns = {"id": "key", "time": None, "numeric": ["price"], "categorical": ["city"], "multi": []}
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(lines, "_BLOCK_CHARACTERS", 90):
        workspace = new_workspace(folder, columns, source={"max_bad_share": share})
        known = {}
        for number, drawn in enumerate(files):
            drawn = [(100 + number, None, "x"), *drawn]
            rows = [
                {"key": k, "click": 1, "price": k, "city": c} | BAD.get(fault, {}) for k, fault, c in drawn
            ]
            result = deliver(workspace, WRITERS[form](rows), f"{number}.log")
            assert result.rows + result.duplicates + result.quarantined == len(rows)

            faults = sum(fault is not None for _, fault, _ in drawn)
            assert len(bad_rows(workspace, result)) == faults
            assert result.refused == (faults > share * len(rows))
            if not result.refused:
                known.update({str(key): key for key, fault, _ in drawn if fault is None})
        found = stored(workspace)
        assert (found.sort("_time").select("_id", "price").rows() if known else found.rows()) == list(
            known.items()
        )


@pytest.mark.integration
@settings(seeded, max_examples=200)
@given(st.lists(st.none() | st.text("7.0, -NAa\u00a0", max_size=4) | words, min_size=1, max_size=3))
def test_the_fast_paths_for_clean_columns_agree_with_the_rules(values):
    config = validate_config({"columns": {"label": "y", "categorical": ["one"], "multi": ["many"]}})
    schema = config.log_schema
    chunk = pl.DataFrame({LINE: 1, TEXT: "", "one": values, "many": values}).cast({"one": str, "many": str})
    typed = RowTyper(Roles(schema.fields), config, schema)(chunk).select("one", "many")
    assert typed.equals(chunk.select(cells.conform(chunk.schema, schema.fields, schema)))
