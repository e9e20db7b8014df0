"""Writing a version as an ONNX file."""

from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.registry import versions
from clickgate.storage.files import whole_file
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace


class Exported(Frozen):
    version: str
    verdict: str
    file: Path
    description: Path
    """JSON: the inputs, which of them Feast supplies, and test rows with their scores."""


@workflow
def export(workspace: Workspace, version: str, file: str | Path) -> Exported:
    """Write one standard ONNX file that takes raw values and gives the version's scores."""
    from clickgate.scoring.onnx.exporting import to_onnx

    target = Path(file).absolute()
    if target.suffix.lower() != ".onnx" or target.is_dir():
        raise InputError(f"{file} must be a file whose name ends in .onnx.")
    model, described = to_onnx(
        workspace.storage,
        workspace.config,
        FeastStore(workspace.storage, workspace.config),
        versions.get(workspace.ledger, version),
    )
    beside = target.with_name(f"{target.name}.json")
    with whole_file(beside) as description, whole_file(target) as scratch:
        description.write_text(described.model_dump_json(indent=1), encoding="utf-8")
        scratch.write_bytes(model)
    return Exported(version=described.version, verdict=described.verdict, file=target, description=beside)
