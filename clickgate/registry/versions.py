"""Versions: immutable folders of files that exist once the ledger names them."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError, InputError
from clickgate.features.views import View, views
from clickgate.logs import erasures
from clickgate.registry.manifest import MANIFEST_FILE, MODEL_FILE, Manifest
from clickgate.storage import disposal, receipts, tables
from clickgate.storage.workspace import Workspace

if TYPE_CHECKING:
    from clickgate.scoring.model import CompiledModel

REPLACED = "replaced in its version"


@dataclass(frozen=True)
class Version:
    name: str
    folder: str
    manifest: Manifest
    """Without the lineage's list of partitions, which grows with the log. `whole_manifest` has it."""
    created: datetime
    cleared: bool = False
    """Retention has removed its files; its history stays."""


def register(
    workspace: Workspace, files: Mapping[str, Path], manifest: Manifest, fingerprint: str
) -> Version:
    """Store a version. The same `fingerprint` (of data, settings and seed) is the same version."""
    with workspace.ledger.lock("versions"):
        if existing := with_fingerprint(workspace, fingerprint):
            return existing
        folder = f"versions/{fingerprint}"
        checksums = {}
        for name, source in files.items():
            with source.open("rb") as content:
                checksums[name] = hashlib.file_digest(content, "sha256").hexdigest()
            workspace.files.upload(source, f"{folder}/{name}")
        manifest = manifest.model_copy(update={"checksums": checksums})
        workspace.files.write(f"{folder}/{MANIFEST_FILE}", manifest.model_dump_json(indent=1).encode())
        table = tables.versions
        with workspace.ledger.transaction() as connection:
            # A cleared version that is trained again gives up its fingerprint, and keeps its history.
            renamed = connection.scalars(
                table.update()
                .returning(table.c.number)
                .where(table.c.fingerprint == fingerprint)
                .values(fingerprint=f"{fingerprint}-" + sa.cast(table.c.number, sa.String), folder="cleared")
            ).all()
            number = (connection.scalar(sa.select(sa.func.max(table.c.number))) or 0) + 1
            connection.execute(
                table.insert().values(
                    number=number,
                    fingerprint=fingerprint,
                    folder=folder,
                    manifest=_without_partitions(manifest).model_dump(mode="json"),
                    created=workspace.now(),
                )
            )
            receipts.owe(connection, table, *renamed, number)
    return get(workspace, f"v{number}")


def get(workspace: Workspace, name: str) -> Version:
    match = re.fullmatch(r"v?(\d{1,9})", name)
    found = _where(workspace, tables.versions.c.number == int(match[1])) if match else []
    if not found:
        known = ", ".join(version.name for version in every(workspace)[-10:]) or "none yet"
        raise InputError(f"There is no version {name!r}. Versions: {known}.")
    return found[0]


def every(workspace: Workspace) -> list[Version]:
    """Oldest first."""
    return _where(workspace, sa.true())


def kept(workspace: Workspace) -> list[Version]:
    """Those that retention has not cleared, oldest first."""
    return _where(workspace, tables.versions.c.cleared.is_(None))


def views_in_use(workspace: Workspace, *also: Schema) -> dict[View, Schema]:
    """The feature views of today's configuration, of every version that is still kept, and of `also`."""
    schemas = [
        *(version.manifest.log_schema for version in kept(workspace)),
        *also,
        workspace.config.log_schema,
    ]
    return {view: schema for schema in schemas for view in views(schema)}


def with_fingerprint(workspace: Workspace, fingerprint: str) -> Version | None:
    found = _where(workspace, tables.versions.c.fingerprint == fingerprint)
    return found[0] if found and not found[0].cleared else None


def has_learned_erased_rows(workspace: Workspace, version: Version) -> bool:
    """Itself, or through the weights that it started from. No training may start from its own."""
    named = {name for erasure in erasures.every(workspace) for name in erasure.versions}
    while named and version.name not in named and version.manifest.lineage.started_from:
        version = get(workspace, version.manifest.lineage.started_from)
    return version.name in named


def mark_cleared(connection: sa.Connection, version: Version, now: datetime) -> None:
    table = tables.versions
    connection.execute(table.update().where(table.c.number == int(version.name[1:])).values(cleared=now))
    receipts.owe(connection, table, version.name[1:])


def is_cleared(connection: sa.Connection, name: str) -> bool:
    table = tables.versions
    return connection.scalar(sa.select(table.c.cleared).where(table.c.number == int(name[1:]))) is not None


def read_file(workspace: Workspace, version: Version, name: str) -> bytes:
    if version.cleared:
        raise ClickgateError(f"Retention has cleared the files of {version.name}.")
    if name not in version.manifest.checksums:
        raise ClickgateError(f"{version.name} has no {name}.")
    path = path_of(version, name)
    try:
        content = workspace.files.read(path)
    except FileNotFoundError:
        raise ClickgateError(f"{version.name} is damaged: {path} is missing.") from None
    if hashlib.sha256(content).hexdigest() != version.manifest.checksums[name]:
        raise ClickgateError(f"{version.name} is damaged: {path} fails its checksum.")
    return content


def replace_file(workspace: Workspace, version: Version, name: str, content: bytes) -> None:
    """Give one of a version's files other content, whole or not at all. Hold the `versions` lock."""
    checksum, table = hashlib.sha256(content).hexdigest(), tables.versions
    stand_in = f"{checksum[:16]}-{name}"
    changes = {
        "checksums": version.manifest.checksums | {name: checksum},
        "replaced": version.manifest.replaced | {name: stand_in},
    }
    disposal.expect(workspace, [path := f"{version.folder}/{stand_in}"], disposal.UNFINISHED)
    workspace.files.write(path, content)
    with workspace.ledger.transaction() as connection:
        manifest = version.manifest.model_copy(update=changes).model_dump(mode="json")
        connection.execute(
            table.update().where(table.c.number == int(version.name[1:])).values(manifest=manifest)
        )
        receipts.owe(connection, table, version.name[1:])
        disposal.schedule(connection, [path_of(version, name)], REPLACED)
        disposal.cancel(connection, [path])
    disposal.delete_due(workspace, REPLACED)


def whole_manifest(workspace: Workspace, version: Version) -> Manifest:
    """With the lineage's partitions, unless the version's files are gone."""
    try:
        return Manifest.model_validate_json(workspace.files.read(f"{version.folder}/{MANIFEST_FILE}"))
    except FileNotFoundError:
        return version.manifest


def load_model(workspace: Workspace, version: Version, *, sendable: bool = False) -> "CompiledModel":
    from clickgate.scoring.model import load

    return load(read_file(workspace, version, MODEL_FILE), sendable=sendable)


def path_of(version: Version, name: str) -> str:
    return f"{version.folder}/{version.manifest.replaced.get(name, name)}"


def _without_partitions(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"lineage": manifest.lineage.model_copy(update={"partitions": ()})})


def _where(workspace: Workspace, condition: sa.ColumnElement[bool]) -> list[Version]:
    query = sa.select(tables.versions).where(condition).order_by(tables.versions.c.number)
    with workspace.ledger.read() as connection:
        return [_version(row) for row in connection.execute(query)]


def _version(row: Any) -> Version:
    manifest = Manifest.model_validate(row.manifest)
    return Version(f"v{row.number}", row.folder, manifest, row.created, row.cleared is not None)
