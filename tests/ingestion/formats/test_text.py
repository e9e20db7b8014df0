"""Text files: their format, separator, quotes, encoding and packing."""

import bz2
import io
import lzma
import random
import tarfile
import zipfile

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import parse_config
from clickgate.errors import InputError
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.storing import ingest
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import bad_rows, counts, deliver, new_workspace, stored
from tests.ingestion.samples import (
    CLICKS,
    LISTS,
    LOG,
    SITES,
    SIZE,
    drawn,
    ingested,
    lines,
    proposed,
    read,
    saved,
    warnings_of,
)

CSV = LOG.write_csv().encode()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(mode):
    buffer, member = io.BytesIO(), tarfile.TarInfo("log.csv")
    member.size = len(CSV)
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        archive.addfile(member, io.BytesIO(CSV))
    return buffer.getvalue()


def pairs(rows):
    return [{pair["name"]: round(pair["value"], 3) for pair in cell} for cell in rows["features"].to_list()]


@pytest.mark.parametrize("header", ["click\tuser_id\tgenres\n", ""])
def test_a_tsv_with_bars_in_a_cell_is_a_table(tmp_path, header):
    text = lines("{click}\t{user}\t{genres}", user=[n % 7 for n in range(SIZE)], genres=map("|".join, LISTS))
    assert read(saved(tmp_path, header + text))[:, -1].to_list() == LISTS


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    queries = ["lamp"] * 100 + ['"oak table'] + ["desk"] * 59 + ['tv 55"'] + ["lamp"] * 79
    path = saved(tmp_path, "click\tsite\tquery\n" + lines("{click}\t{site}\t{query}", query=queries))
    assert proposed(path).warnings[0].startswith("1 of 240 rows cannot be read, first line 102")
    workspace, result = ingested(path)
    assert (counts(result), list(bad_rows(workspace, result))) == ((239, 0, 1), [102])
    assert read(path, source={"quotes": "none"})["query"].to_list() == queries


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_with_stray_quotes_and_separators_each_line_is_stored_a_duplicate_or_quarantined(tmp_path, separator):
    chance, text = random.Random(separator), separator.join(["key", "click", "a", "b", "c"]) + "\n"
    for _ in range(3_000):
        cells = [chance.choice(["x", "y z", "7"]) for _ in range(3)]
        if chance.random() < 0.1:
            spoilt = chance.choice(['"{}', '{}"', '{}"x', '"{}"', '"{}' + separator, "{}" + separator, '"'])
            cells[chance.randrange(3)] = spoilt.format(chance.choice(cells))
        text += separator.join([str(chance.randrange(5_000)), chance.choice("01"), *cells]) + "\n"
    columns = {"id": "key", "time": None, "numeric": [], "categorical": ["a", "b", "c"], "multi": []}
    workspace = new_workspace(tmp_path, columns, source={"max_bad_share": 1})
    result = deliver(workspace, text)
    assert sum(counts(result)) == 3_000
    assert min(counts(result)) > 100
    assert stored(workspace).height == result.rows


def test_backslash_quotes_are_refused_with_the_setting_that_reads_them(tmp_path):
    titles = drawn(lambda chance: chance.choice(["desk", 'tv 55" wide', 'a\\b, "c"']))
    escaped = ['"{}"'.format(title.replace("\\", "\\\\").replace('"', '\\"')) for title in titles]
    path = saved(tmp_path, "click,title\n" + lines("{click},{title}", title=escaped))
    with pytest.raises(InputError, match=r"rows cannot be read, first line \d.*source\.quotes to backslash"):
        proposed(path)
    assert read(path, source={"quotes": "backslash"})["title"].to_list() == titles


@pytest.mark.parametrize(
    "content",
    [("click,site\n" + lines("{click},Köln{site}")).encode("cp1252"), CSV.replace(b"s1", b"caf\xe9", 1)],
    ids=["cp1252", "one bad byte"],
)
def test_an_encoding_other_than_utf_8_is_named_by_init_and_ingest(tmp_path, content):
    path = saved(tmp_path, content)
    for warning in (proposed(path).summary(), warnings_of(ingested(path)[1])):
        assert "read as Windows-1252; set source.encoding" in warning


@pytest.mark.parametrize(
    ("city", "encoding"), [("Казань", "cp1251"), ("キャンペーン", "cp932"), ("北京市", "gbk")]
)
def test_text_that_windows_1252_would_garble_is_refused_but_still_scored_as_before(tmp_path, city, encoding):
    path = saved(tmp_path, ("click,site\n" + lines("{click}," + city + "{site}")).encode(encoding))
    with pytest.raises(InputError, match=r"Set source\.encoding"):
        proposed(path)
    if encoding != "cp932":  # It has bytes that Windows-1252 lacks.
        config = parse_config("columns: {label: click, categorical: [site]}")
        rows = pl.concat(read_for_scoring(path, config, config.log_schema))
        assert rows["site"][0] == city.encode(encoding).decode("cp1252") + SITES[0]


def test_utf_8_and_a_given_encoding_need_no_warning(tmp_path):
    text = "click,site\n" + lines("{click},Казань{site}")
    for encoding, source in (("utf-8", {}), ("cp1251", {"encoding": "cp1251"})):
        path = saved(tmp_path, text.encode(encoding))
        assert proposed(path, source).warnings == []
        assert read(path, source=source)["site"][0] == f"Казань{SITES[0]}"


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, lambda raw: zipped(log=raw, __MACOSX=b"x")])
def test_bz2_xz_and_zip_are_read_and_a_truncated_one_is_refused(tmp_path, pack):
    assert read(saved(tmp_path, pack(CSV)))["site"].to_list() == SITES
    with pytest.raises(InputError, match="truncated or damaged"):
        proposed(saved(tmp_path, pack(CSV)[:-30]))


REFUSED = {
    "tar": (tarred("w"), "unpack it"),
    "tar.gz": (tarred("w:gz"), "unpack it"),
    "a zip of two": (zipped(a=CSV, b=CSV), "holds 2 files; unpack it"),
    "xlsx": (zipped(**{"[Content_Types].xml": b"", "sheet": b""}), "save it as CSV"),
    "a short header": ("click,site\n" + lines("7,{click},{site}"), "2 names but 3 cells"),
    "an unknown separator": (lines("{click}~{site}"), "source.separator"),
    "bandit labels": (lines("1:{click}:0.5 | {site}"), "line 1 .* simple labels"),
    "bandit actions": (lines("shared |u {site}\n0:{click}:0.5 |a x\n|a y\n"), "simple labels"),
    "cost-sensitive labels": (lines("1:{click} 2:0.5 | {site}"), "simple labels"),
    "libsvm without labels": (lines("1:0.5 7:{click}"), "every row is a click"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, case):
    content, cause = REFUSED[case]
    with pytest.raises(InputError, match=cause):
        proposed(saved(tmp_path, content))


@pytest.mark.parametrize(("separator", "given"), [("::", None), (" ", None), ("   ", None), ("~", "~")])
def test_other_separators_are_found_or_can_be_given(tmp_path, separator, given):
    path = saved(tmp_path, lines(separator.join(["{click}", "{site}", "{site}"])))
    assert read(path, source={"separator": given})["column_3"].to_list() == SITES


def test_hives_text_format_has_lists(tmp_path):
    path = saved(tmp_path, lines("{click}\x01{site}\x01{tags}", tags=map("\x02".join, LISTS)))
    assert read(path)["column_3"].to_list() == LISTS


def test_a_first_row_with_an_exponent_is_no_header(tmp_path):
    rates = ["2e-05", *drawn(lambda chance: f"{chance.random():.4f}", size=SIZE - 1)]
    rows = read(saved(tmp_path, lines("{click},{rate},{site}", rate=rates)))
    assert rows["column_2"].to_list() == list(map(float, rates))


def test_numpys_labels_are_0_and_1(tmp_path):
    np.savetxt(tmp_path / "log", np.c_[CLICKS, drawn(random.Random.random)], delimiter=",")
    assert read(tmp_path / "log")["_label"].to_list() == CLICKS


def test_an_empty_label_is_no_click_only_by_the_setting_that_the_refusal_names(tmp_path, cli):
    path = saved(tmp_path, LOG.with_columns(pl.col("click").replace(0, None)))
    refused = cli("init", tmp_path / "w", "--from", path)
    assert (refused.exit_code, 'source.labels to {"": 0}' in refused.stderr) == (2, True)
    assert cli("init", tmp_path / "w", "--from", path, "--set", 'source.labels={"": 0}').exit_code == 0
    workspace = Workspace.open(tmp_path / "w")
    ingest(workspace.storage, workspace.config, [str(path)])
    assert stored(workspace)["_label"].to_list() == CLICKS


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{click},3:0.03,24:0.72", {"3": 0.03, "24": 0.72}),
        ("{click} |a :0.9 x :0.2 |b :0.1", {"a^0": 0.9, "a^x": 1, "a^1": 0.2, "b^0": 0.1}),
        ("{click} |u site:s3 age:0.5", {"u^site^s3": 1, "u^age": 0.5}),
        ("{click}:2 0:1 20:0.5", {"0": 1, "20": 0.5}),
    ],
    ids=["libsvm with commas", "nameless features", "text values", "label:weight"],
)
def test_dialects_of_sparse_formats_give_their_pairs(tmp_path, line, expected):
    rows = read(saved(tmp_path, lines(line)))
    assert (pairs(rows), rows["_label"].to_list()) == ([expected] * SIZE, CLICKS)
    assert set(rows["_weight"]) == {2 if ":2 " in line else 1}


def test_adding_up_the_values_of_a_libffm_field_is_warned_of(tmp_path):
    assert "adds up" in proposed(saved(tmp_path, lines("{click} 0:0:0.2 0:1:0.3 1:{site[1]}:1"))).warnings[0]
    assert proposed(saved(tmp_path, lines("{click} 0:0:1 0:1:1 1:{site[1]}:1"))).warnings == []


@pytest.mark.parametrize("text", ["a,b\nx,y\n,\nz,w\n\n", 'a\nx\n""\nz\n', "a\nx\n\nz\n"])
def test_an_empty_row_to_score_keeps_its_place(tmp_path, text):
    config = parse_config("columns: {label: click, categorical: [a, b]}")
    rows = pl.concat(read_for_scoring(saved(tmp_path, text), config, config.log_schema))
    assert rows["a"].to_list() == ["x", None, "z"]
