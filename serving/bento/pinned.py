"""Writes and unpacks the small workspace inside a pinned Bento, which holds one version and its features."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import yaml
from filelock import FileLock

from clickgate.config import Config
from clickgate.config.blend import parse_blend
from clickgate.config.loading import CONFIG_FILE, read_config
from clickgate.errors import InputError
from clickgate.feature_repo import publishing
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import PUBLISHED_RECORD, PublishedFeatures, PublishedTable, published
from clickgate.features.tables.contents import copy_table
from clickgate.features.views import views
from clickgate.objectives import objectives_of
from clickgate.registry import deployments, versions
from clickgate.registry.versions import Version
from clickgate.serving.environment import MODEL_ALIAS
from clickgate.storage import records, version_rows
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage

FOLDER = "pinned"
UNPACKED = "clickgate"
"""The folder in BentoML's home where pinned Bentos keep their working copies."""
_TAG_FILE = "tag"


def contents(storage: Storage, config: Config, version: Version) -> str:
    """Return a text that changes whenever `write` would write something else, to name the Bento by."""
    clock = storage.now() if config.clock == "simulated" else None
    return repr((_settings(config, version), _feature_tables(storage.ledger, version), clock))


def _settings(config: Config, version: Version) -> str:
    """Return a clickgate.yaml with only what serving reads. Stores, webhooks and secrets stay behind."""
    schema = version.manifest.log_schema.model_dump(
        mode="json", exclude={"cell_rules", "never_negative", "never_negative_objectives"}
    )
    kept = config.model_dump(mode="json", include={"name", "clock", "source", "serving", "retention"})
    del kept["source"]["folder"]
    kept["serving"].pop("native_cpu", None)
    if config.rank_by:
        _require_objectives_of(config, version)
        kept["rank_by"] = config.rank_by
    if derived := version.manifest.log_schema.derived:
        schema["derived"] = {name: one.sql for name, one in derived.items()}
    clicks = {"wait": schema.pop("click_wait")}
    return yaml.safe_dump(
        {**kept, **schema, "model": version.manifest.family, "clicks": clicks}, sort_keys=False
    )


def _require_objectives_of(config: Config, version: Version) -> None:
    predicted = objectives_of(version.manifest.log_schema).names
    if lacking := [
        n for n in parse_blend(str(config.rank_by)).names if n in config.objectives and n not in predicted
    ]:
        raise InputError(f"rank_by reads {lacking[0]}, which {version.name} does not predict.")


def _feature_tables(ledger: Ledger, version: Version) -> dict[str, PublishedTable]:
    found = published(ledger).tables
    return {view.name: found[view.name] for view in views(version.manifest.log_schema) if view.name in found}


def write(storage: Storage, config: Config, version: Version, tag: str, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    (target / CONFIG_FILE).write_text(_settings(config, version), encoding="utf-8")
    settings = read_config(target)
    own = Storage.of(target, settings)
    (target / _TAG_FILE).write_text(tag.replace(":", "-"))
    if own.has_simulated_clock:
        own.set_clock(storage.now())
    with publishing.publish_and_hold(storage, config, version.manifest.log_schema):
        features = _feature_tables(storage.ledger, version)
        for table in features.values():
            copy_table(storage.files, own.files, table)
    with own.ledger.transaction() as connection:
        # Not `register`, which would number the version anew.
        manifest = version.manifest.model_dump(mode="json")
        version_rows.insert(connection, int(version.name[1:]), tag, version.folder, manifest, version.created)
        records.put(connection, PUBLISHED_RECORD, PublishedFeatures(tables=features))
    state = deployments.State(champion=version.name, frozen=True)
    deployments.change(own, deployments.Deployment(), "promote", state, actor="package", reason=tag)
    FeastStore(own, settings).publish()  # its online store is new, so this fills it
    for database in target.rglob("*.db"):
        with closing(sqlite3.connect(database)) as opened:
            opened.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def unpack(carried: Path) -> Path:
    """Copy the workspace and the model out of the Bento, which is never written to. Logs collect there."""
    home = Path(os.environ.get("BENTOML_HOME") or Path.home() / "bentoml") / UNPACKED
    home.mkdir(parents=True, exist_ok=True)
    root = home / (carried / _TAG_FILE).read_text()
    with FileLock(home / "unpacking.lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        if not (root / CONFIG_FILE).exists():
            copy = shutil.copytree(carried, Path(scratch) / FOLDER, copy_function=shutil.copyfile)
            copy.rename(root)
        own = Storage.of(root, read_config(root))
        own.files.write(f"{versions.every(own.ledger)[0].folder}/{MODEL_FILE}", bento_model())
    return root


def bento_model() -> bytes:
    """Return the content of the model file that the running Bento refers to."""
    import bentoml

    return Path(bentoml.models.get(MODEL_ALIAS).path_of(MODEL_FILE)).read_bytes()
