"""The smoke test: a model must give the gate's scores, and its Bento must find training's features."""

import logging
import secrets
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from clickgate.config import Config
from clickgate.config.loading import read_config
from clickgate.config.schema import SCORE, TIME
from clickgate.errors import ClickgateError, RefusedError
from clickgate.feature_repo.access import load_join_tools
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.views import views
from clickgate.registry import verdicts, versions
from clickgate.runtime.children import child, free_port
from clickgate.runtime.folders import CORE
from clickgate.scoring.model import CompiledModel
from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE
from clickgate.serving.bento import packaging, pinned, process, trial
from clickgate.serving.lookup.expiry import expired_rows
from clickgate.serving.requests.columns import held_position, to_frame
from clickgate.serving.warming import warmed_up
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

TOLERANCE = 1e-5
_ROWS_PER_REQUEST = 50
_BENTO, _OUTPUT = "bento", "output.txt"


def build_and_try(storage: Storage, config: Config, version: str, *, pinned: bool = False) -> str:
    """Build the version's Bento, smoke-test it and return its tag. Raise if it must not be served."""
    logger.info(f"Packaging {version} and trying its Bento")
    judged = verdicts.latest(storage.ledger, version)
    if judged is None:
        raise RefusedError(f"{version} has no verdict, so there are no scores to hold its Bento to.")
    probe = pl.read_parquet(storage.files.read(judged.probe))
    if probe.is_empty():
        raise RefusedError(f"The verdict on {version} kept no rows to try its Bento on; train again.")
    try:
        with _trial_server(storage, version) as server:
            # Warmed up here, its kernels stay in this machine's cache. The Bento's copy is thrown away.
            model = warmed_up(versions.load_model(storage.files, versions.get(storage.ledger, version)))
            _require_equal(model.score(probe), probe[SCORE].to_numpy(), "the gate's scores")
            with ThreadPoolExecutor(1) as pool:
                if model.schema.store_fields:  # the join's tools load while BentoML builds
                    pool.submit(load_join_tools)
                tag = packaging.build(storage, config, version, pinned=pinned)
            smoke_test(storage, config, version, packaging.folder(storage, tag), model, probe, server)
    except (ClickgateError, httpx.HTTPError) as error:
        raise RefusedError(f"{version} failed its smoke test. {error}") from None
    return tag


class _TrialServer(NamedTuple):
    service: process.RunningService
    home: Path
    token: str


@contextmanager
def _trial_server(storage: Storage, version: str) -> Iterator[_TrialServer]:
    """Start `trial`, which serves the Bento that is put into its home."""
    with tempfile.TemporaryDirectory(prefix="clickgate-smoke-") as name:
        home, token, port = Path(name), secrets.token_hex(16), free_port()
        variables = {environment.SMOKE_TESTED: version, environment.WORKSPACE: str(storage.root)}
        variables |= {environment.WORKERS: "1", "BENTOML_HOME": name, TOKEN_VARIABLE: token}
        command = [sys.executable, "-P", trial.__file__, str(home / _BENTO), str(port)]
        with (
            (home / _OUTPUT).open("wb") as output,
            child(command, environment=variables, folder=home, stdout=output, stderr=output) as started,
        ):
            yield _TrialServer(process.RunningService(f"http://127.0.0.1:{port}", started), home, token)


def smoke_test(
    storage: Storage,
    config: Config,
    version: str,
    bento: Path,
    model: CompiledModel,
    probe: pl.DataFrame,
    server: _TrialServer,
) -> None:
    _with_compiled_kernels(bento, server.home / "arriving").rename(server.home / _BENTO)
    process.require_ready(server.service, server.home / _OUTPUT)
    # A pinned Bento serves from the workspace that it has unpacked.
    if root := next((server.home / pinned.UNPACKED).glob("*/"), None):
        config = read_config(root)
        storage = Storage.of(root, config)
    headers = {"Authorization": f"Bearer {server.token}"}
    with httpx.Client(base_url=server.service.url, headers=headers, trust_env=False, timeout=60) as client:
        _compare(storage, config, client, version, model, probe)


# Features may be published during an attempt, or a cold store may answer late.
@retry(
    retry=retry_if_exception_type(ClickgateError),
    stop=stop_after_attempt(3),
    wait=wait_fixed(2),
    reraise=True,
)
def _compare(
    storage: Storage,
    config: Config,
    client: httpx.Client,
    version: str,
    model: CompiledModel,
    probe: pl.DataFrame,
) -> None:
    """Send the probe's rows without their features, and expect the scores of training's join as of now."""
    schema, store, settings = model.schema, FeastStore(storage, config), config.serving
    joined = rows = pl.DataFrame([probe[field.name] for field in schema.log_fields])
    if schema.store_fields or schema.derived:
        store.publish()
        # Where the time column is also a field, the rows bring their own times.
        timed = schema.columns.time in rows.columns
        joined = store.join(rows.with_columns(probe[TIME]) if timed else rows, schema)
    held = held_position(schema, settings.position)
    joined = joined.with_columns(*to_frame(held, [f for f in schema.fields if f.name in held], rows.height))
    # Counts that have all expired degrade every version's replies, so they are no reason to refuse this one.
    state, times = published(storage.ledger), joined[TIME].to_list() if TIME in joined.columns else [None]
    has_expired = any(any(expired_rows(view, state, times, storage.now())) for view in views(schema))
    scores: dict[str, list[float]] = defaultdict(list)
    for some in rows.iter_slices(min(_ROWS_PER_REQUEST, settings.max_rows)):
        reply = client.post("/predict", json={"rows": some.to_dicts()})
        if not reply.is_success or reply.json()["version"] != version:
            raise ClickgateError(f"/predict answered {reply.status_code}: {reply.text[:300]}")
        if reply.json()["degraded"] and not has_expired:
            raise ClickgateError("Its Bento could not read the feature store; run `clickgate doctor`.")
        for name, own in (
            reply.json().get("objectives", {}) | {model.objective.name: reply.json()["scores"]}
        ).items():
            scores[name] += own
    for name, expected in model.score_objectives(joined).items():
        _require_equal(np.array(scores[name]), expected, "its scores on the features that training joins")


def _require_equal(scores: np.ndarray, expected: np.ndarray, what: str) -> None:
    if not np.allclose(scores, expected, rtol=TOLERANCE, atol=TOLERANCE):
        raise ClickgateError(f"It is {np.abs(scores - expected).max():.2g} off {what}.")


def _with_compiled_kernels(bento: Path, copy: Path) -> Path:
    """Copy the Bento and add this machine's numba cache, so that its kernels need not be compiled."""
    shutil.copytree(bento, copy)
    for cached in CORE.glob("**/__pycache__/*.nb[ic]"):
        target = copy / "src" / cached.relative_to(CORE.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cached, target)
    return copy
