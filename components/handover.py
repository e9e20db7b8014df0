"""Hands a step's artifact to the next step on the local runner, although another machine may run that one."""

import shutil
from pathlib import Path

from clickgate.storage.files import Files
from clickgate.storage.stores import Storage
from clickgate.training.job import STEPS, Job, Step

_COMPLETE = ".complete"


def leave(storage: Storage, job: Job, step: Step) -> None:
    """Copy the artifact of a finished step to the file store, if other machines share that."""
    if storage.has_shared_files and (finished := job.finished(storage.files, step)):
        artifact, place = Path(finished.address), job.place_of(step)
        storage.files.remove(place)
        for file in filter(Path.is_file, artifact.rglob("*")):
            storage.files.upload(file, f"{place}/{file.relative_to(artifact).as_posix()}")
        storage.files.write(f"{place}/{_COMPLETE}", b"")


def left_by_earlier_steps(files: Files, job: Job, folder: Path) -> dict[Step, str]:
    """The address under `folder` of each finished step's artifact, fetched if another machine made it.

    It stops at the first artifact that is gone, so that step runs again.
    """
    left = {}
    for step in STEPS:
        if (finished := job.finished(files, step)) is None:
            break
        artifact = Path(finished.address)
        if not (artifact.is_relative_to(folder) and artifact.exists()):
            artifact = folder / "artifacts" / "handed-over" / step
            if not _fetch(files, job.place_of(step), artifact):
                break
        left[step] = str(artifact)
    return left


def _fetch(files: Files, place: str, artifact: Path) -> bool:
    names = [path.removeprefix(f"{place}/") for path in files.find(place)]
    if _COMPLETE not in names:
        return False
    shutil.rmtree(artifact, ignore_errors=True)
    artifact.mkdir(parents=True)
    for name in set(names) - {_COMPLETE}:
        files.download(f"{place}/{name}", artifact / name)
    return True
