"""The version that training registers for each of four real sets, as the gate measures it.

Unlike the models of `benchmarks.quality`, it has caught up on its validation rows. Its holdout is that
benchmark's test rows. A set without a preset gets the settings that `init` infers.
"""

import tempfile
from pathlib import Path
from typing import Any

import polars as pl

import clickgate
from benchmarks.harness import REAL_LOGS, check, options, progress, report
from benchmarks.inputs.samples import FILES
from clickgate.config.loading import override
from clickgate.feature_repo.store import FeastStore
from clickgate.registry import verdicts, versions
from clickgate.storage.manifest import sparsity_label
from clickgate.workflows.replaying import train_in_process
from clickgate.workflows.workspace import Workspace

PARTS = {"frappe": ("train", "valid"), "movielens": ("train", "valid", "test")}
"""The files that make up the log of a set without a preset, in order. The last one is the holdout."""
SETS = ("criteo", "kuairand", *PARTS)


def filled(name: str, folder: Path) -> Workspace:
    check((REAL_LOGS / name).is_dir(), f"{name} is not in {REAL_LOGS}")
    files: dict[str | None, Path]
    if name in PARTS:
        parts = [pl.read_csv(REAL_LOGS / name / f"{part}.csv.gz", infer_schema=False) for part in PARTS[name]]
        (log := pl.concat(parts)).write_csv(file := folder / "log.csv")
        root, holdout = clickgate.init(folder / name, source=file).workspace, parts[-1].height / log.height
        files = {None: file}
    else:
        root, holdout = clickgate.init(folder / name, preset=name).workspace, 0.15
        files = {entity: REAL_LOGS / name / file for entity, file in FILES[name].items()}
    for entity, file in files.items():
        clickgate.ingest(root, file, entity=entity)
    workspace = Workspace.open(root)
    return Workspace.of(workspace.root, override(workspace.config, {"split": {"holdout": holdout}}))


def shipped(workspace: Workspace) -> dict[str, Any]:
    version = train_in_process(workspace, FeastStore(workspace.storage, workspace.config))
    judged = verdicts.latest(workspace.ledger, version)
    assert judged is not None
    own, parent = (judged.verdict.measures[role] for role in ("challenger", "parent"))
    return {
        "holdout_rows": own.rows,
        "auc": own.auc,
        "auc_of_the_dense_parent": parent.auc,
        "calibration": own.calibration,
        "kept": sparsity_label(versions.get(workspace.ledger, version).manifest.sparsity),
        "verdict": f"{judged.verdict.outcome}: {judged.verdict.reason}",
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", choices=SETS, action="append", help="run this set alone")
    arguments, details = parser.parse_args(), {}
    for name in arguments.only or SETS:
        progress(f"Training on {name}")
        with tempfile.TemporaryDirectory(prefix="clickgate-benchmark-") as folder:
            details[name] = shipped(filled(name, Path(folder)))
    report({}, details, as_json=arguments.json)


if __name__ == "__main__":
    main()
