"""Writes the folder of `export --native`."""

from pathlib import Path

from clickgate.config.schema import Kind
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.scoring.library import bundle
from clickgate.scoring.library.cpus import Cpu
from clickgate.scoring.model import CompiledModel
from clickgate.storage.files import whole_file

BUNDLE_FILE, OBJECT_FILE, DESCRIPTION_FILE = "model.bundle", "clickgate.o", "model.json"
_FIXED = Path(__file__).parent / "files"


class Description(Frozen):
    """What a server has to know of a bundle."""

    version: str
    family: str
    verdict: str
    cpu: str
    objectives: list[str]
    columns: dict[str, Kind]
    """What the server gives."""
    derived: dict[str, str]
    """The SQL of the columns that it has to compute, and of their parts."""
    looked_up: dict[str, Kind]
    """The features that are in the bundle. A value that the server gives for one wins."""


def describe(version: str, model: CompiledModel, verdict: str, cpu: Cpu) -> Description:
    schema = model.schema
    return Description(
        version=version,
        family=model.family,
        verdict=verdict,
        cpu=cpu.name,
        objectives=model.objectives.names,
        columns={
            field.name: field.kind
            for field in bundle.inputs_of(schema)
            if field not in schema.store_fields and field.name != schema.columns.position
        },
        derived={name: derived.sql for name, derived in schema.derived.items()},
        looked_up=dict(schema.store_fields),
    )


def require_own(target: Path) -> None:
    """Refuse a folder in which an export would overwrite someone's own files, such as their Makefile."""
    taken = [file.name for file in _FIXED.iterdir() if (target / file.name).exists()]
    if taken and not (target / "clickgate.h").exists():
        raise InputError(f"{target} has a {taken[0]} that no export wrote. Choose a folder of its own.")


def write(target: Path, described: Description, library: Path, content: bytearray) -> None:
    """Each file is replaced whole, and the bundle is read-only, since a running server may have it mapped."""
    fixed = {
        file.name: file.read_bytes()
        for file in sorted(_FIXED.iterdir(), key=lambda file: file.suffix != ".h")
    }
    own = {OBJECT_FILE: library.read_bytes(), DESCRIPTION_FILE: described.model_dump_json(indent=1).encode()}
    files: dict[str, bytes | bytearray] = {**fixed, **own, BUNDLE_FILE: content}
    for name, data in files.items():
        with whole_file(target / name) as scratch:
            scratch.write_bytes(data)
            if name == BUNDLE_FILE:
                scratch.chmod(scratch.stat().st_mode & ~0o222)
