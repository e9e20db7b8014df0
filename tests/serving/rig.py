"""Versions with random weights, and a server in this process: serving's tests need no training."""

import functools
import os
import tempfile
import time
import uuid
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import polars as pl
from starlette.testclient import TestClient

from benchmarks.inputs.manifests import untrained
from clickgate.config.schema import SCORE, TIME
from clickgate.evaluation.verdict import Verdict
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.registry import deployments, verdicts, versions
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.scoring.model import load
from clickgate.serving.bento import process
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from tests.simulated import as_stored


def add_version(workspace, joined, *, seed=0, schema=None, probe_error=0.0):
    """Register a passing version whose vocabulary is that of `joined`; return its name and its model."""
    schema = schema or workspace.config.log_schema
    encoder = Encoder.fit(joined.lazy(), schema.fields, workspace.config.encoding)
    normal = np.random.default_rng(seed).normal
    fields, size = len(schema.fields), 4
    weights = DeepFwFMWeights(
        bias=-1.0,
        linear=None,
        embeddings=normal(0, 0.3, (encoder.feature_count, size)),
        field_linear=normal(0, 0.3, (fields, size)),
        pairs=normal(0, 0.2, (fields, fields)),
        layers=[],
        output=None,
    )
    with tempfile.TemporaryDirectory() as folder:
        write_deepfwfm(Path(folder) / MODEL_FILE, schema, encoder, weights, family="fwfm")
        return register(workspace, Path(folder) / MODEL_FILE, joined, probe_error)


def register(workspace, path, joined, probe_error=0.0):
    model = load(path)
    manifest = untrained(model.family, model.schema, START)
    version = versions.register(workspace.storage, {MODEL_FILE: path}, manifest, uuid.uuid4().hex)
    probe = joined.tail(60).with_columns(pl.Series(SCORE, model.score(joined.tail(60)) + probe_error))
    champion = deployments.current(workspace.ledger).state.champion
    verdict = Verdict(outcome="pass", reason="", margin=0.001, champion=champion)
    verdicts.record(workspace.storage, version.name, verdict, "", probe)
    return version.name, model


def with_features(workspace, rows=2_000):
    """Fill a `demo` workspace's log and feature store, and give it a champion."""
    raw, schema = raw_rows(rows), workspace.config.log_schema
    log = as_stored(raw, schema).drop(TRUE_PROBABILITY)
    partitions.append(workspace.storage, partitions.LOG, log)
    ads = Simulator().ads().with_columns(pl.lit(0, TIME_TYPE).alias(TIME))
    partitions.append(workspace.storage, partitions.side_table("ad"), ads)
    FeastStore(workspace.storage, workspace.config).publish()
    joined = FeastStore(workspace.storage, workspace.config).join(log, schema)
    name, model = add_version(workspace, joined)
    deploy(workspace, champion=name)
    return SimpleNamespace(workspace=workspace, raw=raw, rows=joined, model=model, schema=schema)


def deploy(workspace, **state):
    seen = deployments.current(workspace.ledger)
    deployments.change(workspace.storage, seen, "promote", seen.state.but(**state), actor="test", reason="")


@contextmanager
def serving(workspace):
    """An HTTP client of BentoML's application in this process; `client.server` is the worker's server."""
    from clickgate.serving.service import Clickgate
    from clickgate.serving.worker.server import Server

    with mock.patch.dict(os.environ, BENTOML_HOME=str(workspace.storage.state("bentoml"))):
        client = TestClient(Clickgate.to_asgi(), base_url="http://127.0.0.1")
    client.server = Server(workspace.storage, workspace.config)
    with mock.patch("clickgate.serving.worker.server.start", lambda: client.server), client:
        # BentoML knows one service in a process, and would forget this one when a later one has closed.
        service = _unpatched_getter()()
        with mock.patch("bentoml.get_current_service", lambda: service):
            yield client


@contextmanager
def running(storage, settings, *, variables=None):
    """The address of the real service, once it has loaded its champion."""
    with (
        tempfile.NamedTemporaryFile() as output,
        process.started(storage, settings, variables=variables or {}, output=output.file) as server,
    ):
        process.require_ready(server, Path(output.name))
        yield server.url


@functools.cache
def _unpatched_getter():
    from bentoml import get_current_service

    return get_current_service


def raw_rows(rows, *, day=0, days=2):
    """Simulated impressions as a log holds them."""
    return Simulator().impressions(START + timedelta(days=day), timedelta(days=days), rows)


def as_json(frame):
    return frame.with_columns(pl.col(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")).to_dicts()


def stored(workspace, kind=partitions.PREDICTIONS):
    frames = [
        partitions.scan(workspace.storage, p).collect() for p in partitions.stored(workspace.ledger, kind)
    ]
    return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame({TIME: []})


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value
