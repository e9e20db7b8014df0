"""Decides which version of each line the log holds: that of the batch which was delivered last.

A file's rows are first written as they are, and then compared with the stored ones. Equal lines are dropped.
Where they differ, the older line is set aside in a partition of the kind `REPLACED`, and its partition is
written again without it. So counts and models follow as they do when a partition is removed, and the line
comes back if the batch that replaced it is removed.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME
from clickgate.ingestion.duplicates import by_content, by_dimensions, by_id
from clickgate.ingestion.duplicates.lines import HOLDER, NO_PAIRS, OLD, OLD_TIME, SAME, Lines, line_ids
from clickgate.ingestion.stored import two_streams
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import REPLACED, Partition
from clickgate.storage.stores import Storage

REPLACED_BY = "_replaced_by"
"""In a row that was set aside, the batch whose row the log holds instead."""
_FATE = "fate"
_DUPLICATE, _WINS, _LOSES = "duplicate", "wins", "loses"


@dataclass
class Revision:
    """How the stored rows change beside the batch's own. The files in `written` count once committed."""

    written: list[Partition] = field(default_factory=list)
    wrong: list[Partition] = field(default_factory=list)

    def commit(self, connection: Transaction) -> None:
        partitions.remove(connection, self.wrong)
        partitions.commit(connection, self.written)


class Repeats:
    """Finds the lines that the log holds already among `offered`, a batch's uncommitted partitions."""

    def __init__(
        self,
        storage: Storage,
        config: Config,
        batch: Batch,
        offered: Sequence[Partition],
        stored: Sequence[Partition],
        *,
        certain: Collection[str] = (),
        outgoing: Collection[str] = (),
        may_refuse: bool = False,
    ) -> None:
        """The batches in `certain` are known to share lines with it, and `outgoing` ones are to be removed.

        With `may_refuse`, raises `AmbiguousError` where a person has to decide.
        """
        self._storage, self._config, self._batch = storage, config, batch
        self._offered, self._stored = offered, stored
        found = _pairs(Lines(storage, config, offered), stored, {*certain, *outgoing}, may_refuse=may_refuse)
        holders = [batches.get(storage.ledger, name) for name in found[HOLDER].unique()]

        def held_by(condition: Callable[[Batch], bool]) -> pl.Expr:
            names = [holder.id for holder in holders if holder and condition(holder)]
            return pl.col(HOLDER).is_in(names).any().over(ID)

        # Served rows, and rows that were labelled from a stream of clicks, do not come from such a file.
        is_fixed = held_by(lambda holder: holder.source == batches.SERVED or holder.kind != batch.kind)
        is_outgoing = held_by(lambda holder: holder.id in outgoing)
        fate = (
            pl.when(is_fixed)
            .then(pl.lit(_DUPLICATE))
            .when(is_outgoing)
            .then(pl.lit(_WINS))
            .when(held_by(lambda holder: holder.order > batch.order))
            .then(pl.lit(_LOSES))
            .when(pl.col(SAME).all().over(ID))
            .then(pl.lit(_DUPLICATE))
            .otherwise(pl.lit(_WINS))
        )
        self._pairs = found.with_columns(fate.alias(_FATE))
        self._fates = self._pairs.unique(ID, keep="first", maintain_order=True)
        self.count = self._fates.height
        self.moved = self._fates.filter(pl.col(HOLDER).is_in(list(outgoing))).height
        """How many of them only take over from an outgoing batch."""
        self.replacing = int((self._fates[_FATE] == _WINS).sum()) - self.moved
        """How many of them correct the stored line."""
        self.dropped = int((self._fates[_FATE] == _DUPLICATE).sum())
        self.overlaps = tuple(self._pairs.filter(pl.col(_FATE) == _DUPLICATE)[HOLDER].unique().sort())
        """The batches that hold the lines which are dropped."""

    def kept(self, *, retimed: bool) -> Iterator[pl.DataFrame]:
        """The offered rows that enter the log.

        A log without times is `retimed`: a correction takes the time of the row that it replaces, so that
        it cannot end in a holdout, and new rows come without one.
        """
        for rows, fates in self._with_fates():
            is_new, wins = fates[_FATE].is_null(), fates[_FATE].eq_missing(_WINS)
            if retimed:
                yield rows.with_columns(fates[OLD_TIME].alias(TIME)).filter(wins)
                yield rows.filter(is_new).drop(TIME)
            else:
                yield rows.filter(is_new | wins)

    def revise(self) -> Revision:
        """Write the stored partitions without their replaced lines, and the lines that are set aside."""
        revision = Revision()

        def write(kind: str, rows: pl.DataFrame, batch: str | None) -> None:
            if rows.height:  # Never under a name that was used before: readers take a path for its content.
                revision.written.append(
                    partitions.write(self._storage, kind, rows, name=uuid.uuid4().hex, batch=batch)
                )

        if (self._fates[_FATE] == _LOSES).any():
            for rows, fates in self._with_fates():
                marked = rows.with_columns(fates[HOLDER].alias(REPLACED_BY))
                write(REPLACED, marked.filter(fates[_FATE].eq_missing(_LOSES)), self._batch.id)
        winners = self._pairs.filter(pl.col(_FATE) == _WINS).partition_by(HOLDER, as_dict=True)
        for partition in self._stored:
            if (partition.batch,) in winners:
                rows = partitions.scan(self._storage, partition).collect()
                stale = winners[partition.batch,][OLD]
                is_stale = self._lines_of(rows, stale).is_in(stale.implode())
                if is_stale.any():
                    write(partition.kind, rows.filter(~is_stale), partition.batch)
                    marked = rows.filter(is_stale).with_columns(pl.lit(self._batch.id).alias(REPLACED_BY))
                    write(REPLACED, marked, partition.batch)
                    revision.wrong.append(partition)
                    if partition.kind == partitions.IMPRESSIONS:
                        revision.wrong += two_streams.derived_from(self._storage, partition)
        revision.wrong = list(dict.fromkeys(revision.wrong))
        return revision

    def _with_fates(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        for partition in self._offered:
            rows = partitions.scan(self._storage, partition).collect()
            lines = self._lines_of(rows, self._fates[ID]).to_frame()
            yield rows, lines.join(self._fates, on=ID, how="left", maintain_order="left")

    def _lines_of(self, rows: pl.DataFrame, lines: pl.Series) -> pl.Series:
        return line_ids(rows[ID], lines) if self._config.columns.impressions else rows[ID]


def _pairs(new: Lines, stored: Sequence[Partition], certain: set[str], *, may_refuse: bool) -> pl.DataFrame:
    """Pair the new lines with the stored ones. Partitions with the same columns are compared together."""
    columns = new.config.columns
    alike = defaultdict(list)
    for partition in stored:
        alike[frozenset(Lines(new.storage, new.config, [partition]).names)].append(partition)
    about = by_dimensions.of_report(new) if columns.impressions and not columns.id and stored else None
    found = [NO_PAIRS]
    for old in (Lines(new.storage, new.config, some) for some in alike.values()):
        if columns.id:
            pairs = by_id.pairs(new, old, may_refuse=may_refuse)
        elif about:
            pairs = by_dimensions.pairs(new, old, about, certain=certain)
        else:
            pairs = by_content.pairs(new, old, certain=certain, may_refuse=may_refuse)
        found.append(
            pairs.with_columns(**{SAME: False}) if pairs.height and new.adds_columns_to(old) else pairs
        )
    return pl.concat(found)
