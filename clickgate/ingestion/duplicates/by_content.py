"""Pairs the delivered lines of a log without ids with the stored lines that they copy or correct.

Lines are compared in their time, label, weight and configured fields. Equal lines are paired only where
`chance` does not explain them. Once a file has proved to be a copy, its other lines correct the stored lines
from which they differ in one cell.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.ingestion.duplicates import chance
from clickgate.ingestion.duplicates.lines import (
    HOLDER,
    KEY,
    NO_PAIRS,
    OLD,
    AmbiguousError,
    Lines,
    as_pairs,
    combined,
    one_to_one,
    reserved,
)

_SHORT_RUN, _LONG_RUN = 3, 32
"""So many equal lines in the same order are a copy. It takes the long run if lines often repeat by nature."""
_OFTEN = 0.1
_SCATTERED_SHARE = 0.25
"""Without times, fewer scattered lines than this may be impressions that really happened again."""
_TOLERATED_LOSS = 0.01
_FEWEST_LINES = 5
"""Fewer equal or nearly equal lines than this may well be chance."""
_PROBE_ROWS, _FEWEST_PROBE_ROWS, _PROBED_PARTITIONS = 500, 20, 20
_KEEP = "If its rows are other impressions, set source.keep_copies to true. Then replay this batch."

_keys: dict[tuple[object, ...], pl.Series] = {}
"""The files of one call are often compared with the same partitions, which are then hashed only once."""
_CACHED_ROWS = 30_000_000


def pairs(new: Lines, old: Lines, *, certain: Collection[str], may_refuse: bool) -> pl.DataFrame:
    """Pair the lines. The batches in `certain` are known to hold some, so they are not tested for chance."""
    fields = (name for name, _ in new.config.log_schema.log_fields if name in old.names)
    names = [*reserved(new.config.columns, new.partitions[0].kind), *(n for n in fields if n in new.names)]
    search = _Search(new, names, may_refuse=may_refuse)
    holders = [
        holder
        for holder in dict.fromkeys(str(partition.batch) for partition in old.partitions)
        if holder in certain or _shares_a_line(search.left[KEY], old.of(holder), names)
    ]
    stored = {holder: old.of(holder).keyed(names) for holder in holders}
    for holder, lines in stored.items():
        search.copies_of(lines, is_certain=holder in certain)
    if len(holders) > 1:  # It may be several files put together, of which no single one stands out.
        search.in_any_order(pl.concat(stored.values()))
    if search.doubt:
        raise AmbiguousError(search.doubt)
    for holder, lines in stored.items():
        search.edits_of(old.of(holder), lines, is_certain=holder in certain)
    if may_refuse and not new.config.columns.impressions and not search.is_mostly_copied:
        newest = Lines(old.storage, old.config, old.partitions[-_PROBED_PARTITIONS:])
        _require_no_altered_copy(new, newest, names, but=search.found[OLD])
    return search.found


class _Search:
    def __init__(self, new: Lines, names: list[str], *, may_refuse: bool) -> None:
        self._new, self._names, self._may_refuse, self._is_timed = new, names, may_refuse, TIME in names
        self._whole = new.keyed(names)
        self.left = self._whole
        """The delivered lines that have no pair yet."""
        self.found = NO_PAIRS
        self.doubt: str | None = None
        self._runs: tuple[tuple[int, int], pl.DataFrame] | None = None
        """The cached runs of `left`, with their width and the number of lines that `left` then had."""

    @property
    def is_mostly_copied(self) -> bool:
        return 2 * self.left.height <= self._whole.height

    def copies_of(self, stored: pl.DataFrame, *, is_certain: bool) -> None:
        self._take(one_to_one(self.left, stored, same=True) if is_certain else self._in_runs(stored))
        self.in_any_order(stored)

    def in_any_order(self, stored: pl.DataFrame) -> None:
        left, stored, is_timed = self.left, self._unpaired(stored), self._is_timed
        is_likely = self.is_mostly_copied or (is_timed and 2 * stored[TIME].n_unique() > stored.height)
        if min(left.height, stored.height) >= _FEWEST_LINES:  # All of one side is in the other.
            is_likely |= any(
                a[KEY].is_in(b[KEY].implode()).all() for a, b in ((left, stored), (stored, left))
            )
        if not chance.are_copies(left, stored, by_time=is_timed, is_likely=is_likely):
            return
        found, smaller = one_to_one(left, stored, same=True), min(left.height, stored.height)
        if not is_timed:
            if self._new.config.columns.impressions and 2 * found.height < smaller:
                return  # Small lines of a report come out the same week after week.
            is_scattered = found.height < _SCATTERED_SHARE * smaller and smaller > _LONG_RUN
            mistaken = chance.repeated_share(stored) * (smaller - found.height)
            if self._may_refuse and (is_scattered or mistaken > _TOLERATED_LOSS * self._whole.height):
                self.doubt = (
                    f"{found.height:,} of its rows equal rows of batch {found[HOLDER][0]}. That is more than "
                    "chance, but without columns.id or columns.time it cannot be told which are copies. If "
                    f"it overlaps that file, deliver only its new rows. {_KEEP}"
                )
                return
        self._take(found)
        if stored[HOLDER].n_unique() > 1:  # What was doubtful batch by batch is plain for them together.
            self.doubt = None

    def edits_of(self, old: Lines, stored: pl.DataFrame, *, is_certain: bool) -> None:
        ours, theirs = self.left, self._unpaired(stored)
        copied = stored.height - theirs.height
        if self._is_timed:
            ours, theirs = chance.within(ours, stored), chance.within(theirs, self._whole)
        if ours.height and theirs.height and (is_certain or copied >= min(ours.height, theirs.height)):
            self._take(
                self._edited(self._new.among(ours[ID], self._names), old.among(theirs[ID], self._names))
            )

    def _unpaired(self, stored: pl.DataFrame) -> pl.DataFrame:
        return stored.filter(~pl.col(ID).is_in(self.found[OLD].implode()))

    def _take(self, found: pl.DataFrame) -> None:
        if found.height:
            self.found = pl.concat([self.found, found])
            self.left = self.left.filter(~pl.col(ID).is_in(found[ID].implode()))

    def _in_runs(self, stored: pl.DataFrame) -> pl.DataFrame:
        """The lines that follow each other in both files alike, as where two exports overlap."""
        width = _LONG_RUN if chance.repeated_share(stored) > _OFTEN else _SHORT_RUN
        if self._runs is None or self._runs[0] != (width, self.left.height):
            self._runs = (width, self.left.height), _runs(self.left, width)
        ours, theirs = self._runs[1], _runs(stored, width)
        if not chance.are_copies(ours, theirs, by_time=False, is_likely=True):
            return NO_PAIRS
        unique = (runs.filter(pl.col(KEY).is_unique()) for runs in (ours, theirs))
        starts = next(unique).join(next(unique), on=KEY)
        partner = np.full(self.left.height, -1)
        for step in range(width):
            partner[starts["place"].to_numpy() + step] = starts["place_right"].to_numpy() + step
        new = self.left.with_columns(place=partner).unique("place", keep="first")
        return as_pairs(new, stored.with_columns(place=pl.int_range(pl.len())), ["place"], same=True)

    def _edited(self, ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
        """Pairs lines that differ in one cell, then in outcomes or numbers, then in all but the time."""
        places, found = range(len(self._names)), [NO_PAIRS]
        views = [[other for other in places if other != place] for place in places]
        views.sort(key=lambda view: self._is_timed and 0 not in view)  # The time is the least likely edit.
        views.append([place for place in places if self._names[place] not in (LABEL, WEIGHT)])
        views.append(_without_numbers(self._new, self._names))
        for view in [*views, *([[0]] if self._is_timed else [])]:
            new, old = (cells.select(ID, TIME, HOLDER, combined(view)) for cells in (ours, theirs))
            # One or two near lines among many that are simply other rows may well be chance.
            is_timed = self._is_timed and 0 in view
            enough = 1 if is_timed or min(new.height, old.height) <= _LONG_RUN else _FEWEST_LINES
            is_likely = new[KEY].is_in(old[KEY].implode()).sum() >= enough
            if is_likely and chance.are_copies(new, old, by_time=False, is_likely=True):
                found.append(one_to_one(new, old, same=False))
                ours = ours.filter(~pl.col(ID).is_in(found[-1][ID].implode()))
                theirs = theirs.filter(~pl.col(ID).is_in(found[-1][OLD].implode()))
        return pl.concat(found)


def _runs(lines: pl.DataFrame, width: int) -> pl.DataFrame:
    """For each `place`, one hash of the `width` lines from there on."""
    count = max(lines.height - width + 1, 0)
    steps = pl.DataFrame({str(step): lines[KEY].slice(step, count).hash(step) for step in range(width)})
    return steps.select(combined(range(width)), place=pl.int_range(pl.len()))


def _shares_a_line(keys: pl.Series, old: Lines, names: list[str]) -> bool:
    for partition in old.partitions:
        name = (
            partition.path,
            partition.checksum,
            partition.created,
            *names,
            old.config.columns.model_dump_json(),
        )
        if name not in _keys:
            if sum(map(len, _keys.values())) > _CACHED_ROWS:
                _keys.clear()
            _keys[name] = Lines(old.storage, old.config, [partition]).keyed(names)[KEY]
        if _keys[name].is_in(keys.implode()).any():
            return True
    return False


def _require_no_altered_copy(new: Lines, old: Lines, names: list[str], *, but: pl.Series) -> None:
    """Refuse a copy in which a whole column was changed, or all the numbers and times, as by rounding.

    The stored lines in `but` have a pair already.
    """
    places = range(len(names))
    views = {name: [p for p in places if p != place] for place, name in enumerate(names)}
    views["numbers and times"] = _without_numbers(new, names)
    first, last = min(p.first_time for p in new.partitions), max(p.last_time for p in new.partitions)
    is_near = pl.col(TIME).is_between(first, last) if TIME in names else pl.lit(True)
    probe = pl.concat(old.cells(names, lambda rows: rows.filter(is_near).head(_PROBE_ROWS)))
    probe = probe.filter(~pl.col(ID).is_in(but.implode()))
    if probe.height < _FEWEST_PROBE_ROWS:
        return
    everything = combined(places)
    keys = [
        (everything ^ combined([p for p in places if p not in view])).alias(str(number))
        for number, view in enumerate(views.values())
    ]
    wanted = probe.select(keys)
    hits = {name: pl.repeat(False, probe.height, eager=True) for name in wanted.columns}
    for cells in new.cells(names):
        for found in cells.lazy().select(keys).collect():
            shared = found.filter(found.is_in(wanted[found.name].implode()))
            hits[found.name] |= wanted[found.name].is_in(shared.implode())
    shares = pl.DataFrame(hits).group_by(probe[HOLDER], maintain_order=True).agg(pl.all().mean(), pl.len())
    shares = shares.filter(pl.col("len") >= _FEWEST_PROBE_ROWS)
    for number, (name, view) in enumerate(views.items()):
        for holder, share in shares.filter(pl.col(str(number)) > 0.5).select(HOLDER, str(number)).rows():
            # A stored line is as likely to have a twin in the file by chance as one of the file's own is.
            ours, theirs = (lines.keyed([names[p] for p in view]) for lines in (new, old.of(holder)))
            by_chance = max(map(chance.repeated_share, (ours, theirs)))
            if by_chance < 0.25 and share > 0.5 + by_chance:
                raise AmbiguousError(
                    f"It repeats the rows of batch {holder} with other values of {_shown(new, name)}. If it "
                    f"corrects that file, run `clickgate remove {holder}`. {_KEEP}"
                )


def _without_numbers(lines: Lines, names: list[str]) -> list[int]:
    """The places of the columns that no rounding changes: the label and the categories."""
    kinds = dict(lines.config.log_schema.log_fields)
    return [p for p, name in enumerate(names) if name == LABEL or kinds.get(name) in ("categorical", "multi")]


def _shown(new: Lines, name: str) -> str:
    """A reserved column by the name that the file has for it."""
    columns = new.config.columns
    return {TIME: columns.time, LABEL: columns.label, WEIGHT: columns.weight}.get(name) or name
