"""Masks erased values in what clickgate wrote for people: alerts, slices, reasons, reports and logs."""

import re
from functools import partial
from pathlib import Path

from clickgate.ingest.stored.erasures import Erased
from clickgate.ingest.stored.masking import masked, spans_to_mask
from clickgate.registry import verdicts
from clickgate.storage import prose
from clickgate.workflows.workspace import Workspace

_LOGS = ("logs/*.log", "kubeflow/*.log", "airflow/logs/**/*.log")


def mask_ledger(workspace: Workspace, erased: Erased) -> None:
    prose.rewrite_in_ledger(workspace.ledger, partial(masked, erased=erased))


def mask_receipts(workspace: Workspace, erased: Erased) -> None:
    """They are copies of the ledger's rows, also of those that it has since replaced."""
    prose.rewrite_in_receipts(workspace.files, partial(masked, erased=erased))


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
