"""Opens a workspace's Feast store, and lays out a repository that the `feast` command can use."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from clickgate.feature_repo.importing import import_feast
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.feature_repo.sqlite_store import SqliteStore
from clickgate.runtime.importing import large_imports
from clickgate.storage.files import whole_file
from clickgate.storage.workspace import Workspace, with_environment

if TYPE_CHECKING:
    from feast import FeatureStore

_DEFINITIONS = '''"""Written by clickgate, for the `feast` command. Change clickgate.yaml, not this file."""

from pathlib import Path

from clickgate.feature_repo.definitions import objects_of

globals().update({f"feast_{item.name}": item for item in objects_of(Path(__file__).parents[2])})
'''
_duckdb_lock = threading.Lock()


def online_store(workspace: Workspace) -> RedisStore | SqliteStore:
    return RedisStore(workspace) if workspace.config.stores.online else SqliteStore(workspace)


def project_of(workspace: Workspace) -> str:
    """The Feast project: the workspace's name, unless another workspace has that name in its Redis."""
    return RedisStore(workspace).project if workspace.config.stores.online else workspace.config.name


def store_settings(workspace: Workspace) -> dict[str, Any]:
    """The content of `feature_store.yaml`."""
    stores, folder = workspace.config.stores, workspace.state("feast")
    # The file registry loses concurrent updates, and the default offline store drops rows.
    registry = stores.feast_registry or f"sqlite:///{folder / 'registry.db'}"
    return {
        "project": project_of(workspace),
        "provider": "local",
        "entity_key_serialization_version": 3,
        "registry": {
            "registry_type": "sql",
            "path": with_environment(registry, "stores.feast_registry"),
            "sqlalchemy_config_kwargs": {"pool_pre_ping": True},
        },
        "offline_store": {"type": "duckdb"},
        "online_store": online_store(workspace).feast_settings(),
    }


def open_store(workspace: Workspace) -> "FeatureStore":
    import_feast()
    from feast import FeatureStore, RepoConfig

    return FeatureStore(config=RepoConfig(repo_path=workspace.state("feast"), **store_settings(workspace)))


def is_laid_out(workspace: Workspace) -> bool:
    """False after a move, an upgrade or a change of stores: the files hold paths and module names."""
    return all(path.exists() and path.read_text("utf-8") == text for path, text in _repository(workspace))


def lay_out_repository(workspace: Workspace) -> None:
    for path, text in _repository(workspace):
        with whole_file(path) as scratch:
            scratch.touch(mode=0o600)  # the settings may hold passwords
            scratch.write_text(text, encoding="utf-8")


def load_join_tools() -> None:
    """Import now what the first offline join would."""
    with own_duckdb():
        pass


@contextmanager
def own_duckdb() -> Iterator[None]:
    """Have Feast use a new DuckDB inside the block: its global one is not thread-safe, and leaks tables."""
    import_feast()
    with _duckdb_lock, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        with large_imports():
            import ibis.backends.duckdb

        theirs, backend = ibis.options.default_backend, ibis.duckdb.connect()
        ibis.set_backend(backend)
        try:
            yield
        finally:
            ibis.options.default_backend = theirs
            backend.disconnect()


def _repository(workspace: Workspace) -> list[tuple[Path, str]]:
    folder, settings = workspace.state("feast"), yaml.safe_dump(store_settings(workspace), sort_keys=False)
    return [(folder / "feature_store.yaml", settings), (folder / "definitions.py", _DEFINITIONS)]
