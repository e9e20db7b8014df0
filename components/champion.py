"""Looks up, for a component, the version that its training step goes on from."""

from functools import partial

from clickgate.registry import deployments, marks, versions
from clickgate.storage.stores import Storage
from clickgate.training.continuing import Predecessor
from clickgate.training.job import Job


def predecessor_of(storage: Storage, job: Job) -> Predecessor | None:
    """The champion that `job` continues or, with `training.warm_start`, whose weights it starts from."""
    if job.config.training.warm_start:
        return predecessor_named(storage, deployments.current(storage.ledger).state.champion)
    return predecessor_named(storage, job.data.continues)


def predecessor_named(storage: Storage, name: str | None) -> Predecessor | None:
    if name is None:
        return None
    version = versions.get(storage.ledger, name)
    return Predecessor(
        name=name,
        manifest=versions.whole_manifest(storage.files, version),
        read_file=partial(versions.read_file, storage.files, version),
        # Rows may have been erased or removed since the training was planned, so each step asks again.
        objection=marks.reason_not_to_start_from(storage.ledger, version),
    )
