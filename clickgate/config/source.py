"""Where raw logs arrive and how they are read."""

from clickgate.config.values import Frozen


class Source(Frozen):
    folder: str = "incoming"
    """The folder that `ingest` without a file, and the `ingest_logs` DAG, pull from."""
    header: tuple[str, ...] | None = None
    """Column names, for files that have no header line."""
    time_format: str | None = None
    """A strftime pattern, for times that are neither ISO 8601 nor epoch numbers."""
