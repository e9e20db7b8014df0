"""The learner that advances over each new partition. One ledger record names all that it has.

After each partition its state and a frozen export are written as new files, and then the record, which
also lists the partitions consumed. So a killed run loses one partition's work at most, and learns none twice.
"""

import math
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.features.store import FeatureStore
from clickgate.logs import batches, partitions
from clickgate.online.ftrl import FactorizationMachine
from clickgate.online.progressive import Progressive, Updated
from clickgate.runtime.progress import progress_bar
from clickgate.scoring import file
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace
from clickgate.tasks import having_learned, task_of

FORMAT = 1
_RECORD = _FOLDER = "online"
_MARKS_A_DOUBLING = 4


class Mark(Frozen):
    """Where the learner stood after its first `partitions`."""

    partitions: int
    rows: int
    first_time: datetime
    seen_through: datetime


class Learner(Frozen):
    format: int = FORMAT
    generation: int = 1
    """Counts restarts, so that no file's name is ever reused."""
    log_schema: Schema
    shape: dict[str, object]
    """The settings that give the state its meaning."""
    consumed: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()
    """Those whose export is kept, oldest first. The last is the state's own."""
    side_removals: int = 0
    """How many partitions of side tables had been removed when it started."""

    def path(self, kind: str, mark: Mark) -> str:
        return f"{_FOLDER}/{self.generation}/{kind}-{mark.partitions:08}.safetensors"


@dataclass(frozen=True)
class Snapshot:
    """A compiled model that no later update changes."""

    schema: Schema
    partitions: tuple[str, ...]
    rows: int
    first_time: datetime
    seen_through: datetime
    content: bytes = field(repr=False)


def current(workspace: Workspace) -> Learner | None:
    learner = workspace.ledger.record(_RECORD, Learner)
    if learner is not None and learner.format > FORMAT:
        raise ClickgateError("A newer clickgate wrote the FTRL learner's state; upgrade to use it.")
    return learner


def update(workspace: Workspace, features: FeatureStore, *, restart: bool = False) -> Updated:
    """Learn the new partitions, in the order of their commits. `restart` forgets everything first."""
    schema = workspace.config.log_schema
    with workspace.ledger.lock("update"):
        learner = _learner_to_advance(workspace, restart)
        consumed = set(learner.consumed)
        new = [part for part in partitions.stored(workspace, partitions.LOG) if part.path not in consumed]
        progressive, rows = Progressive(task_of(schema)), sum(part.rows for part in new)
        if new:
            machine = _restored(workspace, learner)
            with progress_bar("FTRL", rows) as advance:
                for partition in new:
                    stored = partitions.scan_as(workspace, [partition], schema, schema.log_fields).collect()
                    joined = features.join(stored, schema)
                    progressive.add(stored, machine.learn(joined))
                    learner = _after(learner, partition).model_copy(update={"log_schema": machine.schema})
                    learner = _commit(workspace, learner, machine, joined)
                    _remove_unnamed_files(workspace)
                    advance(partition.rows)
        else:
            _remove_unnamed_files(workspace)
    return Updated(
        partitions=len(new),
        rows=rows,
        total_rows=learner.marks[-1].rows if learner.marks else 0,
        seen_through=learner.marks[-1].seen_through if learner.marks else None,
        progressive=progressive.measures(),
    )


def snapshot_before(workspace: Workspace, time: datetime) -> Snapshot | None:
    """The newest kept export whose rows all lie at or before `time`."""
    while learner := current(workspace):
        _require_no_removed_rows(workspace, learner)
        mark = next((mark for mark in reversed(learner.marks) if mark.seen_through <= time), None)
        if mark is None:
            break
        try:
            content = workspace.files.read(learner.path("model", mark))
        except FileNotFoundError:
            if current(workspace) != learner:  # An update has just thinned it out.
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
    }


def _learner_to_advance(workspace: Workspace, restart: bool) -> Learner:
    learner, schema, shape = current(workspace), workspace.config.log_schema, _shape(workspace.config)
    if learner is None or restart:
        generation, removals = learner.generation + 1 if learner else 1, _side_removals(workspace, schema)
        schema = having_learned(schema, lowest_label=math.inf)
        return Learner(generation=generation, log_schema=schema, shape=shape, side_removals=removals)
    changed = [key for key, value in shape.items() if learner.shape[key] != value]
    learned = {"cell_rules", "never_negative"}
    if learner.log_schema.model_dump(exclude=learned) != schema.model_dump(exclude=learned):
        changed.append("the task, columns, derived, entities or clicks.wait")
    if changed:
        raise InputError(
            f"The FTRL learner was started with another value of {'; '.join(changed)}. Change it back, "
            "or run `clickgate update --restart` to learn the stored partitions afresh."
        )
    _require_no_removed_rows(workspace, learner)
    schema = schema.model_copy(update={"never_negative": learner.log_schema.never_negative})
    return learner.model_copy(update={"log_schema": schema})


def has_learned_removed_rows(workspace: Workspace, learner: Learner) -> bool:
    """Those of a batch that was removed or read again. Labels that a late click corrected do not count."""
    consumed = set(learner.consumed)
    names = {p.batch for p in partitions.removed(workspace, partitions.LOG) if p.path in consumed and p.batch}
    known = filter(None, (batches.get(workspace, name) for name in names))
    side_removals = _side_removals(workspace, learner.log_schema)
    return side_removals > learner.side_removals or any(batch.removals or batch.readings for batch in known)


def _require_no_removed_rows(workspace: Workspace, learner: Learner) -> None:
    if has_learned_removed_rows(workspace, learner):
        raise InputError(
            "The FTRL learner has learned rows that were since removed or read again. "
            "Run `clickgate update --restart` to learn the stored partitions afresh."
        )


def _side_removals(workspace: Workspace, schema: Schema) -> int:
    return sum(len(partitions.removed(workspace, partitions.side_table(name))) for name in schema.entities)


def _restored(workspace: Workspace, learner: Learner) -> FactorizationMachine:
    machine = FactorizationMachine(learner.log_schema, workspace.config.ftrl, workspace.config.seed)
    if learner.marks:
        path = learner.path("state", learner.marks[-1])
        try:
            machine.restore(file.unpack(workspace.files.read(path)))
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


def is_kept(partitions_then: int, partitions_now: int) -> bool:
    """Exports thin out with age, so that one lies shortly before a holdout of any length."""
    age = (partitions_now - partitions_then) // _MARKS_A_DOUBLING
    return partitions_then % (1 << max(age.bit_length() - 1, 0)) == 0


def _commit(
    workspace: Workspace, learner: Learner, machine: FactorizationMachine, newest: pl.DataFrame
) -> Learner:
    with tempfile.TemporaryDirectory(prefix="clickgate-ftrl-") as folder:
        machine.export(Path(folder, "model"), newest)
        workspace.files.upload(Path(folder, "model"), learner.path("model", learner.marks[-1]))
    workspace.files.write(learner.path("state", learner.marks[-1]), file.pack(machine.state()))
    with workspace.ledger.transaction() as connection:
        put_record(connection, _RECORD, learner)
    return learner


def _remove_unnamed_files(workspace: Workspace) -> None:
    named = set()
    if learner := current(workspace):
        named = {learner.path("state", learner.marks[-1]), *(learner.path("model", m) for m in learner.marks)}
    for path in set(workspace.files.find(_FOLDER)) - named:
        workspace.files.remove(path)
