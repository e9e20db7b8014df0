"""Opens a workspace's Feast store, and lays out a repository that the `feast` command can use."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from clickgate.config import Config
from clickgate.config.addresses import with_environment
from clickgate.feature_repo.importing import import_feast
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.feature_repo.sqlite_store import SqliteStore
from clickgate.runtime.importing import large_imports
from clickgate.storage.files import whole_file
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    from feast import FeatureStore

_DEFINITIONS = '''"""Written by clickgate, for the `feast` command. Change clickgate.yaml, not this file."""

from pathlib import Path

from clickgate.feature_repo.definitions import objects_of

globals().update({f"feast_{item.name}": item for item in objects_of(Path(__file__).parents[2])})
'''
_duckdb_lock = threading.Lock()


def online_store(storage: Storage, config: Config) -> RedisStore | SqliteStore:
    if config.stores.online:
        return RedisStore(storage.ledger, config)
    return SqliteStore(storage.state("feast"), config.name)


def project_of(ledger: Ledger, config: Config) -> str:
    """Return the Feast project: the workspace's name, unless another has that name in its Redis."""
    return RedisStore(ledger, config).project if config.stores.online else config.name


def store_settings(storage: Storage, config: Config) -> dict[str, Any]:
    """Return the content of `feature_store.yaml`."""
    stores, folder = config.stores, storage.state("feast")
    # The file registry loses concurrent updates, and the default offline store drops rows.
    registry = stores.feast_registry or f"sqlite:///{folder / 'registry.db'}"
    return {
        "project": project_of(storage.ledger, config),
        "provider": "local",
        "entity_key_serialization_version": 3,
        "registry": {
            "registry_type": "sql",
            "path": with_environment(registry, "stores.feast_registry"),
            "sqlalchemy_config_kwargs": {"pool_pre_ping": True},
        },
        "offline_store": {"type": "duckdb"},
        "online_store": online_store(storage, config).feast_settings(),
    }


def open_store(storage: Storage, config: Config) -> "FeatureStore":
    import_feast()
    from feast import FeatureStore, RepoConfig

    settings = RepoConfig(repo_path=storage.state("feast"), **store_settings(storage, config))
    return FeatureStore(config=settings)


def is_laid_out(storage: Storage, config: Config) -> bool:
    """Whether the repository's files are current. A move, an upgrade or another store changes them."""
    return all(
        path.exists() and path.read_text("utf-8") == text for path, text in _repository(storage, config)
    )


def lay_out_repository(storage: Storage, config: Config) -> None:
    for path, text in _repository(storage, config):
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


def _repository(storage: Storage, config: Config) -> list[tuple[Path, str]]:
    folder = storage.state("feast")
    settings = yaml.safe_dump(store_settings(storage, config), sort_keys=False)
    return [(folder / "feature_store.yaml", settings), (folder / "definitions.py", _DEFINITIONS)]
