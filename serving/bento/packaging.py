"""Builds a version's Bento: the service and the code under it, with its requirements."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from clickgate.errors import ClickgateError
from clickgate.folders import CORE, TOOL_FOLDERS, folder_of
from clickgate.registry import versions
from clickgate.serving.bento import pinned as carried
from clickgate.serving.bento.process import SERVICE
from clickgate.storage.workspace import Workspace


def build(workspace: Workspace, version: str, *, pinned: bool = False) -> str:
    """The tag of the version's Bento, built unless the same one already is."""
    found = versions.get(workspace, version)
    sources = _sources()
    digest = hashlib.sha256(found.manifest.model_dump_json().encode())
    for name, path in sources.items():
        digest.update(name.encode() + path.read_bytes())
    if pinned:
        digest.update(
            repr((carried.settings(workspace, found), carried.feature_tables(workspace, found))).encode()
        )
    tag = f"{workspace.config.name.rstrip('_')}:{found.name}{'-pinned' * pinned}-{digest.hexdigest()[:10]}"
    with (
        workspace.ledger.lock("packaging"),
        tempfile.TemporaryDirectory(prefix="clickgate-bento-") as scratch,
    ):
        if (folder(workspace, tag) / "bento.yaml").exists():
            return tag
        context = Path(scratch) / "context"
        for name, path in sources.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, context / name)
        if pinned:
            carried.write(workspace, found, tag, context / carried.FOLDER)
        _bentoml_build(context, tag, {"version": found.name, "pinned": str(pinned).lower()})
        _adopt(Path(scratch), workspace, tag)
        _drop_cleared(workspace, folder(workspace, tag).parent)
    return tag


def folder(workspace: Workspace, tag: str) -> Path:
    """Where a Bento lies in the workspace's Bento store."""
    return _in_store(workspace.state("bentoml"), tag)


def _in_store(home: Path, tag: str) -> Path:
    return home.joinpath("bentos", *tag.split(":"))


def _sources() -> dict[str, Path]:
    """clickgate is on no package index, so a Bento carries it."""
    folders = {"": CORE, **{name: folder_of(name) for name in ("feature_repo", "serving")}}
    return {
        Path("clickgate", name, path.relative_to(folder)).as_posix(): path
        for name, folder in folders.items()
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".py", ".yaml") and (name or path.relative_to(CORE).parts[0] not in TOOL_FOLDERS)
    }


def _requirements() -> list[str]:
    """The `serve` extra, at the versions that the smoke test runs on."""
    pins = []
    for line in metadata.requires("clickgate") or ():
        wanted = Requirement(line)
        if wanted.marker is None or wanted.marker.evaluate({"extra": "serve"}):
            extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
            pins.append(f"{wanted.name}{extras}=={metadata.version(wanted.name)}")
    return pins


def _bentoml_build(context: Path, tag: str, labels: dict[str, str]) -> None:
    name, version = tag.split(":")
    python = {"packages": _requirements(), "lock_packages": False}
    bentofile = {
        "service": SERVICE,
        "name": name,
        "labels": labels,
        "exclude": ["*.db-shm", "*.db-wal", "*.lock"],
        "python": python,
    }
    (context / "bentofile.yaml").write_text(yaml.safe_dump(bentofile))
    # In a child, because BentoML imports the service from the context, under the names that we hold.
    done = subprocess.run(
        [sys.executable, "-B", "-m", "bentoml", "build", "--version", version, "--output", "tag"],
        cwd=context,
        env=os.environ | {"BENTOML_HOME": str(context.parent)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise ClickgateError(f"BentoML could not build {tag}:\n{(done.stdout + done.stderr)[-2_000:]}")


def _adopt(home: Path, workspace: Workspace, tag: str) -> None:
    """Move the Bento into the workspace's store by a rename, so that it is there whole or not at all."""
    target, arriving = folder(workspace, tag), workspace.state("bentoml") / "arriving"
    shutil.rmtree(arriving, ignore_errors=True)
    shutil.move(_in_store(home, tag), arriving)
    target.parent.mkdir(parents=True, exist_ok=True)
    arriving.rename(target)
    (target.parent / "latest").write_text(target.name)


def _drop_cleared(workspace: Workspace, bentos: Path) -> None:
    """A version's Bento goes once retention has cleared the version. Pinned ones were asked for, and stay."""
    cleared = {version.name for version in versions.every(workspace) if version.cleared}
    for bento in bentos.iterdir():
        if bento.name.rpartition("-")[0] in cleared:
            shutil.rmtree(bento)
