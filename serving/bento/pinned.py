"""The small workspace inside a pinned Bento: one version as champion, and its features as they stand."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import yaml
from filelock import FileLock

from clickgate.config.loading import CONFIG_FILE
from clickgate.feature_repo.store import FeastStore
from clickgate.features.views import PUBLISHED_RECORD, Published, Table, published, views
from clickgate.registry import deployments, versions
from clickgate.registry.manifest import MODEL_FILE
from clickgate.registry.versions import Version
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

FOLDER = "pinned"
_TAG_FILE = "tag"


def settings(workspace: Workspace, version: Version) -> str:
    """Only what serving reads. Stores, webhooks and their secrets stay behind."""
    schema = version.manifest.log_schema.model_dump(mode="json")
    kept = workspace.config.model_dump(mode="json", include={"name", "clock", "source", "serving"})
    del kept["source"]["folder"]
    clicks = {"wait": schema.pop("click_wait")}
    return yaml.safe_dump(
        {**kept, **schema, "model": version.manifest.family, "clicks": clicks}, sort_keys=False
    )


def feature_tables(workspace: Workspace, version: Version) -> dict[str, Table]:
    found = published(workspace).tables
    return {view.name: found[view.name] for view in views(version.manifest.log_schema) if view.name in found}


def write(workspace: Workspace, version: Version, tag: str, target: Path) -> None:
    own = Workspace.create(target, settings(workspace, version))
    (target / _TAG_FILE).write_text(tag.replace(":", "-"))
    if own.config.clock == "simulated":
        own.set_clock(workspace.now())
    own.files.write(f"{version.folder}/{MODEL_FILE}", versions.read_file(workspace, version, MODEL_FILE))
    features = feature_tables(workspace, version)
    for path in filter(None, (table.path for table in features.values())):
        own.files.upload(workspace.files.local(path), path)
    with own.ledger.transaction() as connection:
        # Not `register`, which would number the version anew.
        row = {"number": int(version.name[1:]), "fingerprint": tag, "folder": version.folder}
        manifest = version.manifest.model_dump(mode="json")
        connection.execute(tables.versions.insert().values(**row, manifest=manifest, created=version.created))
        put_record(connection, PUBLISHED_RECORD, Published(tables=features))
    state = deployments.State(champion=version.name, frozen=True)
    deployments.change(own, deployments.Deployment(), "promote", state, actor="package", reason=tag)
    FeastStore(own).publish()  # its online store is new, so this fills it
    for database in target.rglob("*.db"):
        with closing(sqlite3.connect(database)) as opened:
            opened.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def unpack(carried: Path) -> Workspace:
    """A Bento is never written to, so it works in a copy under BentoML's home. Its logs collect there."""
    home = Path(os.environ.get("BENTOML_HOME") or Path.home() / "bentoml") / "clickgate"
    home.mkdir(parents=True, exist_ok=True)
    root = home / (carried / _TAG_FILE).read_text()
    with FileLock(home / "unpacking.lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        if not (root / CONFIG_FILE).exists():
            copy = shutil.copytree(carried, Path(scratch) / FOLDER, copy_function=shutil.copyfile)
            copy.rename(root)
    return Workspace.open(root)
