"""Gives each returned row the id under which it is logged, and by which its feedback must name it."""

import os
from collections import Counter

from clickgate.config.schema import Field
from clickgate.ingestion.values.json_cells import Column
from clickgate.serving.requests.columns import spread
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.rows import RequestRows
from clickgate.serving.requests.sizes import LONGEST_ID


def for_rows(rows: RequestRows, id_column: str | None) -> list[str]:
    """Return each row's own id, or a new random one for a row that has none."""
    prefix = _random_prefix()
    return [given or f"{prefix}-{place}" for place, given in enumerate(_given(rows, id_column))]


def for_candidates(rows: RequestRows, id_column: str | None, returned: list[int]) -> list[str]:
    """Return a distinct id for each returned candidate. A shared id gets the candidate's index added."""
    prefix = _random_prefix()
    if not id_column:
        return [f"{prefix}-{place}" for place in returned]
    given = _given(rows, id_column)
    uses, ids = Counter(given), []
    for place in returned:
        name = given[place]
        if not (name and uses[name] == 1 and rows.has_own(place, id_column)):
            name = f"{name or prefix}-{place}"
            while name in uses:  # another candidate came with this very id
                name += f"-{place}"
        ids.append(name)
    return ids


def _given(rows: RequestRows, id_column: str | None) -> Column:
    given = rows.column(Field(id_column, "categorical")) if id_column else [None]
    if max(map(len, filter(None, given)), default=0) > LONGEST_ID:
        raise RequestError(id_column, f"an impression id holds at most {LONGEST_ID:,} characters")
    return spread(given, len(rows))


def _random_prefix() -> str:
    return os.urandom(12).hex()
