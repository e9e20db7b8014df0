"""Delta tables. Their folders also hold files whose rows were deleted, so only the log says what counts."""

from urllib.parse import unquote

from clickgate.errors import InputError

LOG = "/_delta_log/"


def live_files(address: str) -> list[str]:
    """The Parquet files of the table's latest version, relative to its folder."""
    try:
        import deltalake
    except ImportError:
        raise InputError("it belongs to a Delta table; install the extra `clickgate[delta]`") from None
    try:
        table = deltalake.DeltaTable(address)
        paths = table.get_add_actions().column("path").to_pylist()
        is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        may_mask = "deletionVectors" in (table.protocol().reader_features or ())
        is_masked = may_mask and any(batch.num_rows for batch in table.deletion_vectors())
    except (deltalake.exceptions.DeltaError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"its Delta table's log is damaged ({cause}); export the table as Parquet") from None
    if is_masked:
        raise InputError("its Delta table has deletion vectors; run REORG TABLE ... APPLY (PURGE) first")
    if is_mapped or any("://" in path for path in paths):
        raise InputError("its Delta table maps columns or is a shallow clone; export the table as Parquet")
    return [unquote(path) for path in paths]
