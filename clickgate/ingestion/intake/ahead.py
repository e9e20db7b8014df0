"""Has a cluster's workers read, check and write files before their turn to be committed comes.

Workers first read a group of files side by side. Each file is then prepared as if those before it were
stored. If that proves untrue it is prepared again, so the outcome is always that of one machine. A
file that may repeat rows of another is compared with them in its turn.
"""

import itertools
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import takewhile
from pathlib import Path

from clickgate.config import Config
from clickgate.config.schema import TIME, Columns
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.checks import plausible_times, profiles
from clickgate.ingestion.checks.good_rows import GoodRows
from clickgate.ingestion.checks.profiles import Profile
from clickgate.ingestion.checks.tally import Tally
from clickgate.ingestion.duplicates.seen_ids import SeenIds, may_share_lines
from clickgate.ingestion.files import deliveries, recognition
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.files.recognition import Fingerprint
from clickgate.ingestion.intake import writer
from clickgate.ingestion.intake.new_rows import NewRows, write_new_rows
from clickgate.runtime.importing import large_imports
from clickgate.runtime.workers import Workers
from clickgate.storage import batches, disposal, partitions, scratch
from clickgate.storage.batches import Batch, Check
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

_ROUNDS_AT_ONCE = 2


@dataclass(frozen=True)
class PreparedBatch:
    """A new batch that lacks only its commit."""

    tally: Tally
    new: NewRows
    written: list[Partition]
    checks: tuple[Check, ...] | None
    """It is None if the file can only be judged together with the other parts of its export."""
    is_alone: bool
    """True if it cannot repeat any stored row, or any row of the files before it."""


@dataclass(frozen=True)
class ReadAhead:
    """What is known of a file before its turn."""

    stamp: str
    file: Fingerprint
    prepared: PreparedBatch | None = None


@dataclass(frozen=True)
class _StagedFile:
    """A file's good rows, in scratch files."""

    batch: Batch
    tally: Tally
    chunks: list[Partition]
    asked: dict[plausible_times.Span, bool]
    is_part: bool


@dataclass(frozen=True)
class _LedgerState:
    """How the ledger will stand at a file's turn."""

    profile: Profile
    start: datetime | None
    """The time that the file's first row gets. Only a log without times has one."""


def read_ahead(
    storage: Storage, config: Config, workers: Workers, files: Sequence[tuple[Delivery, str]]
) -> Iterator[ReadAhead | None]:
    """Yield what the workers have done for each file, or None.

    The caller holds the `ingest` lock, and deals with each file before it takes the next answer.
    """
    if not workers.are_remote or not any(_can_go_ahead(config.columns, kind) for _, kind in files):
        yield from [None] * len(files)
        return
    remaining = iter(files)
    while some := list(itertools.islice(remaining, _ROUNDS_AT_ONCE * workers.count)):
        with scratch.folder(storage) as folder:
            sent = (_sent(storage, config.columns, folder, *file) for file in some)
            found = list(workers.map(partial(_read, storage, config, folder), sent))
            yield from _in_turn(storage, config, workers, found)
    disposal.delete_due(storage, disposal.UNFINISHED)


def _can_go_ahead(columns: Columns, kind: str) -> bool:
    return kind == partitions.LOG or (kind == partitions.IMPRESSIONS and bool(columns.time))


def _sent(
    storage: Storage, columns: Columns, folder: str, delivery: Delivery, kind: str
) -> tuple[Delivery, Batch, str, str | None] | None:
    """The file, a draft of its batch, its stamp, and its copy in the store if it lies on this machine."""
    if _can_go_ahead(columns, kind) and not delivery.refusal:
        with suppress(OSError):  # It is met again in the file's turn.
            stamp, copy = delivery.stamp(), f"{folder}/{uuid.uuid4().hex}" if delivery.is_local else None
            if copy:
                storage.files.upload(Path(delivery.path), copy)
            draft = Batch(
                id="",
                kind=kind,
                source=delivery.address,
                place=recognition.place(storage, delivery.address),
                status="quarantined",
                created=storage.now(),
            )
            return delivery, draft, stamp, copy
    return None


def _read(
    storage: Storage, config: Config, folder: str, sent: tuple[Delivery, Batch, str, str | None] | None
) -> tuple[ReadAhead | None, _StagedFile | None]:
    """Runs on a worker, and stages the file's good rows. A known or damaged file is left for its turn."""
    if sent is None:
        return None, None
    delivery, batch, stamp, copy = sent
    is_part = delivery.export is not None
    if copy:
        delivery = Delivery(
            *deliveries.locate(str(storage.files.local(copy))),
            copy_of=delivery.address,
            values=delivery.values,
        )
    file = recognition.recognise(delivery, batch.kind)
    ahead, earlier = ReadAhead(stamp, file), batches.get(storage.ledger, file.id)
    if file.damage or (earlier and earlier.status != "quarantined"):
        return ahead, None
    batch = batch.model_copy(update={"id": file.id})
    good, chunks = GoodRows(storage, config, formats.reader(delivery), batch), []
    try:
        for rows in (rows for rows in good if rows.height):
            first, last = rows[TIME].sort()[[0, -1]] if TIME in rows.columns else [batch.created] * 2
            path = f"{folder}/{uuid.uuid4().hex}.parquet"
            chunk = Partition(batch.kind, path, rows.height, first, last, batch.created, batch.id)
            storage.files.write(path, scratch.as_parquet(rows))
            chunks.append(chunk)
    except InputError:
        return ahead, None
    return ahead, _StagedFile(batch, good.tally, chunks, good.times.asked if good.times else {}, is_part)


def _in_turn(
    storage: Storage,
    config: Config,
    workers: Workers,
    found: Sequence[tuple[ReadAhead | None, _StagedFile | None]],
) -> Iterator[ReadAhead | None]:
    under_way: Iterator[tuple[_LedgerState, PreparedBatch]] = iter(())
    for place, (ahead, staged) in enumerate(found):
        if ahead is None or staged is None or not _has_same_times(storage.ledger, staged):
            under_way = iter(())
            yield ahead
            continue
        today = _standing(storage.ledger, config.columns, staged.batch.kind)
        assumed, prepared = next(under_way, (None, None))
        if assumed != today:
            under_way = _prepare_all(storage, config, workers, [one for _, one in found[place:]], today)
            _, prepared = next(under_way)
        yield replace(ahead, prepared=prepared)
        outcome = batches.get(storage.ledger, staged.batch.id)
        if outcome is None or outcome.status != "stored":
            under_way = iter(())


def _has_same_times(ledger: Ledger, staged: _StagedFile) -> bool:
    """Whether the verdicts on the file's doubtful times still hold, now that other files are stored."""
    kind, asked = staged.batch.kind, staged.asked
    return asked == {span: plausible_times.is_stored(ledger, kind, span) for span in asked}


def _standing(ledger: Ledger, columns: Columns, kind: str) -> _LedgerState:
    start = None if columns.time else writer.next_tick(ledger)
    return _LedgerState(profiles.current(ledger, kind), start)


def _prepare_all(
    storage: Storage,
    config: Config,
    workers: Workers,
    files: Sequence[_StagedFile | None],
    assumed: _LedgerState,
) -> Iterator[tuple[_LedgerState, PreparedBatch]]:
    """Prepare the first of `files` and those after it, up to one that was not staged."""
    turns: list[tuple[_StagedFile, _LedgerState, list[Partition]]] = []
    coming: list[Partition] = []
    for staged in filter(None, takewhile(bool, files)):
        turns.append((staged, assumed, coming))
        coming, rows = [*coming, *staged.chunks], sum(chunk.rows for chunk in staged.chunks)
        profile = profiles.after(staged.tally, config, assumed.profile)
        assumed = _LedgerState(profile, assumed.start and assumed.start + rows * writer.CLOCK_STEP)
    answers = workers.map(lambda turn: _prepare(storage, config, *turn), turns)
    return zip((assumed for _, assumed, _ in turns), answers, strict=True)


def _prepare(
    storage: Storage, config: Config, staged: _StagedFile, assumed: _LedgerState, coming: list[Partition]
) -> PreparedBatch:
    """Runs on a worker, and writes and checks the staged rows as if the ledger stood as `assumed`."""
    with large_imports():  # of Great Expectations
        from clickgate.ingestion.checks import suite

    batch, tally = staged.batch, staged.tally
    target = writer.PartitionWriter(storage, config.columns, batch, assumed.start, attempt=uuid.uuid4().hex)
    good = (partitions.scan(storage, chunk).collect() for chunk in staged.chunks)
    new = write_new_rows(
        good, SeenIds(storage, config, batch, own_only=True), target, config.clicks.negative_rate
    )
    tally.doubts.update(new.doubts)
    results = suite.run(tally, config, assumed.profile)
    needs_others = staged.is_part and suite.is_doubtful(tally, config, results)
    is_alone = not may_share_lines(storage, config, batch, target.written, coming=coming)
    return PreparedBatch(tally, new, target.written, None if needs_others else results, is_alone)
