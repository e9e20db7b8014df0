"""The compiled library, called as C would call it, against the model that it was made from."""

import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from clickgate.errors import ClickgateError
from clickgate.scoring.library import bundle, cpus, folder, linking
from clickgate.scoring.library.calling import Library
from clickgate.scoring.library.layout_kernel import AT_FORMAT, Status
from tests.scoring.library.models import Sample, encoded, usual_rows

pytestmark = pytest.mark.integration

FILES = Path(folder.__file__).parent / "files"
BLANKS = [None, "", " ", "NULL", " N/A\t", "\\N"]
ODD = {
    "price": [
        *(
            "5",
            " 5 ",
            "+5",
            "-5",
            "5.",
            ".5",
            "1e3",
            "1E-2",
            "1e400",
            "1e-400",
            "-",
            "\u2014",
            "0",
            "-0.0",
            "007",
        ),
        *("0.1000000000000000055511151231257827", "123456789012345678901234567890", "1.7976931348623157e308"),
        *("$1.28", "-$1,234.5", "59.4%", "12 €", "£3", "1,234,567", "\u00a03\u3000"),
    ],
    "site": [
        *(
            "never seen",
            " a ",
            "\u2003a\u00a0",
            "7.0",
            "7.000",
            "-7.0",
            "007.0",
            "7.50",
            ".0",
            "-.0",
            "a.0",
            "0",
            "70",
        ),
        *(
            "True",
            "TRUE",
            "False",
            "FALSE",
            "tRUE",
            "Nul",
            "NULLs",
            "Köln ",
            "x" * 8,
            "x" * 9,
            "x" * 100_000,
            "a\0",
        ),
    ],
    "tags": [
        *(
            "a",
            "a,b",
            " a , b ,",
            ",",
            "a,NULL,7.0,True",
            "[]",
            "['a', 'b']",
            '["a b","7"]',
            "[a, b]",
            "{a,b}",
        ),
        *(
            "[1 2 7]",
            "[1, 2]",
            "['a', None]",
            "['a,b']",
            "[a",
            "[[a]]",
            '{"a": 1}',
            "['[a]']",
            ",".join("ab" * 300),
        ),
    ],
    "look": ["1 2 3", "[1, 2, 3]", "(1;2|3)", "{ 1  2 3 }", "1 2", "1,2,3,4", "[]", "0 0 0", "1e30 0 -1e30"],
    "pairs": ["a", "a:1 b:-2.5", "a:b:3", "a:0", "a:x b", "a: b", ":2", "a:1e39 b", "  a:2\tb  "],
}
UNREADABLE = {
    "price": ["abc", "1,234", "1.2.3", "1e", "--5"],
    "look": ["1,,2", "1 x 3", "1,2,3,"],
    "tags": [r'["a\"b"]'],
}


@pytest.fixture(scope="module")
def library(native_library):
    return Library(native_library)


@pytest.fixture(scope="module", params=["buckets", "log_squared", "hashed"])
def sample(request, tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("sample"), request.param)


@pytest.fixture
def opened(library, sample):
    with library.opened(sample.bundle, sample.names) as model:
        yield model


@pytest.mark.parametrize("rows", [1, 3, 17, 64, 65, 200])
@pytest.mark.parametrize("shared", [(), ("user", "tags", "price"), ("site", "look", "pairs")], ids="+".join)
def test_candidates_under_a_context_get_the_model_s_scores(sample, opened, rows, shared):
    texts = usual_rows(rows, seed=rows)
    texts["price"][1::5] = [None] * len(texts["price"][1::5])
    given = texts | {name: texts[name][:1] for name in shared}
    scores, result = opened.score(encoded(given), rows)
    expected = sample.expected(texts | {name: texts[name][:1] * rows for name in shared})
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-6)
    assert (result.version, result.unreadable, result.degraded) == (b"v1", 0, 0)
    assert rows == 1 or expected.std() > 1e-4


@pytest.mark.parametrize("name", ODD)
def test_odd_values_mean_what_they_mean_in_a_log(sample, opened, name):
    cells = [*BLANKS, *ODD[name]]
    texts = {key: own * len(cells) for key, own in usual_rows(1).items()} | {name: cells}
    scores, result = opened.score(encoded(texts), len(cells))
    wrong = np.flatnonzero(np.abs(scores[:, 0] - sample.expected(texts)) > 1e-6)
    assert ([cells[place] for place in wrong], result.unreadable) == ([], 0)


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_value_that_cannot_be_read_is_missing_and_counted(sample, opened, name):
    count = len(UNREADABLE[name])
    scores, result = opened.score(encoded(usual_rows(1) | {name: UNREADABLE[name]}), count)
    np.testing.assert_allclose(
        scores[:, 0], sample.expected(usual_rows(1) | {name: [None]}).item(), atol=1e-6
    )
    assert result.unreadable == count


def test_numbers_may_come_as_doubles(sample, opened):
    texts, numbers = (
        usual_rows(4) | {"price": ["2.5", None, None, "-1e9"]},
        np.array([2.5, np.nan, np.inf, -1e9]),
    )
    scores, _ = opened.score(encoded(texts) | {"price": numbers}, 4)
    np.testing.assert_allclose(scores[:, 0], sample.expected(texts), atol=1e-6)
    assert opened.score({"site": numbers}, 4)[1].unreadable == 2


def test_fuzzed_cells_are_read_as_in_a_log_or_else_counted_as_unreadable(sample, opened):
    chance, pieces = random.Random(0), [*"0177..,,-+e ab:|$%", "\u00a0", "é", "NULL", "True"]
    for name in sample.names:
        cells = ["".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(1_500)]
        usual = usual_rows(1)
        expected = sample.expected({key: own * len(cells) for key, own in usual.items()} | {name: cells})
        found = [opened.score(encoded(usual | {name: [cell]}), 1) for cell in cells]
        misread = [
            cell
            for cell, right, (score, result) in zip(cells, expected, found, strict=True)
            if abs(score.item() - right) > 1e-6 and not result.unreadable
        ]
        assert (name, misread) == (name, [])


def test_long_lists_are_scored_in_smaller_tiles_and_too_long_a_row_is_refused(sample, opened):
    texts = usual_rows(70) | {"tags": [",".join("ab"[row % 2] * 9_000) for row in range(70)]}
    np.testing.assert_allclose(opened.score(encoded(texts), 70)[0][:, 0], sample.expected(texts), atol=1e-5)
    with pytest.raises(ClickgateError, match="too many values"):
        opened.score({"tags": [b"a," * (bundle.MOST_VALUES + 1)]}, 1)


def test_mistakes_in_a_call_are_named(library, sample, opened):
    with pytest.raises(ClickgateError, match="count is not 0, 1 or the number of rows"):
        opened.score({"site": [b"a", b"b"]}, 3)
    for columns, objectives, cause in (
        (["other"], [], "none of the columns"),
        (["site"], ["like"], "objectives named"),
    ):
        with pytest.raises(ClickgateError, match=cause), library.opened(sample.bundle, columns, objectives):
            pass
    with library.opened(sample.bundle, ["other", "SITE"], ["y"]) as model:
        assert model.score({"SITE": [b"a"]}, 1)[0] == opened.score({"site": [b"a"]}, 1)[0]


def test_a_bad_file_is_refused_and_the_old_one_goes_on(library, sample, tmp_path):
    good, chance, row = sample.bundle.read_bytes(), random.Random(0), encoded(usual_rows(1))
    newer = good[: 8 * AT_FORMAT] + b"\x09" + good[8 * AT_FORMAT + 1 :]
    wider = Sample(tmp_path, "buckets", lanes=16).bundle.read_bytes()
    files = [
        (b"", "not a clickgate"),
        (b"a,b\n" * 99, "not a clickgate"),
        (newer, "newer"),
        (wider, "another --cpu"),
    ]
    files += [(good[: chance.randrange(8, len(good))], "cut short") for _ in range(100)]
    for place in (*range(64), *(chance.randrange(len(good)) for _ in range(400))):
        files.append(
            (good[:place] + bytes([good[place] ^ 1 << chance.randrange(8)]) + good[place + 1 :], "bundle")
        )
    path = Path(shutil.copy(sample.bundle, tmp_path / "live"))
    with library.opened(path, sample.names) as model:
        before = model.score(row, 1)[0]
        for content, cause in files:
            path.write_bytes(content)  # over the very file that is open
            with pytest.raises(ClickgateError, match=cause):
                library.call("reload", model.handle, bytes(path))
            assert model.score(row, 1)[0] == before
        for absent in (tmp_path / "none", tmp_path):
            with pytest.raises(ClickgateError, match="cannot be read"):
                library.call("reload", model.handle, bytes(absent))


def test_the_header_lists_the_statuses_and_the_library_needs_only_libc(native_library):
    assert re.findall(r"^ +CLICKGATE_(\w+)", (FILES / "clickgate.h").read_text(), re.MULTILINE) == [
        s.name for s in Status
    ]
    subprocess.run(
        ["cc", "-shared", "-Wl,--no-undefined", "-o", os.devnull, native_library, "-lm"], check=True
    )
    listed = subprocess.run(
        ["nm", "-g", "--defined-only", native_library], capture_output=True, text=True
    ).stdout
    assert sorted(listed.split()[2::3]) == [
        f"clickgate_{name}" for name in ("close", "message", "open", "reload", "score")
    ]


def built(source, library, target):
    command = ["cc", "-O1", "-g", "-pthread", "-I", FILES, "-o", target, source, library, "-lm"]
    subprocess.run(command, check=True)
    return target


@pytest.mark.parametrize("calls", [4_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_calls_across_a_hundred_swaps_fail_none_and_leak_nothing(native_library, tmp_path, calls):
    program = built(Path(__file__).with_name("swapping.c"), native_library, tmp_path / "swapping")
    bundles = [
        Sample(tmp_path, kind, version).bundle for kind, version in (("buckets", "v1"), ("hashed", "v2"))
    ]
    valgrind = [
        "valgrind",
        "--quiet",
        "--fair-sched=yes",
        "--error-exitcode=9",
        "--leak-check=full",
        "--errors-for-leak-kinds=all",
    ]
    for prefix, count, threads in ((valgrind, calls, 4), ([], 1_000_000, 4), ([], 300_000, 300)):
        done = subprocess.run(
            [*prefix, program, *bundles, str(count), str(threads)], capture_output=True, text=True
        )
        assert (done.returncode, done.stdout) == (0, f"{count} calls, 100 swaps\n"), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v4"])
def test_another_cpu_s_library_scores_alike_or_says_what_is_lacking(native_library, tmp_path, level):
    cpu, texts = cpus.named(level), usual_rows(50)
    program = built(FILES / "score.c", linking.object_file(cpu, native_library.parent), tmp_path / "score")
    sample = Sample(tmp_path, "buckets", lanes=cpu.lanes)
    given = {"input": "\n".join(map("\t".join, [list(texts), *zip(*texts.values(), strict=True)]))}
    given |= {
        "env": os.environ | {"CLICKGATE_BUNDLE": str(sample.bundle)},
        "capture_output": True,
        "text": True,
    }
    if cpus.runs_here(cpu):
        printed = subprocess.run([program], **given).stdout
        np.testing.assert_allclose(np.array(printed.split(), float), sample.expected(texts), atol=1e-6)
    if cpu.lanes == 16:  # valgrind's CPU has no AVX-512
        done = subprocess.run(["valgrind", "--quiet", program], **given)
        assert (done.returncode, "This CPU lacks instructions of x86-64-v4" in done.stderr) == (1, True)
