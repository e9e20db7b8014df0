"""Judges a candidate's folder and registers it. A refused version is kept too, with its reason."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE
from clickgate.errors import ClickgateError
from clickgate.evaluation.candidates import Candidate
from clickgate.evaluation.gate import judge_challenger
from clickgate.evaluation.report.page import render
from clickgate.evaluation.stored_log import StoredLog
from clickgate.evaluation.verdict import Verdict
from clickgate.features.store import FeatureStore
from clickgate.registry import marks, rivals, verdicts, versions
from clickgate.registry.verdicts import StoredVerdict
from clickgate.storage.manifest import IN_VALIDATION, MANIFEST_FILE, REFERENCE_FILE, Manifest
from clickgate.storage.stores import Storage

_VERDICT_FILE, _SAMPLE_FILE = "verdict.json", "sample.parquet"
_PROBE_ROWS = 64


def gate(
    storage: Storage, config: Config, features: FeatureStore, candidate: Path, out: Path
) -> dict[str, float]:
    """Judge the files in `candidate`, leave what `register` needs in `out`, and return the measures."""
    challenger = Candidate("challenger", _manifest(candidate), lambda name: (candidate / name).read_bytes())
    verdict, sample = _judge(storage, config, features, challenger)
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
    """Store a candidate with the verdict that `gate` left in `judged`, and return the version's name."""
    files = {path.name: path for path in sorted(candidate.iterdir()) if path.name != MANIFEST_FILE}
    files[REFERENCE_FILE] = judged / REFERENCE_FILE
    version = versions.register(storage, files, _manifest(candidate), fingerprint)
    verdict = Verdict.model_validate_json((judged / _VERDICT_FILE).read_bytes())
    _record(storage, version, verdict, pl.read_parquet(judged / _SAMPLE_FILE, glob=False))
    return version.name


def judge_again(
    storage: Storage, config: Config, features: FeatureStore, version: versions.Version
) -> StoredVerdict:
    """Judge a registered version on today's holdout, against today's champion."""
    removals = marks.update(storage)
    verdict, sample = _judge(storage, config, features, rivals.candidate(storage, version.name))
    marks.require_no_removal_since(storage, removals)
    before = verdicts.latest(storage.ledger, version.name)
    same = ("champion", "outcome", "reason", "last_time")
    shown = _as_shown(storage, version, verdict)
    if before and all(getattr(before.verdict, name) == getattr(shown, name) for name in same):
        return before
    return _record(storage, version, verdict, sample)


def _judge(
    storage: Storage, config: Config, features: FeatureStore, challenger: Candidate
) -> tuple[Verdict, pl.DataFrame]:
    # The rivals are looked up here and never passed in, so a verdict names the champion of its own moment.
    log = StoredLog(storage, config, features)
    return judge_challenger(challenger, rivals.current_rivals(storage, config), log)


def _as_shown(storage: Storage, version: versions.Version, verdict: Verdict) -> Verdict:
    """A new verdict as it will be read back: held, if the version learned from a removed batch."""
    learned = [mark for mark in marks.of(storage.ledger, version.name) if mark.kind == "learned"]
    return verdict.held_for_removed_batch(marks.in_words(learned)) if learned else verdict


def _record(
    storage: Storage, version: versions.Version, verdict: Verdict, sample: pl.DataFrame
) -> StoredVerdict:
    """Store a verdict with its report, and with a probe: rows whose scores the Bento must reproduce."""
    pairs = None
    with suppress(ClickgateError):  # The verdict says so if the model is unreadable.
        model = versions.load_model(storage.files, version)
        pairs = model.pair_strengths()
        if sample.is_empty():  # Without a holdout, an override still needs rows to try the Bento on.
            known = pl.read_parquet(versions.read_file(storage.files, version, REFERENCE_FILE))
            sample = known.with_columns(pl.Series(SCORE, model.score(known)))
    manifest = versions.whole_manifest(storage.files, version)
    report = render(version.name, manifest, _as_shown(storage, version, verdict), pairs)
    probe = sample.gather_every(max(sample.height // _PROBE_ROWS, 1)).head(_PROBE_ROWS)
    return verdicts.record(storage, version.name, verdict, report, probe)


def _manifest(candidate: Path) -> Manifest:
    return Manifest.model_validate_json((candidate / MANIFEST_FILE).read_bytes())
