"""Hands a step's artifact to the next step on the local runner, although another machine may run that one."""

import shutil
from pathlib import Path

from clickgate.pipeline.job import STEPS, Job, Step
from clickgate.storage.workspace import Workspace

_COMPLETE = ".complete"


def leave(workspace: Workspace, job: Job, step: Step) -> None:
    """Copy the artifact of a finished step to the file store, if other machines share that."""
    if workspace.has_shared_files and (finished := job.finished(workspace, step)):
        artifact, place = Path(finished.address), job.place_of(step)
        workspace.files.remove(place)
        for file in filter(Path.is_file, artifact.rglob("*")):
            workspace.files.upload(file, f"{place}/{file.relative_to(artifact).as_posix()}")
        workspace.files.write(f"{place}/{_COMPLETE}", b"")


def left_by_earlier_steps(workspace: Workspace, job: Job, folder: Path) -> dict[Step, str]:
    """Each artifact's address under `folder`, up to the first that another training has cleared meanwhile."""
    left = {}
    for step in STEPS:
        if (finished := job.finished(workspace, step)) is None:
            break
        artifact = Path(finished.address)
        if not (artifact.is_relative_to(folder) and artifact.exists()):
            artifact = folder / "artifacts" / "handed-over" / step
            if not _fetch(workspace, job.place_of(step), artifact):
                break
        left[step] = str(artifact)
    return left


def _fetch(workspace: Workspace, place: str, artifact: Path) -> bool:
    names = [path.removeprefix(f"{place}/") for path in workspace.files.find(place)]
    if _COMPLETE not in names:
        return False
    shutil.rmtree(artifact, ignore_errors=True)
    artifact.mkdir(parents=True)
    for name in set(names) - {_COMPLETE}:
        workspace.files.download(f"{place}/{name}", artifact / name)
    return True
