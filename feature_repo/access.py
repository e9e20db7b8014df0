"""Opens a workspace's Feast store, and lays out a repository that the `feast` command can use."""

import sqlite3
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import yaml

from clickgate.errors import InputError
from clickgate.storage.files import whole_file
from clickgate.workspace import Workspace, with_environment

if TYPE_CHECKING:
    from feast import FeatureStore

_DEFINITIONS = '''"""Written by clickgate, for the `feast` command. Change clickgate.yaml, not this file."""

from pathlib import Path

from clickgate.features.views import published
from clickgate.folders import make_importable
from clickgate.workspace import Workspace

make_importable()

from feature_repo.definitions import feast_objects
from feature_repo.wanted import wanted_views

workspace = Workspace.open(Path(__file__).parents[2])
for item in feast_objects(workspace, wanted_views(workspace), published(workspace)):
    globals()[f"feast_{item.name}"] = item
'''
_duckdb_turn = threading.Lock()


def store_settings(workspace: Workspace) -> dict[str, Any]:
    """The content of `feature_store.yaml`."""
    stores, folder = workspace.config.stores, workspace.state("feast")
    # The file registry loses concurrent updates, and the default offline store drops rows.
    registry = stores.feast_registry or f"sqlite:///{folder / 'registry.db'}"
    return {
        "project": workspace.config.name,
        "provider": "local",
        "entity_key_serialization_version": 3,
        "registry": {"registry_type": "sql", "path": with_environment(registry, "stores.feast_registry")},
        "offline_store": {"type": "duckdb"},
        "online_store": _redis(with_environment(stores.online, "stores.online"))
        if stores.online
        else {"type": "sqlite", "path": str(folder / "online.db")},
    }


def open_store(workspace: Workspace) -> "FeatureStore":
    from feast import FeatureStore, RepoConfig

    return FeatureStore(config=RepoConfig(repo_path=workspace.state("feast"), **store_settings(workspace)))


def lay_out_repository(workspace: Workspace) -> None:
    folder = workspace.state("feast")
    with whole_file(folder / "feature_store.yaml") as scratch:
        scratch.touch(mode=0o600)  # it may hold passwords
        scratch.write_text(yaml.safe_dump(store_settings(workspace), sort_keys=False), encoding="utf-8")
    with whole_file(folder / "definitions.py") as scratch:
        scratch.write_text(_DEFINITIONS, encoding="utf-8")
    if not workspace.config.stores.online:
        _let_readers_in(folder / "online.db")


@contextmanager
def own_duckdb() -> Iterator[None]:
    """Lend Feast a new DuckDB: its global one is not thread-safe and never forgets a table."""
    import feast  # noqa: F401 (it switches deprecation warnings on, so it must come before the filter)
    import ibis

    with _duckdb_turn:
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="ibis")
        backend = ibis.duckdb.connect()
        ibis.set_backend(backend)
        try:
            yield
        finally:
            ibis.options.default_backend = None
            backend.disconnect()


def _let_readers_in(database: Path) -> None:
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")


def _redis(address: str) -> dict[str, Any]:
    parts = urlsplit(address)
    if parts.scheme not in ("redis", "rediss") or not parts.hostname:
        raise InputError(
            "stores.online: write redis://[user:password@]host[:port][/db], or rediss:// for TLS."
        )
    options = {
        "db": parts.path.lstrip("/"),
        "username": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        "ssl": "true" if parts.scheme == "rediss" else "",
    }
    connection = [f"{parts.hostname}:{parts.port or 6379}", *(f"{k}={v}" for k, v in options.items() if v)]
    # A late partition corrects counts under the stamp that they already had, which Feast would skip.
    return {"type": "redis", "connection_string": ",".join(connection), "skip_dedup": True}
