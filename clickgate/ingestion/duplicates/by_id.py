"""Pairs the delivered lines of a log with ids with the stored lines of the same ids."""

import polars as pl

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.ingestion.duplicates.lines import HOLDER, KEY, SAME, AmbiguousError, Lines, as_pairs, reserved

_FEWEST_PAIRS, _MOST_PAIRS = 5, 5_000
"""Between so many lines of equal id are compared, to tell whether they are the same impressions."""


def pairs(new: Lines, old: Lines, *, may_refuse: bool) -> pl.DataFrame:
    """Pair the lines by id. Two are equal if all the columns that both files have agree, even unused ones."""
    own = reserved(new.config.columns, new.partitions[0].kind)
    names = [*own, *(name for name in new.names if name in old.names)]
    found = as_pairs(new.keyed(names), old.keyed(names), [ID], pl.col(KEY) == pl.col(f"{KEY}_right"))
    if may_refuse:
        for (holder,), some in found.group_by(HOLDER, maintain_order=True):
            if some.height >= _FEWEST_PAIRS and 2 * some[SAME].sum() < some.height:
                _require_same_impressions(new, old.of(holder), some[ID].head(_MOST_PAIRS), own)
    return found


def _require_same_impressions(new: Lines, old: Lines, ids: pl.Series, own: list[str]) -> None:
    """Refuse ids that start again in each file. Most cells then differ, while a correction changes few."""
    fields = [name for name, _ in new.config.log_schema.log_fields if name in old.names]
    names = [*own, *fields]
    both = new.among(ids, names).join(old.among(ids, names), on=ID)
    agrees = {}
    for place, name in enumerate(names):
        ours, theirs = both[str(place)], both[f"{place}_right"]
        chance = float(((theirs.unique_counts() / len(theirs)) ** 2).sum())
        if chance < 1 or name == TIME:  # A column of one value agrees whatever the rows are.
            agrees[name] = 2 * (ours == theirs).sum() / len(ours) >= 1 + min(chance, 0.99)
    has_other_outcomes = not all([agrees.pop(LABEL, True), agrees.pop(WEIGHT, True)])
    has_other_cells = 2 * sum(agrees.values()) < len(agrees)
    if (not agrees[TIME] and (has_other_cells or has_other_outcomes)) if TIME in own else has_other_cells:
        holder = old.partitions[0].batch
        raise AmbiguousError(
            f"Its ids, such as {ids[0][:40]!r}, are stored in batch {holder} with rows that have little else "
            "in common with its own. If the ids start again in each file, take columns.id out of "
            f"clickgate.yaml. If this file corrects that one, run `clickgate remove {holder}`. Then replay "
            "this batch."
        )
