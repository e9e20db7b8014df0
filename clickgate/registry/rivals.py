"""Finds the versions that a challenger must be held to: the champion and the anchor.

Removing a batch can leave a champion that learned from it, and that has seen nearly every row still stored.
No holdout is left on which to compare it, and waiting for one would keep it in service. It is then left out,
and the latest earlier champion that can be compared takes its place.
"""

import functools

from clickgate.config import Config
from clickgate.evaluation.candidates import Candidate, Rivals
from clickgate.evaluation.verdict import Role
from clickgate.registry import deployments, marks, verdicts, versions
from clickgate.storage.stores import Storage
from clickgate.training.data.split import leaves_a_holdout

_LATEST_CHAMPIONS = 3
"""A caller's mistake may be older than the champion, so the gate also tries the holdouts before its own."""


def candidate(storage: Storage, name: str) -> Candidate:
    """A registered version, as the gate takes it."""
    version = versions.get(storage.ledger, name)
    judged = verdicts.latest(storage.ledger, version.name)
    read = functools.partial(versions.read_file, storage.files, version)
    return Candidate(version.name, version.manifest, read, judged.verdict if judged else None)


def current_rivals(storage: Storage, config: Config) -> Rivals:
    ledger, state = storage.ledger, deployments.current(storage.ledger).state
    if state.champion is None and config.gate.anchor is None:
        return Rivals()
    marked, learners = {mark.version for mark in marks.every(ledger)}, marks.learners(ledger)

    def can_be_compared(name: str) -> bool:
        version = versions.get(ledger, name)
        return not version.cleared and leaves_a_holdout(storage, config, version.manifest.seen_through)

    names: dict[Role, str | None] = {"champion": state.champion}
    notes, anchor = [], deployments.anchor(ledger, config.gate)
    if config.gate.anchor in learners:
        notes.append(f"gate.anchor is passed over: {config.gate.anchor} learned from a removed batch.")
    if anchor and anchor != state.champion and anchor in marked and not can_be_compared(anchor):
        notes.append(f"The anchor {anchor} is left out, since the rows that it had not seen were removed.")
        anchor = None
    if state.champion and state.champion in learners and not can_be_compared(state.champion):
        clean = (name for name in reversed(state.previous) if name not in learners)
        stand_in = next(filter(can_be_compared, clean), None)
        names = {"substitute": None if stand_in == anchor else stand_in}
        instead = (
            f"{stand_in or anchor} stands in for it" if stand_in or anchor else "nothing stands in for it"
        )
        notes.append(
            f"The champion {state.champion} learned from a removed batch, and too few rows are left that it "
            f"has not seen, so it is not compared and {instead}."
        )
    names["anchor"] = anchor
    latest = [state.champion, *reversed(state.previous)][:_LATEST_CHAMPIONS]
    return Rivals(
        compared={role: candidate(storage, name) for role, name in names.items() if name},
        champions=tuple(candidate(storage, name) for name in latest if name),
        notes=tuple(notes),
    )
