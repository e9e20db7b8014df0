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
from clickgate.feature_repo import publishing
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import PUBLISHED_RECORD, Published, Table, published
from clickgate.features.tables.contents import copy_table
from clickgate.features.views import views
from clickgate.registry import deployments, versions
from clickgate.registry.manifest import MODEL_FILE
from clickgate.registry.versions import Version
from clickgate.serving.environment import MODEL_ALIAS
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

FOLDER = "pinned"
UNPACKED = "clickgate"
"""The folder in BentoML's home where pinned Bentos keep their working copies."""
_TAG_FILE = "tag"


def contents(workspace: Workspace, version: Version) -> str:
    """Changes whenever `write` would write something else."""
    clock = workspace.now() if workspace.config.clock == "simulated" else None
    return repr((_settings(workspace, version), _feature_tables(workspace, version), clock))


def _settings(workspace: Workspace, version: Version) -> str:
    """Only what serving reads. Stores, webhooks and their secrets stay behind."""
    schema = version.manifest.log_schema.model_dump(mode="json", exclude={"cell_rules", "never_negative"})
    kept = workspace.config.model_dump(
        mode="json", include={"name", "clock", "source", "serving", "retention"}
    )
    del kept["source"]["folder"]
    if derived := version.manifest.log_schema.derived:
        schema["derived"] = {name: one.sql for name, one in derived.items()}
    clicks = {"wait": schema.pop("click_wait")}
    return yaml.safe_dump(
        {**kept, **schema, "model": version.manifest.family, "clicks": clicks}, sort_keys=False
    )


def _feature_tables(workspace: Workspace, version: Version) -> dict[str, Table]:
    found = published(workspace).tables
    return {view.name: found[view.name] for view in views(version.manifest.log_schema) if view.name in found}


def write(workspace: Workspace, version: Version, tag: str, target: Path) -> None:
    own = Workspace.create(target, _settings(workspace, version))
    (target / _TAG_FILE).write_text(tag.replace(":", "-"))
    if own.config.clock == "simulated":
        own.set_clock(workspace.now())
    with publishing.publish_and_hold(workspace, version.manifest.log_schema):
        features = _feature_tables(workspace, version)
        for table in features.values():
            copy_table(workspace.files, own.files, table)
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
    """Copy the workspace and the model out of the Bento, which is never written to. Logs collect there."""
    home = Path(os.environ.get("BENTOML_HOME") or Path.home() / "bentoml") / UNPACKED
    home.mkdir(parents=True, exist_ok=True)
    root = home / (carried / _TAG_FILE).read_text()
    with FileLock(home / "unpacking.lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        if not (root / CONFIG_FILE).exists():
            copy = shutil.copytree(carried, Path(scratch) / FOLDER, copy_function=shutil.copyfile)
            copy.rename(root)
        own = Workspace.open(root)
        own.files.write(f"{versions.every(own)[0].folder}/{MODEL_FILE}", bento_model())
    return own


def bento_model() -> bytes:
    """The model file that the running Bento refers to."""
    import bentoml

    return Path(bentoml.models.get(MODEL_ALIAS).path_of(MODEL_FILE)).read_bytes()
