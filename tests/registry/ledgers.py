"""Versions and verdicts put straight into a ledger, for tests of the rules around them."""

import tempfile
import uuid
from pathlib import Path

import polars as pl

from benchmarks.inputs.manifests import untrained
from clickgate.evaluation.verdict import Verdict
from clickgate.ingestion.sources.simulator import START
from clickgate.registry import deployments, promotion, verdicts, versions
from clickgate.storage.manifest import MODEL_FILE


def add_version(workspace, outcome="pass", partitions=(), started_from=None):
    manifest = untrained("lr", workspace.config.log_schema, START, rows=(1, 1))
    lineage = manifest.lineage.model_copy(
        update={"partitions": tuple(p.path for p in partitions), "started_from": started_from}
    )
    manifest = manifest.model_copy(update={"lineage": lineage})
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / MODEL_FILE
        model.write_bytes(b"weights")
        name = versions.register(workspace.storage, {MODEL_FILE: model}, manifest, uuid.uuid4().hex).name
    judge(workspace, name, outcome)
    return name


def judge(workspace, name, outcome, holdout=None):
    """`holdout` is the partition that the version was judged on."""
    span = {"first_time": holdout.first_time, "last_time": holdout.last_time} if holdout else {}
    champion = deployments.current(workspace.ledger).state.champion
    verdict = Verdict(outcome=outcome, reason="It lost AUC.", margin=0.001, champion=champion, **span)
    verdicts.record(workspace.storage, name, verdict, "<html></html>", pl.DataFrame({"_score": [0.5]}))


def promote(workspace, name, prove=lambda name: None, **request):
    return promotion.promote(workspace.storage, promotion.Request(name, "tester", **request), prove).state
