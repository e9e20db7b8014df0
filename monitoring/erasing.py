"""Masks erased values in Evidently's reports, here and in the file store. This does not import Evidently."""

import json
import os

from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.erasure.masking import masked
from clickgate.monitoring import content_policy, dashboard, shared_copies
from clickgate.storage.files import whole_file
from clickgate.storage.stores import Storage


def mask_reports(storage: Storage, erased: Erased) -> None:
    files, folder = storage.files, dashboard.folder(storage)
    with storage.ledger.lock("reports"):
        shared_copies.Receiver(storage).fetch_new()  # Another machine may have written some.
        copies = {copy.place for copy in shared_copies.stored(storage)}
        for path in sorted(folder.rglob("*.json")):
            content, place = path.read_text("utf-8"), path.relative_to(folder).as_posix()
            if (clean := _masked_json(content, erased)) != content:
                with whole_file(path) as scratch:
                    scratch.write_text(clean, "utf-8")
                    os.utime(scratch, (path.stat().st_mtime,) * 2)  # A report expires by this time.
                if place in copies:
                    shared_copies.send(storage, place)
        for page in files.find(dashboard.FILE_REPORTS):
            content = files.read(page).decode()
            clean = content_policy.with_other_data(content, lambda data: _masked_json(data, erased))
            if clean != content:
                files.write(page, clean.encode())


def _masked_json(text: str, erased: Erased) -> str:
    """The JSON with erased values masked. It is the very same text if it names none."""
    before = json.dumps(value := json.loads(text))
    return text if (after := json.dumps(masked(value, erased))) == before else after
