"""Finds what is missing from an install, and which of a workspace's stores cannot be reached."""

import functools
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path
from typing import Literal

from clickgate.config.addresses import with_environment
from clickgate.errors import ClickgateError
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.ingestion.checks import attention
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.files import deliveries, incoming
from clickgate.ingestion.stored import stored_settings, topics
from clickgate.integrations.kafka.pulling import lags
from clickgate.integrations.ray import check_cluster
from clickgate.labels import summary
from clickgate.registry import deployments, versions
from clickgate.runtime.importing import large_imports
from clickgate.storage import partitions
from clickgate.storage.ledger import try_address
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.upkeep import inventory
from clickgate.workflows.workspace import Workspace

PATIENCE_SECONDS = 15
_CLUSTER_PATIENCE_SECONDS = 120
"""A cluster gets longer to answer, since a worker has to start and perhaps to wait for a free CPU."""
_LOW_DISK_BYTES = 1 << 30
_CHECKSUM_BYTES = 1 << 30
# A distribution, the extra that brings it, and what needs it.
_PACKAGES = (
    ("bentoml", "serve", "serve and promote"),
    ("feast", "serve", "every command that reads features"),
    ("great-expectations", "all", "ingest"),
    ("torch", "all", "train"),
    ("kfp", "all", "train"),
    ("onnx", "all", "train"),
    ("evidently", "all", "monitor"),
    ("apache-airflow", "all", "up and demo"),
)


@dataclass(frozen=True)
class DoctorFinding:
    """Gives the outcome of one of `doctor`'s checks."""

    subject: str
    """The package, setting or store that was checked."""
    status: Literal["ok", "absent", "waiting", "failed"]
    """`absent` is no fault: a serving install leaves packages out on purpose. `waiting` needs a decision."""
    detail: str


def packages() -> Iterator[DoctorFinding]:
    for name, extra, needed_by in _PACKAGES:
        try:
            yield DoctorFinding(name, "ok", metadata.version(name))
        except metadata.PackageNotFoundError:
            yield DoctorFinding(name, "absent", f"needed by {needed_by}; install clickgate[{extra}]")


def workspace_at(root: Path) -> Iterator[DoctorFinding]:
    """Check the workspace's settings and each of its stores, and then what the stores hold."""
    try:
        workspace = Workspace.open(root)
    except ClickgateError as error:
        yield DoctorFinding("clickgate.yaml", "failed", str(error))
        return
    yield DoctorFinding("clickgate.yaml", "ok", str(workspace.root))
    config = workspace.config
    probes: dict[str, Callable[[Workspace], str]] = {
        "disk": _disk,
        "source.folder": _source_folder,
        "stores.files": _files,
        "stores.ledger": _ledger,
    }
    for key in ("feast_registry", "airflow"):
        if address := getattr(config.stores, key):
            probes[f"stores.{key}"] = functools.partial(_database, address, f"stores.{key}")
    if config.stores.online:
        probes["stores.online"] = lambda _: RedisStore(workspace.ledger, config).check()
    findings = {subject: _examine(subject, probe, workspace) for subject, probe in probes.items()}
    yield from findings.values()
    if config.kubeflow.host and util.find_spec("kfp"):
        yield _examine("kubeflow.host", _kubeflow, workspace, patience=_CLUSTER_PATIENCE_SECONDS)
    elif config.kubeflow.host:
        yield DoctorFinding("kubeflow.host", "absent", "not checked, since that needs kfp")
    if config.compute.ray:
        yield _examine("compute.ray", _ray, workspace, patience=_CLUSTER_PATIENCE_SECONDS)
    if findings["stores.files"].status == findings["stores.ledger"].status == "ok":
        yield _examine("stored settings", _stored_settings, workspace, patience=None)
        yield _examine("stored files", _stored_files, workspace, patience=None)
        yield _examine("stored fields", _stored_fields, workspace, patience=None)
        yield _examine("served versions", _served_versions, workspace)
        yield _quarantine(workspace)
        yield _examine("erasures", _erasures, workspace)
        yield from _clicks(workspace)
        if config.source.kafka:
            yield _examine("source.kafka", _kafka, workspace, patience=_CLUSTER_PATIENCE_SECONDS)


def _examine(
    subject: str,
    probe: Callable[[Workspace], str],
    workspace: Workspace,
    patience: float | None = PATIENCE_SECONDS,
) -> DoctorFinding:
    """Run a probe in a thread, and give up after `patience` seconds, however long its client would try."""
    findings = [DoctorFinding(subject, "failed", f"no answer in {patience} s")]

    def attempt() -> None:
        try:
            findings.append(DoctorFinding(subject, "ok", probe(workspace)))
        except Exception as error:
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            findings.append(DoctorFinding(subject, "failed", re.sub(r"://[^/\s]*@", "://***@", cause)))

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(patience)
    return findings[-1]


def _disk(workspace: Workspace) -> str:
    free = shutil.disk_usage(workspace.root).free
    if free < _LOW_DISK_BYTES:
        raise ClickgateError(f"only {free / 1e6:,.0f} MB are free; `clickgate clean` may help")
    return f"{free / 1e9:,.0f} GB free"


def _source_folder(workspace: Workspace) -> str:
    address = incoming.source_folder(workspace.storage, workspace.config.source)
    system, path = deliveries.locate(address)
    # A prefix in a bucket exists only while it holds something, so there the bucket has to do.
    if not system.exists(path.split("/")[0] or path):
        raise ClickgateError(f"{address} does not exist")
    return f"{sum(1 for _ in deliveries.in_folder(address)):,} files"


def _files(workspace: Workspace) -> str:
    path = f"doctor-{uuid.uuid4().hex}"
    workspace.files.write(path, path.encode())
    try:
        if workspace.files.read(path) != path.encode():
            raise ClickgateError("a file that was written reads back differently")
    finally:
        workspace.files.remove(path)
    return "writes and reads back"


def _ledger(workspace: Workspace) -> str:
    return f"matches the store; {len(versions.kept(workspace.ledger)):,} versions"


def _stored_settings(workspace: Workspace) -> str:
    for kind in (partitions.LOG, *map(partitions.side_table, workspace.config.entities)):
        stored_settings.require(workspace.storage, workspace.config, kind)
    return "the stored rows were read under today's"


def _stored_files(workspace: Workspace) -> str:
    found = inventory.take(workspace, checksum_bytes=_CHECKSUM_BYTES)
    if found.problems:
        raise ClickgateError(" ".join(found.problems))
    unknown = f"; {len(found.unknown):,} that the ledger does not name are left alone" * bool(found.unknown)
    return f"all {found.files:,} are there, and the newest {found.read:,} read back whole{unknown}"


def _stored_fields(workspace: Workspace) -> str:
    schema = workspace.config.log_schema
    if partitions.last(workspace.ledger, partitions.LOG) is None:
        return "no rows are stored yet"
    problems = []
    if empty := inventory.empty_fields(workspace, partitions.LOG, schema.log_fields):
        problems.append(f"No stored row has a value of {inventory.some(empty)}.")
    for name, entity in schema.entities.items():
        if empty := inventory.empty_fields(workspace, partitions.side_table(name), entity.fields):
            problems.append(f"No stored row of the side table {name} has a value of {inventory.some(empty)}.")
    if problems:
        raise ClickgateError(f"{' '.join(problems)} Correct clickgate.yaml, or ingest files that have them.")
    return "each has values"


def _quarantine(workspace: Workspace) -> DoctorFinding:
    unresolved = [batch.id for batch in attention.unresolved(workspace.ledger)]
    if not unresolved:
        return DoctorFinding("quarantine", "ok", "0 unresolved files")
    count = "1 unresolved file is" if len(unresolved) == 1 else f"{len(unresolved):,} unresolved files are"
    ways = "`clickgate replay BATCH` or `clickgate quarantine BATCH --dismiss`"
    return DoctorFinding("quarantine", "waiting", f"{count} kept until {ways}: {inventory.some(unresolved)}")


def _erasures(workspace: Workspace) -> str:
    every = erasures.every(workspace.ledger)
    if not all(erasure.finished for erasure in every):
        raise ClickgateError("An erasure was stopped before its end. Run it again, or run `clickgate clean`.")
    return f"{len(every):,} finished"


def _database(address: str, key: str, _: Workspace) -> str:
    try_address(with_environment(address, key))
    return "answers"


def _kubeflow(workspace: Workspace) -> str:
    with large_imports():
        from clickgate.components import cluster

    return cluster.check(workspace.config)


def _ray(workspace: Workspace) -> str:
    return check_cluster(workspace.storage, workspace.config.compute)


def _kafka(workspace: Workspace) -> str:
    assert workspace.config.source.kafka
    found = lags(workspace.storage, workspace.config.source.kafka)
    lag = "; ".join(f"{topic} has a lag of {count:,} messages" for topic, count in found.items())
    if problems := topics.problems(workspace.storage, workspace.config):
        raise ClickgateError(" ".join([*problems, lag]))
    return lag


def _clicks(workspace: Workspace) -> Iterator[DoctorFinding]:
    if streams := summary.current(workspace.storage, workspace.config):
        detail = " ".join([*streams.problems, *streams.summary.splitlines()])
        yield DoctorFinding("clicks", "failed" if streams.problems else "ok", detail)


def _served_versions(workspace: Workspace) -> str:
    state = deployments.current(workspace.ledger).state
    served = [name for name in (state.champion, state.shadow, state.canary) if name]
    for name in served:
        versions.read_file(workspace.files, versions.get(workspace.ledger, name), MODEL_FILE)
    return f"checksums hold for {', '.join(served)}" if served else "none yet"
