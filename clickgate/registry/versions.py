"""Versions: immutable folders of files that exist once the ledger names them."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError, InputError
from clickgate.features.views import View, views
from clickgate.ingestion.erasure import erasures
from clickgate.storage import disposal, version_rows
from clickgate.storage.files import Files
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.manifest import MANIFEST_FILE, MODEL_FILE, Manifest
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    from clickgate.scoring.model import CompiledModel

REPLACED = "replaced in its version"


@dataclass(frozen=True)
class Version:
    name: str
    folder: str
    manifest: Manifest
    """It lacks the lineage's list of partitions, which grows with the log. `whole_manifest` has that."""
    created: datetime
    cleared: bool = False
    """Retention has removed its files; its history stays."""


def register(storage: Storage, files: Mapping[str, Path], manifest: Manifest, fingerprint: str) -> Version:
    """Store a version. The same `fingerprint` (of data, settings and seed) is the same version."""
    with storage.ledger.lock("versions"):
        if existing := with_fingerprint(storage.ledger, fingerprint):
            return existing
        folder = f"versions/{fingerprint}"
        checksums = {}
        for name, source in files.items():
            with source.open("rb") as content:
                checksums[name] = hashlib.file_digest(content, "sha256").hexdigest()
            storage.files.upload(source, f"{folder}/{name}")
        manifest = manifest.model_copy(update={"checksums": checksums})
        storage.files.write(f"{folder}/{MANIFEST_FILE}", manifest.model_dump_json(indent=1).encode())
        row = _without_partitions(manifest).model_dump(mode="json")
        with storage.ledger.transaction() as connection:
            number = version_rows.add(connection, fingerprint, folder, row, storage.now())
    return get(storage.ledger, f"v{number}")


def get(ledger: Ledger, name: str) -> Version:
    match = re.fullmatch(r"v?(\d{1,9})", name)
    found = _where(ledger, number=int(match[1])) if match else []
    if not found:
        known = ", ".join(version.name for version in every(ledger)[-10:]) or "none yet"
        raise InputError(f"There is no version {name!r}. Versions: {known}.")
    return found[0]


def every(ledger: Ledger) -> list[Version]:
    """All versions, oldest first."""
    return _where(ledger)


def kept(ledger: Ledger) -> list[Version]:
    """The versions that retention has not cleared, oldest first."""
    return _where(ledger, cleared=None)


def views_in_use(ledger: Ledger, config: Config, *also: Schema) -> dict[View, Schema]:
    """The feature views of today's configuration, of every version that is still kept, and of `also`."""
    schemas = [
        *(version.manifest.log_schema for version in kept(ledger)),
        *also,
        config.log_schema,
    ]
    return {view: schema for schema in schemas for view in views(schema)}


def with_fingerprint(ledger: Ledger, fingerprint: str) -> Version | None:
    found = _where(ledger, fingerprint=fingerprint)
    return found[0] if found and not found[0].cleared else None


def has_learned_erased_rows(ledger: Ledger, version: Version) -> bool:
    """Whether the version learned rows that were later erased, itself or through inherited weights."""
    named = {name for erasure in erasures.every(ledger) for name in erasure.versions}
    while named and version.name not in named and version.manifest.lineage.started_from:
        version = get(ledger, version.manifest.lineage.started_from)
    return version.name in named


def mark_cleared(connection: Transaction, version: Version, now: datetime) -> None:
    version_rows.update(connection, int(version.name[1:]), cleared=now)


def is_cleared(connection: Transaction, name: str) -> bool:
    return version_rows.is_cleared(connection, int(name[1:]))


def read_file(files: Files, version: Version, name: str) -> bytes:
    if version.cleared:
        raise ClickgateError(f"Retention has cleared the files of {version.name}.")
    if name not in version.manifest.checksums:
        raise ClickgateError(f"{version.name} has no {name}.")
    path = path_of(version, name)
    try:
        content = files.read(path)
    except FileNotFoundError:
        raise ClickgateError(f"{version.name} is damaged: {path} is missing.") from None
    if hashlib.sha256(content).hexdigest() != version.manifest.checksums[name]:
        raise ClickgateError(f"{version.name} is damaged: {path} fails its checksum.")
    return content


def replace_file(storage: Storage, version: Version, name: str, content: bytes) -> None:
    """Replace one of a version's files, whole or not at all. The caller holds the `versions` lock."""
    checksum = hashlib.sha256(content).hexdigest()
    stand_in = f"{checksum[:16]}-{name}"
    changes = {
        "checksums": version.manifest.checksums | {name: checksum},
        "replaced": version.manifest.replaced | {name: stand_in},
    }
    disposal.expect(storage.ledger, [path := f"{version.folder}/{stand_in}"], disposal.UNFINISHED)
    storage.files.write(path, content)
    with storage.ledger.transaction() as connection:
        manifest = version.manifest.model_copy(update=changes).model_dump(mode="json")
        version_rows.update(connection, int(version.name[1:]), manifest=manifest)
        disposal.schedule(connection, [path_of(version, name)], REPLACED)
        disposal.cancel(connection, [path])
    disposal.delete_due(storage, REPLACED)


def whole_manifest(files: Files, version: Version) -> Manifest:
    """The manifest with the lineage's list of partitions, or without it if the version's files are gone."""
    try:
        return Manifest.model_validate_json(files.read(f"{version.folder}/{MANIFEST_FILE}"))
    except FileNotFoundError:
        return version.manifest


def load_model(files: Files, version: Version, *, sendable: bool = False) -> "CompiledModel":
    from clickgate.scoring.model import load

    return load(read_file(files, version, MODEL_FILE), sendable=sendable)


def path_of(version: Version, name: str) -> str:
    return f"{version.folder}/{version.manifest.replaced.get(name, name)}"


def _without_partitions(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"lineage": manifest.lineage.model_copy(update={"partitions": ()})})


def _where(ledger: Ledger, **wanted: int | str | None) -> list[Version]:
    return [*map(_version, version_rows.versions(ledger, **wanted))]


def _version(row: version_rows.Row) -> Version:
    manifest = Manifest.model_validate(row["manifest"])
    return Version(f"v{row['number']}", row["folder"], manifest, row["created"], row["cleared"] is not None)
