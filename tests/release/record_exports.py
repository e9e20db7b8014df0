"""Records exports.tar.xz: small workspaces whose logs are then delivered again by test_exports.py.

Run it with a release's code on the path: `python record_exports.py /srv/exports TARGET.tar.xz`.
"""

import random
import sys
import tarfile
from pathlib import Path

from clickgate.ingestion.storing import ingest
from clickgate.workflows.workspace import Workspace

FIELDS = "categorical: [ad, site]"
SETTINGS = {
    "timed": f"columns: {{label: clicks, time: time, {FIELDS}}}",
    "untimed": f"columns: {{label: clicks, {FIELDS}}}",
    "with_ids": f"columns: {{label: clicks, time: time, id: id, {FIELDS}}}",
    "report": f"columns: {{label: clicks, time: time, impressions: shown, {FIELDS}}}",
}
ADS = "entities: {ad: {key: ad, categorical: [brand]}}"


def record(folder: Path, target: Path) -> None:
    chance = random.Random(0)
    lines = (
        f"{n},2026-03-{1 + n // 20:02},a{n % 20},s{chance.randrange(999)},"
        f"{chance.randint(5, 90)},{int(n % 3 == 0)}\n"
        for n in range(200)
    )
    log = "id,time,ad,site,shown,clicks\n" + "".join(lines)
    for name, settings in SETTINGS.items():
        workspace = Workspace.create(folder / name, f"{settings}\n{ADS}")
        (workspace.root / "log.csv").write_text(log)
        ingest(workspace.storage, workspace.config, [str(workspace.root / "log.csv")])
        for brand in "AB":
            (workspace.root / f"{brand}.csv").write_text(f"ad,brand\na0,{brand}\n")
            ingest(workspace.storage, workspace.config, [str(workspace.root / f"{brand}.csv")], entity="ad")
    with tarfile.open(target, "w:xz") as archive:
        for name in SETTINGS:
            archive.add(folder / name, name)


if __name__ == "__main__":
    record(*map(Path, sys.argv[1:]))
