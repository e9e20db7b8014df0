"""How a candidate's folder is judged and registered. A refused version is kept too, with its reason."""

from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.errors import ClickgateError
from clickgate.evaluation.report.page import render
from clickgate.evaluation.verdict import Verdict
from clickgate.features.store import FeatureStore
from clickgate.registry import verdicts, versions
from clickgate.registry.judging.challenge import Candidate, judge_candidate
from clickgate.registry.verdicts import Judged
from clickgate.storage.manifest import IN_VALIDATION, MANIFEST_FILE, REFERENCE_FILE, Manifest
from clickgate.storage.stores import Storage

_VERDICT_FILE, _SAMPLE_FILE = "verdict.json", "sample.parquet"
_PROBE_ROWS = 64


def gate(
    storage: Storage, config: Config, features: FeatureStore, candidate: Path, out: Path
) -> dict[str, float]:
    challenger = Candidate("challenger", _manifest(candidate), lambda name: (candidate / name).read_bytes())
    verdict, sample = judge_candidate(storage, config, features, challenger)
    out.mkdir(parents=True, exist_ok=True)
    (out / _VERDICT_FILE).write_text(verdict.model_dump_json(), encoding="utf-8")
    sample.write_parquet(out / _SAMPLE_FILE)
    reference = [pl.read_parquet(candidate / REFERENCE_FILE, glob=False)]
    if sample.height:
        reference.append(sample.with_columns(pl.lit(True).alias(IN_VALIDATION)).select(reference[0].columns))
    pl.concat(reference).write_parquet(out / REFERENCE_FILE)
    return {
        f"{role}_{name}": value
        for role, measures in verdict.measures.items()
        for name, value in measures.model_dump(exclude_none=True).items()
    }


def register(storage: Storage, candidate: Path, judged: Path, fingerprint: str) -> str:
    files = {path.name: path for path in sorted(candidate.iterdir()) if path.name != MANIFEST_FILE}
    files[REFERENCE_FILE] = judged / REFERENCE_FILE
    version = versions.register(storage, files, _manifest(candidate), fingerprint)
    verdict = Verdict.model_validate_json((judged / _VERDICT_FILE).read_bytes())
    _record(storage, version, verdict, pl.read_parquet(judged / _SAMPLE_FILE, glob=False))
    return version.name


def judge_again(
    storage: Storage, config: Config, features: FeatureStore, version: versions.Version
) -> Judged:
    """Judge a registered version on today's holdout, against today's champion."""
    verdict, sample = judge_candidate(storage, config, features, Candidate.registered(storage, version.name))
    before = verdicts.latest(storage.ledger, version.name)
    same = ("champion", "outcome", "reason", "last_time")
    if before and all(getattr(before.verdict, name) == getattr(verdict, name) for name in same):
        return before
    return _record(storage, version, verdict, sample)


def _record(storage: Storage, version: versions.Version, verdict: Verdict, sample: pl.DataFrame) -> Judged:
    try:
        pairs = versions.load_model(storage.files, version).pair_strengths()
    except ClickgateError:
        pairs = None  # the verdict says that the model is unreadable
    report = render(version.name, versions.whole_manifest(storage.files, version), verdict, pairs)
    # The Bento must reproduce these scores.
    probe = sample.gather_every(max(sample.height // _PROBE_ROWS, 1)).head(_PROBE_ROWS)
    return verdicts.record(storage, version.name, verdict, report, probe)


def _manifest(candidate: Path) -> Manifest:
    return Manifest.model_validate_json((candidate / MANIFEST_FILE).read_bytes())
