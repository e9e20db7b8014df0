"""What the rest of clickgate asks of a feature store. `feature_repo.store` provides it with Feast."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl

from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError
from clickgate.features.published import PublishedFeatures
from clickgate.features.views import View
from clickgate.runtime.workers import HERE, Workers

Entry = tuple[Any, ...]
"""An entity's stamp in seconds since 1970, then its values in the order of the view's fields."""


def blank(view: View) -> Entry:
    """Return the entry of an entity that the store lacks. Its stamp is NaN, so no comparison holds."""
    return (math.nan, *[None] * len(view.fields))


class FeatureStore(Protocol):
    def publish(self) -> PublishedFeatures:
        """Compute what is new in the stored partitions, and put online what has fallen due."""

    def join(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        """Return `frame` with the schema's derived fields and features, its rows in the same order.

        A row is joined as of its `_time`, or as of the present if it has none. A value that it supplies wins.
        A served row that has kept its features keeps them, even those that it lacked.
        """

    def workers_for(self, schema: Schema) -> Workers:
        """Publish what `schema` needs, and return the workers that may join its rows in parallel."""
        return HERE

    def look_up(self, frame: pl.DataFrame, schema: Schema, some: Sequence[View]) -> pl.DataFrame:
        """Join only `some` of the schema's views, as `join` would. `frame` must hold their keys."""

    def latest(self, view: View, keys: Sequence[str]) -> list[Entry]:
        """Read each key's newest values from the online store. The call blocks."""

    def is_stale(self, state: PublishedFeatures) -> bool:
        """Whether the online store holds something else than what the ledger says was published to it."""

    def reconnect(self) -> None:
        """Read the online store that clickgate.yaml names now, should that have been edited."""


def read_published(
    store: FeatureStore, state: PublishedFeatures, asked: Sequence[tuple[View, Sequence[str]]]
) -> list[dict[str, Entry]]:
    """Read the entries of each view's keys. Raise if the online store does not hold `state`."""
    if not store.is_stale(state):
        answers = [dict(zip(keys, store.latest(view, keys), strict=True)) for view, keys in asked]
        if not store.is_stale(state):  # it may have been emptied in between
            return answers
    raise ClickgateError("It does not hold what was published, and is being filled again.")
