"""Masks erased values in the gate's reports and in the servers' log files."""

import re
from pathlib import Path

from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.erasure.masking import masked, spans_to_mask
from clickgate.registry import verdicts
from clickgate.storage.files import Files

_LOGS = ("logs/*.log", "kubeflow/*.log", "airflow/logs/**/*.log")


def mask_gate_reports(files: Files, erased: Erased) -> None:
    for path in (path for path in files.find(verdicts.FOLDER) if path.endswith(".html")):
        page = files.read(path).decode()
        # Only the text between tags, so that no number of a chart's geometry is taken for a value.
        clean = re.sub(r"(?<=>)[^<]+", lambda text: masked(text[0], erased), page)
        if clean != page:
            files.write(path, clean.encode())


def mask_server_logs(state: Path, erased: Erased) -> None:
    """Overwrite the values in place and at the same length, since a server may be appending to the file."""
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
