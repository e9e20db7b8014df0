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
from clickgate.serving.bento.store import BentoStore
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage


def build(storage: Storage, config: Config, version: str, *, pinned: bool = False) -> str:
    """Build the version's Bento and return its tag. A file store that other machines share gets a copy."""
    found = versions.get(storage.ledger, version)
    tag = _build_here(storage, config, found, pinned)
    copy = f"{found.folder}/bentos/{tag.partition(':')[2]}.tar"
    if storage.has_shared_files and not pinned and not storage.files.exists(copy):
        with tempfile.TemporaryDirectory(prefix="clickgate-bento-") as scratch:
            archive = shutil.make_archive(f"{scratch}/bento", "tar", folder(storage, tag))
            storage.files.upload(Path(archive), copy)
    return tag


def _build_here(storage: Storage, config: Config, found: versions.Version, pinned: bool) -> str:
    """Build the Bento on this machine, unless the same one is there already with its model intact."""
    sources, store = _sources(), BentoStore(storage.state("bentoml"))
    digest = hashlib.sha256(found.manifest.model_dump_json().encode())
    stem = f"{config.name.rstrip('_')}:{found.name}"
    model_tag = f"{stem}-{digest.hexdigest()[:10]}"
    model = versions.read_file(storage.files, found, MODEL_FILE)
    digest.update(b"".join(name.encode() + path.read_bytes() for name, path in sources.items()))
    digest.update(pinning.contents(storage, config, found).encode() if pinned else b"")
    tag = f"{stem}{'-pinned' * pinned}-{digest.hexdigest()[:10]}"
    with storage.ledger.lock("packaging"), tempfile.TemporaryDirectory(prefix="clickgate-bento-") as name:
        scratch, context = Path(name), Path(name, "context")
        copies = [place / MODEL_FILE for place in store.model_folders(tag, model_tag)]
        if all(copy.exists() and copy.read_bytes() == model for copy in copies):
            return tag
        for name, path in sources.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, context / name)
        if pinned:
            pinning.write(storage, config, found, tag, context / pinning.FOLDER)
        (scratch / MODEL_FILE).write_bytes(model)
        _run_builder(context, tag, model_tag)
        store.adopt(BentoStore(scratch), tag, model_tag)
        # Retention may have cleared a version from another machine.
        cleared = {version.name for version in versions.every(storage.ledger) if version.cleared}
        store.delete(store.of_versions(cleared.__contains__))
    return tag


def folder(storage: Storage, tag: str) -> Path:
    """Return the folder of a Bento in the workspace's Bento store."""
    return BentoStore(storage.state("bentoml")).folder(tag)


def _sources() -> dict[str, Path]:
    """List clickgate's own source files. It is on no package index, so a Bento must carry it."""
    folders = {"": CORE, **{name: folder_of(name) for name in ("feature_repo", "serving")}}
    return {
        Path("clickgate", name, path.relative_to(folder)).as_posix(): path
        for name, folder in folders.items()
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".py", ".pyi", ".yaml")
        and (name or path.relative_to(CORE).parts[0] not in TOOL_FOLDERS)
    }


def _run_builder(context: Path, tag: str, model_tag: str) -> None:
    command = [sys.executable, "-B", "-m", f"{__package__}.builder", tag, model_tag, f"../{MODEL_FILE}"]
    variables = os.environ | {"BENTOML_HOME": str(context.parent)}
    done = subprocess.run(command, cwd=context, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise ClickgateError(f"BentoML could not build {tag}:\n{(done.stdout + done.stderr)[-2_000:]}")
