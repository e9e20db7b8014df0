"""`clickgate run` on the Criteo sample, from the raw file to a champion, against the latest release.

Their AUC comes from one more run, without the sample's last rows.
"""

import gzip
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.peers import release
from clickgate.runtime.children import clickgate_command

SAMPLE = harness.REAL_LOGS / "criteo" / "train.tsv.gz"
_TEST_SHARE = 0.15


def against_release(rounds: int = 3) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="clickgate-job-") as name:
        folder, lines = Path(name), gzip.decompress(SAMPLE.read_bytes()).splitlines(keepends=True)
        cut = round(len(lines) * (1 - _TEST_SHARE))
        (folder / "early.tsv").write_bytes(b"".join(lines[:cut]))
        (folder / "late.tsv").write_bytes(b"".join(lines[cut:]))
        ours = {"PYTHONPATH": str(release.REPOSITORY), "PYTHONDONTWRITEBYTECODE": ""}
        sides = {"clickgate": ours, "release": release.unpack(folder / "source")}
        aucs = {}
        for side, variables in sides.items():  # this also compiles the kernels
            root = _run(folder, variables, folder / "early.tsv")
            aucs[side] = _command(root, variables, "evaluate", folder / "late.tsv")["auc"]
        jobs = {side: partial(_run, folder, variables, SAMPLE) for side, variables in sides.items()}
        return {"seconds": harness.interleaved(jobs, rounds=rounds, warm_up=False), "auc": aucs}


def _run(folder: Path, variables: dict[str, str], log: Path) -> Path:
    root = Path(tempfile.mkdtemp(dir=folder))
    _command(root, variables, "init", ".", "--preset", "criteo")
    harness.check(_command(root, variables, "run", log)["champion"], "the job did not end with a champion")
    return root


def _command(root: Path, variables: dict[str, str], *arguments: object) -> Any:
    command = clickgate_command("--json", *arguments)
    done = subprocess.run(command, cwd=root, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)
