"""How a candidate's folder is judged and registered. A refused version is kept too, with its reason."""

from pathlib import Path

import polars as pl

from clickgate.errors import ClickgateError
from clickgate.features.store import FeatureStore
from clickgate.gate.verdict import Verdict
from clickgate.judging.challenge import Candidate, judge_candidate
from clickgate.judging.report import render
from clickgate.registry import verdicts, versions
from clickgate.registry.manifest import MANIFEST_FILE, Manifest
from clickgate.registry.verdicts import Judged
from clickgate.storage.workspace import Workspace

_VERDICT_FILE, _PROBE_FILE = "verdict.json", "probe.parquet"


def gate(workspace: Workspace, features: FeatureStore, candidate: Path, out: Path) -> dict[str, float]:
    challenger = Candidate("challenger", _manifest(candidate), lambda name: (candidate / name).read_bytes())
    verdict, probe = judge_candidate(workspace, features, challenger)
    out.mkdir(parents=True, exist_ok=True)
    (out / _VERDICT_FILE).write_text(verdict.model_dump_json(), encoding="utf-8")
    probe.write_parquet(out / _PROBE_FILE)
    return {
        f"{role}_{name}": value
        for role, measures in verdict.measures.items()
        for name, value in measures.model_dump(exclude_none=True).items()
    }


def register(workspace: Workspace, candidate: Path, judged: Path, fingerprint: str) -> str:
    files = {path.name: path for path in sorted(candidate.iterdir()) if path.name != MANIFEST_FILE}
    version = versions.register(workspace, files, _manifest(candidate), fingerprint)
    verdict = Verdict.model_validate_json((judged / _VERDICT_FILE).read_bytes())
    _record(workspace, version, verdict, pl.read_parquet(judged / _PROBE_FILE, glob=False))
    return version.name


def judge_again(workspace: Workspace, features: FeatureStore, version: versions.Version) -> Judged:
    """Judge a registered version on today's holdout, against today's champion."""
    verdict, probe = judge_candidate(workspace, features, Candidate.registered(workspace, version.name))
    before = verdicts.latest(workspace, version.name)
    same = ("champion", "outcome", "reason", "last_time")
    if before and all(getattr(before.verdict, name) == getattr(verdict, name) for name in same):
        return before
    return _record(workspace, version, verdict, probe)


def _record(workspace: Workspace, version: versions.Version, verdict: Verdict, probe: pl.DataFrame) -> Judged:
    try:
        pairs = versions.load_model(workspace, version).pair_strengths()
    except ClickgateError:
        pairs = None  # the verdict says that the model is unreadable
    report = render(version.name, versions.whole_manifest(workspace, version), verdict, pairs)
    return verdicts.record(workspace, version.name, verdict, report, probe)


def _manifest(candidate: Path) -> Manifest:
    return Manifest.model_validate_json((candidate / MANIFEST_FILE).read_bytes())
