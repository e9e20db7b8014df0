"""The `serving` section of the settings."""

import ipaddress
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, field_validator, model_validator

from clickgate.config.operations import Port
from clickgate.config.upgrades import without_unread_columns
from clickgate.config.values import Frozen


class Serving(Frozen):
    """Where the service listens, what it accepts, and what it remembers."""

    host: str = "127.0.0.1"
    """The IP address to listen on. Any but loopback needs a token in `CLICKGATE_TOKEN`."""
    port: Port = 3000
    """The port to listen on."""
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    """The processes that answer requests. Each holds its own models and cache. Use up to one for each core.
    """
    max_body_bytes: PositiveInt = 16 * 2**20
    """The largest body that a request may have."""
    max_rows: PositiveInt = 10_000
    """The most rows, candidates or impression ids that one request may hold."""
    max_values: PositiveInt = 750_000
    """The most cells, and values inside cells, that one request may hold. A `name: value` pair inside a cell
    counts as two. They are counted before the body is decoded, so a comma or an opening bracket inside a text
    counts as one.
    """
    cache_entries: Annotated[int, Field(ge=0)] = 200_000
    """The entities that a worker remembers for each feature view that has no replica. With 0 it asks the
    online store every time, and uses no replica.
    """
    cache_bytes: Annotated[int, Field(ge=0)] = 128 * 2**20
    """The memory that they may take for each view, keys included. An entry of over 256 KiB is never kept."""
    preload_entries: Annotated[int, Field(ge=0)] = 1_000_000
    """A view with no more keys than this, in at most 1 GiB, is published with a replica: a file that all
    workers map, so that no request waits for the online store. With 0 none is.
    """
    store_timeout_ms: PositiveFloat = 500
    """How long a request waits for the online store, for every 200 keys that it must read. After that it is
    scored without them.
    """
    log_columns: tuple[Annotated[str, StringConstraints(min_length=1, max_length=200)], ...] = ()
    """Columns that no model reads yet, and that are to be stored with served rows. Any other such column of a
    request is stored nowhere.
    """
    position: int | str = 1
    """The value at which `predict`, the service and exports hold `columns.position`."""
    explore: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of `/rank` requests in which an uncertain candidate may come first. Such a request logs all
    its candidates. A running service follows an edit.
    """

    native_cpu: Literal["x86-64-v2", "x86-64-v3", "x86-64-v4"] | None = Field(
        None, exclude_if=lambda cpu: cpu is None
    )
    """With it, each promotion, rollback and publish writes the champion's bundle to `native/model.bundle` in
    the file store. Give the `--cpu` that your servers' native library was exported for.
    """
    _upgrade = model_validator(mode="before")(without_unread_columns)

    @field_validator("host")
    @classmethod
    def _host_is_an_address(cls, host: str) -> str:
        return str(ipaddress.ip_address(host))

    @property
    def uses_replicas(self) -> bool:
        return bool(self.cache_entries and self.preload_entries)
