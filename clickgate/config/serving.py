"""The service's limits and behaviour."""

import ipaddress
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, field_validator, model_validator

from clickgate.config.operations import Port
from clickgate.config.values import Frozen


class Serving(Frozen):
    host: str = "127.0.0.1"
    """The IP address to listen on. Any but loopback needs a token in `CLICKGATE_TOKEN`."""
    port: Port = 3000
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    """Processes that answer requests. Each holds its own copy of the models and the cache."""
    max_body_bytes: PositiveInt = 16 * 2**20
    max_rows: PositiveInt = 10_000
    """Rows, candidates or impression ids in one request."""
    max_values: PositiveInt = 750_000
    """Cells, and values inside cells, in one request. A `name: value` pair inside a cell counts as two."""
    cache_entries: Annotated[int, Field(ge=0)] = 200_000
    """Entities remembered for each feature view. 0 asks the online store every time."""
    cache_bytes: Annotated[int, Field(ge=0)] = 128 * 2**20
    """The memory that they may take, for each feature view."""
    preload_entries: Annotated[int, Field(ge=0)] = 100_000
    """A view with no more keys than this is read into the cache ahead of requests."""
    store_timeout_ms: PositiveFloat = 500
    """How long a request waits for the online store before it is scored without it."""
    log_columns: tuple[Annotated[str, StringConstraints(min_length=1, max_length=200)], ...] = ()
    """Columns that no model reads yet, to be kept with served rows. Any other such column is not stored."""
    position: int | str = 1
    """The value at which `columns.position` is held."""

    @model_validator(mode="before")
    @classmethod
    def _without_unread_columns(cls, settings: Any) -> Any:
        """Stored settings may hold this limit, whose place `log_columns` has taken."""
        if isinstance(settings, dict):
            return {name: value for name, value in settings.items() if name != "unread_columns"}
        return settings

    @field_validator("host")
    @classmethod
    def _host_is_an_address(cls, host: str) -> str:
        return str(ipaddress.ip_address(host))
