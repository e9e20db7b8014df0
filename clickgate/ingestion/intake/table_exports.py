"""Groups the files of side tables into exports: one file, or the parts of one call that share no key.

Unlike a log, a table can change back. So a known file is a duplicate only while its export is the latest.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME, Entity
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.checks.good_rows import GoodRows
from clickgate.ingestion.files import recognition
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.files.recognition import Fingerprint
from clickgate.ingestion.intake.mending import Damage
from clickgate.ingestion.rows import Roles
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import column
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch, TableExport
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage


@dataclass(frozen=True)
class SideTableExport:
    """One export of a side table. It looks at the ledger once, when its first part's turn has come."""

    storage: Storage
    config: Config
    kind: str
    parts: Sequence[Delivery]
    is_last: bool
    """True if no other export of the table follows in this call."""

    @cached_property
    def record(self) -> TableExport:
        """The export's record. Its name depends on the export before, and stays when a call is rerun."""
        chosen = _entity(self.config, self.kind)[1].exports
        whole = chosen == "whole" or (chosen is None and self.parts[0].table is not None)
        content = _digest(whole, sorted(file.id for file in self._files))
        latest = self._latest
        if latest and latest.export and latest.export.content == content:
            return latest.export
        return TableExport(
            name=_digest(content, latest and latest.id), content=content, parts=len(self.parts), whole=whole
        )

    def identified(self, file: Fingerprint) -> Fingerprint:
        """The file under the id of its batch: a new one if it was stored before and now holds again."""
        known = self._known(file)
        stored = [batch for batch in known if batch.status == "stored"]
        same = [batch for batch in known if batch.export and batch.export.name == self.record.name]
        damaged = [batch for batch in stored if Damage(self.storage).of(batch)]
        removed = [batch for batch in known[:1] if batch.status == "removed"]
        if earlier := damaged or same or removed or (stored if self._is_repeat else []):
            name = earlier[0].id
        else:
            name = _digest(file.id, self.record.name) if stored else file.id
        return replace(file, id=name, same_as=None if name == file.id else file.id)

    @cached_property
    def objection(self) -> str | None:
        """The reason to refuse the export until the user has said whether exports are whole, or None."""
        name, entity = _entity(self.config, self.kind)
        if entity.exports or self.record.whole or (theirs := self._largest_before()) is None:
            return None
        ours = pl.concat(_rows(self.storage, self.config, part, self.kind) for part in self.parts)
        if entity.time and ours[TIME].n_unique() > 1:  # A history of changes, each with its own date.
            return None
        keys = theirs.unique("key")
        left_out = keys.join(ours, on="key", how="anti").height
        shared, unchanged = (theirs.join(ours, on=on, how="semi").height for on in ("key", "values"))
        if not left_out or (2 * left_out >= keys.height and 2 * unchanged <= shared):
            return None  # It mostly brings what is new or has changed, and leaves the rest out.
        return (
            f"It looks like a whole export, but lacks {left_out:,} of the {keys.height:,} keys that an "
            f"earlier one had. Set entities.{name}.exports to `whole` if such keys lose their values, or to "
            "`changes` if they keep them. Then replay this batch."
        )

    @cached_property
    def _files(self) -> list[Fingerprint]:
        return [recognition.recognise(part, self.kind) for part in self.parts]

    @cached_property
    def _latest(self) -> Batch | None:
        found = batches.newest(self.storage.ledger, 1, kind=self.kind, status="stored")
        return found[0] if found else None

    @cached_property
    def _is_repeat(self) -> bool:
        """Whether it has been stored before, and is not meant to bring its values back."""
        latest = self._latest
        if (
            latest
            and latest.export is None
            and not self.record.whole
            and latest.id in {f.id for f in self._files}
        ):
            return True
        # Reading a folder again passes through all its older exports.
        places = (recognition.place(self.storage, part.address) for part in self.parts)
        files = zip(self._files, places, strict=True)
        return not self.is_last and all(
            any(b.place == place for b in self._known(file)) for file, place in files
        )

    def _known(self, file: Fingerprint) -> list[Batch]:
        """The batches with this content, newest first."""
        return batches.with_content(self.storage.ledger, file.id, file.head)

    def _largest_before(self) -> pl.DataFrame | None:
        """The rows of the largest export that is stored."""
        stored = batches.newest(self.storage.ledger, kind=self.kind, status="stored")
        exports: dict[str, list[Batch]] = {}
        for batch in stored:
            exports.setdefault(batch.export.name if batch.export else batch.id, []).append(batch)
        exports.pop(self.record.name, None)
        largest = max(exports.values(), key=lambda parts: sum(part.rows for part in parts), default=[])
        if not (held := [p for part in largest for p in partitions.of_batch(self.storage.ledger, part.id)]):
            return None
        schema = self.config.log_schema
        roles = Roles.of_side_table(schema, _entity(self.config, self.kind)[0])
        return _hashed(scan_as(self.storage, self.config, held, schema, roles.fields).collect(), roles)


def exports(
    storage: Storage, config: Config, files: Sequence[tuple[Delivery, str]]
) -> list[SideTableExport | None]:
    """For each file, the export of a side table that it is or belongs to."""
    runs: list[tuple[str, list[Delivery]]] = []
    for (kind, _), group in itertools.groupby(files, key=lambda file: (file[1], file[0].export or id(file))):
        parts = [delivery for delivery, _ in group]
        is_one = partitions.has_ids(kind) or len(parts) == 1 or parts[0].table
        runs += [
            (kind, run) for run in ([parts] if is_one else _without_shared_keys(storage, config, kind, parts))
        ]
    last = {kind: place for place, (kind, _) in enumerate(runs)}
    found: list[SideTableExport | None] = []
    for place, (kind, run) in enumerate(runs):
        found += [
            None
            if partitions.has_ids(kind)
            else SideTableExport(storage, config, kind, run, last[kind] == place)
        ] * len(run)
    return found


def under_todays_choice(config: Config, batch: Batch) -> Batch:
    """The batch with today's `exports` setting, which may have been chosen for the sake of a replay."""
    if batch.export is None or (chosen := _entity(config, batch.kind)[1].exports) is None:
        return batch
    return batch.model_copy(update={"export": batch.export.model_copy(update={"whole": chosen == "whole"})})


def start(ledger: Ledger, batch: Batch) -> datetime | None:
    """The time from which the parts of its export that are stored already hold."""
    parts = batches.of_export(ledger, batch) if batch.export and batch.export.parts > 1 else []
    return next((p.first_time for part in parts for p in partitions.of_batch(ledger, part.id)), None)


def _without_shared_keys(
    storage: Storage, config: Config, kind: str, parts: list[Delivery]
) -> Iterator[list[Delivery]]:
    """Cut the parts into runs that share no key, since folders such as day=1/ may hold one export each."""
    run, keys = list[Delivery](), pl.Series(dtype=pl.UInt64)
    for part in parts:
        own = _rows(storage, config, part, kind)["key"]
        if own.is_in(keys.implode()).any():
            yield run
            run, keys = [], keys.clear()
        run, keys = [*run, part], pl.concat([keys, own])
    yield run


def _rows(storage: Storage, config: Config, part: Delivery, kind: str) -> pl.DataFrame:
    draft = Batch(id="", kind=kind, source=part.address, status="quarantined", created=storage.now())
    good = GoodRows(storage, config, formats.reader(part), draft, screen_times=False)
    found = [pl.DataFrame(schema={"key": pl.UInt64, "values": pl.UInt64, TIME: pl.Int64})]
    with suppress(InputError, OSError):  # Such a part is refused in its own turn.
        found += (_hashed(rows, good.tally.roles) for rows in good)
    return pl.concat(found)


def _hashed(rows: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    time = pl.col(TIME).dt.epoch() if roles.time else pl.lit(0, pl.Int64)
    key, values = (pl.struct(map(column, names)).hash() for names in (roles.keys, dict(roles.fields)))
    return rows.select(key.alias("key"), values.alias("values"), time.alias(TIME))


def _entity(config: Config, kind: str) -> tuple[str, Entity]:
    for name, entity in config.entities.items():
        if partitions.side_table(name) == kind:
            return name, entity
    raise InputError(f"clickgate.yaml no longer declares the {kind.replace('-', ' ', 1)}.")


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
