"""Puts a version into the workspace's BentoML model store, and builds its Bento."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from clickgate.config import Config
from clickgate.errors import ClickgateError
from clickgate.registry import versions
from clickgate.runtime.folders import CORE, TOOL_FOLDERS, folder_of
from clickgate.serving.bento import pinned as pinning
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage


def build(storage: Storage, config: Config, version: str, *, pinned: bool = False) -> str:
    """The tag of the version's Bento. A file store that other machines share gets a copy to import."""
    found = versions.get(storage.ledger, version)
    tag = _build_here(storage, config, found, pinned)
    copy = f"{found.folder}/bentos/{tag.partition(':')[2]}.tar"
    if storage.has_shared_files and not pinned and not storage.files.exists(copy):
        with tempfile.TemporaryDirectory(prefix="clickgate-bento-") as scratch:
            archive = shutil.make_archive(f"{scratch}/bento", "tar", folder(storage, tag))
            storage.files.upload(Path(archive), copy)
    return tag


def _build_here(storage: Storage, config: Config, found: versions.Version, pinned: bool) -> str:
    """Unless the same Bento is there with its model intact."""
    sources, home = _sources(), storage.state("bentoml")
    digest = hashlib.sha256(found.manifest.model_dump_json().encode())
    stem = f"{config.name.rstrip('_')}:{found.name}"
    model_tag, model = (
        f"{stem}-{digest.hexdigest()[:10]}",
        versions.read_file(storage.files, found, MODEL_FILE),
    )
    digest.update(b"".join(name.encode() + path.read_bytes() for name, path in sources.items()))
    digest.update(pinning.contents(storage, config, found).encode() if pinned else b"")
    tag = f"{stem}{'-pinned' * pinned}-{digest.hexdigest()[:10]}"
    with storage.ledger.lock("packaging"), tempfile.TemporaryDirectory(prefix="clickgate-bento-") as name:
        bento, scratch, context = folder(storage, tag), Path(name), Path(name, "context")
        copies = [_place(root, "models", model_tag) / MODEL_FILE for root in (home, bento)]
        if all(copy.exists() and copy.read_bytes() == model for copy in copies):
            return tag
        for name, path in sources.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, context / name)
        if pinned:
            pinning.write(storage, config, found, tag, context / pinning.FOLDER)
        (scratch / MODEL_FILE).write_bytes(model)
        _run_builder(context, tag, model_tag)
        # As in an exported Bento, a copy goes inside, so that it starts under any BENTOML_HOME.
        shutil.copytree(scratch / "models", _place(scratch, "bentos", tag) / "models")
        _adopt(scratch, home, "models", model_tag)
        _adopt(scratch, home, "bentos", tag)
        _drop_cleared(storage.ledger, home)
    return tag


def folder(storage: Storage, tag: str) -> Path:
    """Where a Bento lies in the workspace's Bento store."""
    return _place(storage.state("bentoml"), "bentos", tag)


def _place(home: Path, store: str, tag: str) -> Path:
    return home.joinpath(store, *tag.split(":"))


def _sources() -> dict[str, Path]:
    """clickgate is on no package index, so a Bento carries it."""
    folders = {"": CORE, **{name: folder_of(name) for name in ("feature_repo", "serving")}}
    return {
        Path("clickgate", name, path.relative_to(folder)).as_posix(): path
        for name, folder in folders.items()
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".py", ".yaml") and (name or path.relative_to(CORE).parts[0] not in TOOL_FOLDERS)
    }


def _run_builder(context: Path, tag: str, model_tag: str) -> None:
    command = [sys.executable, "-B", "-m", f"{__package__}.builder", tag, model_tag, f"../{MODEL_FILE}"]
    variables = os.environ | {"BENTOML_HOME": str(context.parent)}
    done = subprocess.run(command, cwd=context, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise ClickgateError(f"BentoML could not build {tag}:\n{(done.stdout + done.stderr)[-2_000:]}")


def _adopt(scratch: Path, home: Path, store: str, tag: str) -> None:
    """Move a model or a Bento into the workspace's store by a rename, so it is there whole or not at all."""
    target, arriving = _place(home, store, tag), home / "arriving"
    for leftover in (arriving, target):
        shutil.rmtree(leftover, ignore_errors=True)
    shutil.move(_place(scratch, store, tag), arriving)
    target.parent.mkdir(parents=True, exist_ok=True)
    arriving.rename(target)
    (target.parent / "latest").write_text(target.name)


def _drop_cleared(ledger: Ledger, home: Path) -> None:
    """Retention may have cleared a version from another machine. Pinned Bentos were asked for, and stay."""
    cleared = {version.name for version in versions.every(ledger) if version.cleared}
    for item in list(home.glob("*/*/v*")):
        if item.name.rpartition("-")[0] in cleared:
            shutil.rmtree(item)
