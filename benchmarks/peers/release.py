"""The latest release, as a peer: its source comes from git, and runs on the libraries that are installed."""

import io
import subprocess
import tarfile
from pathlib import Path

from benchmarks.harness import check

COMMIT = "e266d6c"
REPOSITORY = Path(__file__).resolve().parents[2]


def unpack(folder: Path) -> dict[str, str]:
    """Returns the environment under which `python -m clickgate`, outside this repository, is that release."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=REPOSITORY, capture_output=True)
    check(not archive.returncode, f"git does not have commit {COMMIT}; use a full clone")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
