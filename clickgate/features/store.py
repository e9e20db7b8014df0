"""What the rest of clickgate asks of a feature store. `feature_repo.store` provides it with Feast."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl

from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError
from clickgate.features.published import Published
from clickgate.features.views import View
from clickgate.runtime.workers import HERE, Workers

Entry = tuple[Any, ...]
"""An entity's stamp in seconds since 1970, then its values in the order of the view's fields."""


def blank(view: View) -> Entry:
    """The entry of an entity that the store does not hold. No comparison with its stamp is true."""
    return (math.nan, *[None] * len(view.fields))


class FeatureStore(Protocol):
    def publish(self) -> Published:
        """Compute what is new in the stored partitions, and put online what has fallen due."""

    def join(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        """`frame` with the schema's derived fields and its features: the same rows in the same order.

        A row is joined as of its `_time`, or as of the present if it has none. A value that it supplies wins.
        """

    def workers_for(self, schema: Schema) -> Workers:
        """Those who may join rows of `schema` side by side. What they need is published first."""
        return HERE

    def look_up(self, frame: pl.DataFrame, schema: Schema, some: Sequence[View]) -> pl.DataFrame:
        """As `join`, for only `some` of the schema's views, whose keys `frame` holds."""

    def latest(self, view: View, keys: Sequence[str]) -> list[Entry]:
        """Each key's newest values, from the online store. It blocks."""

    def is_stale(self, state: Published) -> bool:
        """Whether the online store holds something else than what the ledger says was published to it."""

    def reconnect(self) -> None:
        """Read the online store that clickgate.yaml names now, should that have been edited."""


def read_published(
    store: FeatureStore, state: Published, asked: Sequence[tuple[View, Sequence[str]]]
) -> list[dict[str, Entry]]:
    """The entries of each view's keys. It raises rather than answer from a store that lacks `state`."""
    if not store.is_stale(state):
        answers = [dict(zip(keys, store.latest(view, keys), strict=True)) for view, keys in asked]
        if not store.is_stale(state):  # it may have been emptied in between
            return answers
    raise ClickgateError("It does not hold what was published, and is being filled again.")
