"""Each real log, from `init --from` to `predict`, with no setting changed."""

import gzip
import json
import re
import subprocess
import sys

import polars as pl
import pytest

from clickgate.ingestion.inference import Hints, infer

pytestmark = pytest.mark.integration
KUAIRAND_OUTCOMES = {
    *("is_like", "is_follow", "is_comment", "is_forward", "is_hate", "is_profile_enter"),
    *("long_view", "play_time_ms", "profile_stay_time", "comment_stay_time"),
}
# One feature, the smell, settles every row of its holdout. No check can tell that from a leak, so it is held.
MUSHROOMS = "formats/libsvm_agaricus_train.txt.gz"
# The file, its rows, and whether it is large enough that the gate must pass it.
LOGS = [
    ("formats/libffm_criteo_small_train.txt.gz", 200, False),
    (MUSHROOMS, 6_513, True),
    ("formats/vw_0002.dat.gz", 1_000, False),
    ("avazu/train.csv.gz", 7_990, False),
    ("kuairand/log.csv.gz", 185_061, True),
    ("criteo/train.tsv.gz", 109_711, True),
]


def fields_of(proposal):
    columns = proposal.settings["columns"]
    return {name for kind in ("numeric", "categorical", "multi") for name in columns.get(kind, ())}


def test_kuairand_is_inferred_without_any_outcome_column(shared_data):
    proposal = infer(str(shared_data / "kuairand/log.csv.gz"), Hints())
    columns = proposal.settings["columns"]
    assert (columns["label"], columns["time"]) == ("is_click", "time_ms")
    assert set(proposal.left_out) >= KUAIRAND_OUTCOMES
    assert fields_of(proposal) == {"user_id", "video_id", "tab", "hourmin", "duration_ms"}
    assert {"user_id", "video_id"} <= set(columns["categorical"])


def test_kuairands_strong_leaks_are_found_when_renamed(shared_data, tmp_path):
    log = pl.read_csv(gzip.decompress((shared_data / "kuairand/log.csv.gz").read_bytes()))
    log.rename({"long_view": "alpha", "play_time_ms": "beta"}).write_parquet(tmp_path / "log.parquet")
    left_out = infer(str(tmp_path / "log.parquet"), Hints()).left_out
    assert "suspiciously well" in left_out["alpha"]
    assert "suspiciously well" in left_out["beta"]


def clickgate(*arguments):
    command = [sys.executable, "-m", "clickgate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows", "must_pass"), LOGS)
def test_real_log_goes_from_init_to_predict(shared_data, tmp_path, name, rows, must_pass):
    log, root = shared_data / name, tmp_path / "workspace"
    assert clickgate("init", root, "--from", log).returncode == 0

    ran = clickgate("-C", root, "run", log, "--json")
    assert ran.returncode in (0, 3), ran.stderr[-3000:]
    result = json.loads(ran.stdout)
    print(result["summary"])
    assert (result["rows"], result["quarantined"]) == (rows, 0)
    assert result["reason"]
    if name == MUSHROOMS:
        assert re.findall(r"^- (?!pass)(\w+: \w+)", result["summary"], re.MULTILINE) == ["held: Outcomes"]
    else:
        assert result["verdict"] == "pass" or not must_pass
    assert result["champion"] == (result["version"] if result["verdict"] == "pass" else None)

    version = [] if result["champion"] else ["--version", result["version"]]
    predicted = clickgate("-C", root, "predict", log, *version)
    assert predicted.returncode == 0, predicted.stderr[-3000:]
    scores = pl.Series(predicted.stdout.split()).cast(pl.Float64)
    assert len(scores) == rows
    assert scores.is_finite().all()
    assert scores.n_unique() > 1
