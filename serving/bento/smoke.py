"""Before a promotion, the built Bento must return the scores that the gate judged."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from clickgate.config.schema import SCORE
from clickgate.errors import ClickgateError, RefusedError
from clickgate.folders import CORE
from clickgate.registry import verdicts, versions
from clickgate.runtime.progress import say
from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE
from clickgate.serving.bento import packaging, process
from clickgate.storage.workspace import Workspace

TOLERANCE = 1e-5
_ROWS_PER_REQUEST = 50


def build_and_try(workspace: Workspace, version: str, *, pinned: bool = False) -> str:
    """The tag of the version's Bento. Raises if the Bento must not be served."""
    say(f"Packaging {version} and trying its Bento")
    tag = packaging.build(workspace, version, pinned=pinned)
    smoke_test(workspace, version, tag)
    return tag


def smoke_test(workspace: Workspace, version: str, tag: str) -> None:
    judged = verdicts.latest(workspace, version)
    if judged is None:
        raise RefusedError(f"{version} has no verdict, so there are no scores to hold its Bento to.")
    probe = pl.read_parquet(workspace.files.read(judged.probe))
    if probe.is_empty():
        raise RefusedError(f"The verdict on {version} kept no rows to try its Bento on; train again.")
    fields = versions.get(workspace, version).manifest.log_schema.fields
    rows = pl.DataFrame([probe[field.name] for field in fields])
    try:
        scores = _served_scores(workspace, version, tag, rows)
    except (ClickgateError, httpx.HTTPError) as error:
        raise RefusedError(f"The Bento {tag} failed its smoke test. {error}") from None
    judged_scores = probe[SCORE].to_numpy()
    if not np.allclose(scores, judged_scores, rtol=TOLERANCE, atol=TOLERANCE):
        gap = np.abs(scores - judged_scores).max()
        raise RefusedError(f"The Bento {tag} failed its smoke test: it is {gap:.2g} off the gate's scores.")


def _served_scores(workspace: Workspace, version: str, tag: str, rows: pl.DataFrame) -> np.ndarray:
    token = secrets.token_hex(16)
    variables = {environment.TRIAL: version, environment.WORKERS: "1", TOKEN_VARIABLE: token}
    scores = []
    with (
        _with_compiled_kernels(packaging.folder(workspace, tag)) as bento,
        process.running(workspace, bento=bento, variables=variables) as url,
        httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as client,
    ):
        for some in rows.iter_slices(min(_ROWS_PER_REQUEST, workspace.config.serving.max_rows)):
            reply = client.post(f"{url}/predict", json={"rows": some.to_dicts()})
            if not reply.is_success or reply.json()["version"] != version:
                raise ClickgateError(f"/predict answered {reply.status_code}: {reply.text[:300]}")
            scores += reply.json()["scores"]
    return np.array(scores, dtype=np.float64)


@contextmanager
def _with_compiled_kernels(bento: Path) -> Iterator[Path]:
    """A copy of the Bento beside this machine's numba cache, which numba uses only for identical source."""
    with tempfile.TemporaryDirectory(prefix="clickgate-smoke-") as scratch:
        copy = shutil.copytree(bento, Path(scratch) / "bento")
        for cached in CORE.glob("*/__pycache__/*.nb[ic]"):
            target = copy / "src" / cached.relative_to(CORE.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(cached, target)
        yield copy
