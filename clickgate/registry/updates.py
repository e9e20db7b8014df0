"""The updates of a version: what it has become by going on learning while it was the champion.

An update is no version of its own. Only the newest one that passed is kept, in its version's folder, so their
number does not grow. Whoever serves the champion reads it through `applied`.
"""

import hashlib
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from clickgate.config.values import Frozen
from clickgate.errors import RefusedError
from clickgate.registry.versions import Version
from clickgate.storage import records, version_rows
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage

STATE_FILE = "update-state.safetensors"
_RECORD, _FOLDER = "updates/", "updates"


class Update(Frozen):
    number: int
    """It counts the updates of this version that have been served."""
    created: datetime
    seen_through: datetime
    """The time of the newest row that it has learned."""
    rows: int
    """How many rows it has learned beyond the version's own."""
    erasures: int
    """How many erasures there had been when its line began."""
    judging: dict[str, Any]
    """The gate's evidence, and what its screen takes for usual."""
    checksums: dict[str, str] = {}


class Line(Frozen):
    """One version's line of updates."""

    format: Literal[1] = 1
    version: str
    revision: int = 0
    """It goes up with every change."""
    served: Update | None = None


def line_of(ledger: Ledger, version: str) -> Line:
    return ledger.record(_RECORD + version, Line) or Line(version=version)


def applied(version: Version, update: Update | None) -> Version:
    """The version with the update's model in place of its own, and with `STATE_FILE`."""
    if update is None:
        return version
    manifest, lineage = version.manifest, version.manifest.lineage
    learned = {"fitted_rows": (lineage.fitted_rows or 0) + update.rows, "fitted_through": update.seen_through}
    changes = {
        "checksums": manifest.checksums | update.checksums,
        "replaced": manifest.replaced | {name: _place(name, own) for name, own in update.checksums.items()},
        "seen_through": update.seen_through,
        "lineage": lineage.model_copy(update=learned),
    }
    return replace(version, manifest=manifest.model_copy(update=changes))


def as_served(ledger: Ledger, champion: Version) -> Version:
    return applied(champion, line_of(ledger, champion.name).served)


def serve(
    storage: Storage,
    version: Version,
    seen: Line,
    deployment: int,
    update: Update,
    model: bytes,
    state: bytes,
) -> Line:
    """Follow `seen` with the update. Refused if the line has changed, or `deployment` is not the last."""
    contents = {MODEL_FILE: model, STATE_FILE: state}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    line = Line(
        version=version.name,
        revision=seen.revision + 1,
        served=update.model_copy(update={"checksums": checksums}),
    )
    _keep_only(storage, version, seen.served)  # A reader may still be loading that one.
    for name, content in contents.items():
        storage.files.write(f"{version.folder}/{_place(name, checksums[name])}", content)
    # An update can be made again, so a backup of the ledger need not have it.
    with storage.ledger.transaction(routine=True) as connection:
        today = records.get(connection, _RECORD + version.name, Line) or Line(version=version.name)
        if (today.revision, version_rows.last_deployment(connection)) != (seen.revision, deployment):
            raise RefusedError("What is served has changed while the update was made.")
        records.put(connection, _RECORD + version.name, line)
    return line


def discard(storage: Storage, version: Version) -> None:
    """Have the version served as it was promoted. A line that is being learned starts again from that."""
    with storage.ledger.transaction() as connection:
        before = records.get(connection, _RECORD + version.name, Line) or Line(version=version.name)
        records.put(
            connection, _RECORD + version.name, Line(version=version.name, revision=before.revision + 1)
        )
    _keep_only(storage, version, None)


def _keep_only(storage: Storage, version: Version, update: Update | None) -> None:
    kept = {f"{version.folder}/{_place(*file)}" for file in update.checksums.items()} if update else set()
    for path in set(storage.files.find(f"{version.folder}/{_FOLDER}")) - kept:
        storage.files.remove(path)


def _place(name: str, checksum: str) -> str:
    return f"{_FOLDER}/{checksum[:16]}-{name}"
