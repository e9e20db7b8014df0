"""Opens the record of published features that release 8b68a37 wrote. `tables.upgrades` opens its files."""

from typing import Any


def in_current_format(record: Any) -> Any:
    """Convert the ledger's record of what was published, if it has format 1."""
    if not isinstance(record, dict) or record.get("format") != 1:
        return record
    tables = {name: dict(table) for name, table in record["tables"].items()}
    for table in tables.values():
        table["paused_at"] = table["last_stamp"] if table.pop("historical") else None
    return {"revision": record["revision"], "tables": tables}
