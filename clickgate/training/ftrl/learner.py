"""The learner that advances over each new partition. One ledger record names all that it has.

After each partition its state and a frozen export are written as new files, and then the record, which
also lists the partitions consumed. So a killed run loses one partition's work at most, and learns none twice.

When a consumed partition is corrected or removed, the learner goes back to a state from before it and learns
on from there. States thin out with age, so that costs about as much as the rows that have come since.
"""

import math
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.families import ONE_OBJECTIVE_ONLY
from clickgate.config.schema import Schema
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.features.store import FeatureStore
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.objectives import having_learned, objectives_of
from clickgate.runtime.progress import progress_bar
from clickgate.scoring import file
from clickgate.storage import partitions, records
from clickgate.storage.files import Files
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage
from clickgate.training.data.split import picked_rows
from clickgate.training.ftrl.progressive import LearnerUpdate, Progressive

FORMAT = 1
_RECORD = _FOLDER = "online"
_MARKS_A_DOUBLING, _STATES_A_DOUBLING = 4, 1


class Mark(Frozen):
    """Where the learner stood after its first `partitions`."""

    partitions: int
    rows: int
    first_time: datetime
    seen_through: datetime
    generation: int | None = None
    """The generation in which its files were written, if that is not the learner's present one."""


class Learner(Frozen):
    """The learner's record in the ledger."""

    format: int = FORMAT
    generation: int = 1
    """Counts restarts and returns to an earlier state, so that no file's name is ever reused."""
    log_schema: Schema
    shape: dict[str, object]
    """The settings that give the state its meaning."""
    consumed: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()
    """The marks whose export is kept, oldest first. The last is where the learner stands now."""
    side_removals: int = 0
    """How many partitions of side tables had been removed when it started."""

    def path(self, kind: str, mark: Mark) -> str:
        return f"{_FOLDER}/{mark.generation or self.generation}/{kind}-{mark.partitions:08}.safetensors"


@dataclass(frozen=True)
class Snapshot:
    """A compiled model that no later update changes."""

    schema: Schema
    partitions: tuple[str, ...]
    rows: int
    first_time: datetime
    seen_through: datetime
    content: bytes = field(repr=False)


def current(ledger: Ledger) -> Learner | None:
    learner = ledger.record(_RECORD, Learner)
    if learner is not None and learner.format > FORMAT:
        raise ClickgateError("A newer clickgate wrote the FTRL learner's state; upgrade to use it.")
    return learner


def update(
    storage: Storage, config: Config, features: FeatureStore, *, restart: bool = False
) -> LearnerUpdate:
    """Learn the partitions that are new or corrected, oldest first. `restart` forgets everything."""
    if config.objectives:
        raise InputError(f"{ONE_OBJECTIVE_ONLY}.")
    schema = config.log_schema
    with storage.ledger.lock("update"):
        learner = _learner_to_advance(storage, config, restart)
        consumed = set(learner.consumed)
        new = [
            part for part in partitions.stored(storage.ledger, partitions.LOG) if part.path not in consumed
        ]
        new.sort(key=lambda partition: partition.last_time)
        progressive, rows = Progressive(objectives_of(schema).main), sum(part.rows for part in new)
        if new:
            machine = _restored(storage.files, config, learner)
            with progress_bar("FTRL", rows) as advance:
                for partition in new:
                    fields = schema.log_fields
                    stored = picked_rows(
                        storage, config, [partition], schema, fields, as_served=True
                    ).collect()
                    joined = features.join(stored, schema)
                    progressive.add(stored, machine.learn(joined))
                    learner = _after(learner, partition).model_copy(update={"log_schema": machine.schema})
                    learner = _commit(storage, learner, machine, joined)
                    _remove_unnamed_files(storage)
                    advance(partition.rows)
        else:
            if learner.generation != (current(storage.ledger) or learner).generation:
                _save(storage.ledger, learner)
            _remove_unnamed_files(storage)
    return LearnerUpdate(
        partitions=len(new),
        rows=rows,
        total_rows=learner.marks[-1].rows if learner.marks else 0,
        seen_through=learner.marks[-1].seen_through if learner.marks else None,
        progressive=progressive.measures(),
    )


def up_to_date(
    storage: Storage, config: Config, features: FeatureStore
) -> tuple[FactorizationMachine, datetime]:
    """Update the learner, and return a copy of it with the time of the newest row that it has learned."""
    update(storage, config, features)
    with storage.ledger.lock("update"):
        learner = current(storage.ledger)
        if not (learner and learner.marks):
            raise InputError("No logs are stored, so the FTRL learner has learned nothing.")
        return _restored(storage.files, config, learner), learner.marks[-1].seen_through


def snapshot_before(storage: Storage, time: datetime) -> Snapshot | None:
    """The newest kept export whose rows all lie at or before `time`, and have not changed since."""
    while learner := current(storage.ledger):
        sound = _sound_marks(storage.ledger, learner)
        mark = next((mark for mark in reversed(sound) if mark.seen_through <= time), None)
        if mark is None:
            break
        try:
            content = storage.files.read(learner.path("model", mark))
        except FileNotFoundError:
            if current(storage.ledger) != learner:  # An update has just thinned it out.
                continue
            raise ClickgateError(_LOST.format(learner.path("model", mark))) from None
        consumed = learner.consumed[: mark.partitions]
        return Snapshot(learner.log_schema, consumed, mark.rows, mark.first_time, mark.seen_through, content)
    return None


_LOST = "The FTRL learner's file {} is damaged or missing. Restore it, or run `clickgate update --restart`."


def _shape(config: Config) -> dict[str, object]:
    return {
        "ftrl.embedding_size": config.ftrl.embedding_size,
        "ftrl.hashing": config.ftrl.hashing.model_dump(mode="json"),
        "training.where": config.training.where,
    }


def _learner_to_advance(storage: Storage, config: Config, restart: bool) -> Learner:
    """The stored learner, taken back to before any rows that were removed since; or a blank one."""
    learner, schema, shape = current(storage.ledger), config.log_schema, _shape(config)
    blank = Learner(
        generation=learner.generation + 1 if learner else 1,
        log_schema=having_learned(schema, [math.inf]),
        shape=shape,
        side_removals=_side_removals(storage.ledger, schema),
    )
    if learner is None or restart:
        return blank
    changed = [key for key, value in shape.items() if learner.shape.get(key) != value]
    learned = {"cell_rules", "never_negative"}
    if learner.log_schema.model_dump(exclude=learned) != schema.model_dump(exclude=learned):
        changed.append("the task, columns, derived, entities or clicks.wait")
    if changed:
        raise InputError(
            f"The FTRL learner was started with another value of {'; '.join(changed)}. Change it back, "
            "or run `clickgate update --restart` to learn the stored partitions afresh."
        )
    schema = schema.model_copy(update={"never_negative": learner.log_schema.never_negative})
    learner, marks = learner.model_copy(update={"log_schema": schema}), _sound_marks(storage.ledger, learner)
    if marks == learner.marks and learner.side_removals == blank.side_removals:
        return learner
    while marks and not storage.files.exists(learner.path("state", marks[-1])):
        marks = marks[:-1]
    if not marks:
        return blank
    marks = tuple(m.model_copy(update={"generation": m.generation or learner.generation}) for m in marks)
    earlier = {
        "generation": blank.generation,
        "marks": marks,
        "consumed": learner.consumed[: marks[-1].partitions],
    }
    return learner.model_copy(update=earlier)


def has_learned_removed_rows(ledger: Ledger, learner: Learner) -> bool:
    """Whether its next update goes back, since rows that it learned were removed or corrected."""
    return _sound_marks(ledger, learner) != learner.marks


def _sound_marks(ledger: Ledger, learner: Learner) -> tuple[Mark, ...]:
    """The marks from before the first removed partition. After a removal from a side table there are none."""
    if _side_removals(ledger, learner.log_schema) > learner.side_removals:
        return ()
    removed = {partition.path for partition in partitions.removed(ledger, partitions.LOG)}
    if not removed.isdisjoint(learner.consumed):  # A ledger that was restored may have taken one back.
        removed -= {partition.path for partition in partitions.stored(ledger, partitions.LOG)}
    sound = next((place for place, path in enumerate(learner.consumed) if path in removed), math.inf)
    return tuple(mark for mark in learner.marks if mark.partitions <= sound)


def _side_removals(ledger: Ledger, schema: Schema) -> int:
    return sum(len(partitions.removed(ledger, partitions.side_table(name))) for name in schema.entities)


def _restored(files: Files, config: Config, learner: Learner) -> FactorizationMachine:
    machine = FactorizationMachine(learner.log_schema, config.ftrl, config.seed)
    if learner.marks:
        path = learner.path("state", learner.marks[-1])
        try:
            machine.restore(file.unpack(files.read(path)))
        except (FileNotFoundError, ValueError) as error:
            raise ClickgateError(_LOST.format(path)) from error
    return machine


def _after(learner: Learner, partition: partitions.Partition) -> Learner:
    count, earlier = len(learner.consumed) + 1, learner.marks[-1:]
    mark = Mark(
        partitions=count,
        rows=partition.rows + sum(mark.rows for mark in earlier),
        first_time=min([partition.first_time, *(mark.first_time for mark in earlier)]),
        seen_through=max([partition.last_time, *(mark.seen_through for mark in earlier)]),
    )
    marks = (*(mark for mark in learner.marks if is_kept(mark.partitions, count)), mark)
    return learner.model_copy(update={"consumed": (*learner.consumed, partition.path), "marks": marks})


def is_kept(partitions_then: int, partitions_now: int, a_doubling: int = _MARKS_A_DOUBLING) -> bool:
    """Whether a mark is still kept. They thin out with age, so one lies shortly before any holdout."""
    age = (partitions_now - partitions_then) // a_doubling
    return partitions_then % (1 << max(age.bit_length() - 1, 0)) == 0


def _commit(
    storage: Storage, learner: Learner, machine: FactorizationMachine, newest: pl.DataFrame
) -> Learner:
    with tempfile.TemporaryDirectory(prefix="clickgate-ftrl-") as folder:
        machine.export(Path(folder, "model"), newest)
        storage.files.upload(Path(folder, "model"), learner.path("model", learner.marks[-1]))
    storage.files.write(learner.path("state", learner.marks[-1]), file.pack(machine.state()))
    _save(storage.ledger, learner)
    return learner


def _save(ledger: Ledger, learner: Learner) -> None:
    with ledger.transaction() as connection:
        records.put(connection, _RECORD, learner)


def _remove_unnamed_files(storage: Storage) -> None:
    named = set()
    if learner := current(storage.ledger):
        states = (
            m for m in learner.marks if is_kept(m.partitions, len(learner.consumed), _STATES_A_DOUBLING)
        )
        named = {
            *(learner.path("state", m) for m in states),
            *(learner.path("model", m) for m in learner.marks),
        }
    for path in set(storage.files.find(_FOLDER)) - named:
        storage.files.remove(path)
