"""Masks erased values in what clickgate wrote for people: alerts, slices, reasons, reports and logs."""

import gzip
import json
import re
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from clickgate.logs.erasures import MASK, Erased
from clickgate.registry import verdicts
from clickgate.storage import receipts, tables
from clickgate.storage.workspace import Workspace

_PROSE_COLUMNS = (tables.batches.c.details, tables.verdicts.c.body, tables.deployments.c.reason)
_PROSE_RECORDS = ("windows/", "measured/", "monitoring", "journal/", "erasures/")
_LOGS = ("logs/*.log", "kubeflow/*.log", "airflow/logs/**/*.log")
_QUOTES = ("'", "&#39;")
_UNMISTAKABLE = re.compile(r"(?=.*[\d@]).{6,}")
"""A value such as `7` or `sport` may stand in a sentence by chance. One of this shape does not."""


def spans_to_mask(text: str, erased: Erased) -> list[tuple[int, int]]:
    """Where the text names an erased value: in quotes, after `column = `, or unmistakably in a sentence."""
    openings = tuple(f"{column} = " for column in erased.columns)
    return [
        (start, end)
        for start, end in erased.spans_in(text)
        if text.endswith(openings, 0, start)
        or (text.endswith(_QUOTES, 0, start) and text.startswith(_QUOTES, end))
        or (" " in text[:start] + text[end:] and _UNMISTAKABLE.fullmatch(text, start, end))
    ]


def masked(value: Any, erased: Erased) -> Any:
    """A text, or a JSON value, with `MASK` wherever it names an erased value."""
    if isinstance(value, dict):
        return {masked(key, erased): masked(inner, erased) for key, inner in value.items()}
    if isinstance(value, list):
        return [masked(inner, erased) for inner in value]
    for start, end in reversed(spans_to_mask(value, erased)) if isinstance(value, str) else ():
        value = value[:start] + MASK + value[end:]
    return value


def mask_ledger(workspace: Workspace, erased: Erased) -> None:
    is_prose = sa.or_(*map(tables.records.c.key.startswith, _PROSE_RECORDS))
    for column, wanted in (*((c, sa.true()) for c in _PROSE_COLUMNS), (tables.records.c.value, is_prose)):
        key = receipts.KEYS[column.table.name]
        with workspace.ledger.read() as connection:
            rows = connection.execute(sa.select(key, column).where(wanted))
            names = [name for name, value in rows if masked(value, erased) != value]
        for name in names:
            with workspace.ledger.transaction(routine=True) as connection:
                value = masked(connection.scalar(sa.select(column).where(key == name)), erased)
                connection.execute(column.table.update().where(key == name).values({column: value}))


def mask_receipts(workspace: Workspace, erased: Erased) -> None:
    """They are copies of the ledger's rows, also of those that it has since replaced."""
    prose = {column.table.name: column.name for column in _PROSE_COLUMNS}
    for path in receipts.paths(workspace.files):
        found, changed = [*map(json.loads, gzip.decompress(workspace.files.read(path)).splitlines())], False
        for table, row in ((receipt["table"], receipt["row"]) for receipt in found):
            name = "value" if str(row.get("key")).startswith(_PROSE_RECORDS) else prose.get(table)
            if name and (clean := masked(row[name], erased)) != row[name]:
                row[name], changed = clean, True
        if changed:
            workspace.files.write(path, gzip.compress("".join(f"{json.dumps(r)}\n" for r in found).encode()))


def mask_gate_reports(workspace: Workspace, erased: Erased) -> None:
    for path in (path for path in workspace.files.find(verdicts.FOLDER) if path.endswith(".html")):
        page = workspace.files.read(path).decode()
        # Only the text between tags, so that no number of a chart's geometry is taken for a value.
        clean = re.sub(r"(?<=>)[^<]+", lambda text: masked(text[0], erased), page)
        if clean != page:
            workspace.files.write(path, clean.encode())


def mask_server_logs(state: Path, erased: Erased) -> None:
    """Byte for byte and in place, since a server may be appending to the file."""
    for path in (path for pattern in _LOGS for path in state.glob(pattern)):
        with path.open("r+b") as file:
            while line := file.readline():
                text, after = line.decode(errors="surrogateescape"), file.tell()
                for start, end in spans_to_mask(text, erased):
                    before, value = (
                        part.encode(errors="surrogateescape") for part in (text[:start], text[start:end])
                    )
                    file.seek(after - len(line) + len(before))
                    file.write(b"*" * len(value))
                    file.seek(after)
