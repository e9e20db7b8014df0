"""Writing a version as an ONNX file."""

from functools import partial
from pathlib import Path

import polars as pl

from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.feature_repo.store import FeastStore
from clickgate.registry import verdicts, versions
from clickgate.storage.files import whole_file
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace


class ExportedModel(Frozen):
    """The files that an export wrote."""

    version: str
    verdict: str
    file: Path
    description: Path
    """JSON: the inputs, which of them Feast supplies, and test rows with their scores."""


@workflow
def export(workspace: Workspace, version: str, file: str | Path) -> ExportedModel:
    """Write one standard ONNX file that takes raw values and gives the version's scores.

    >>> clickgate.export("ads", "v1", "model.onnx").file.name
    'model.onnx'
    """
    from clickgate.scoring.onnx import vocabulary
    from clickgate.scoring.onnx.exporting import to_onnx

    target = Path(file).absolute()
    if target.suffix.lower() != ".onnx" or target.is_dir():
        raise InputError(f"{file} must be a file whose name ends in .onnx.")
    storage, config, found = workspace.storage, workspace.config, versions.get(workspace.ledger, version)
    content = versions.read_file(storage.files, found, MODEL_FILE)
    categories = partial(vocabulary.categories, storage, config, FeastStore(storage, config))
    try:
        if (judged := verdicts.latest(storage.ledger, found.name)) is None:
            raise RefusedError(f"It has no verdict, and so no test rows: run `clickgate gate {found.name}`.")
        probe, position = pl.read_parquet(storage.files.read(judged.probe)), config.serving.position
        model, described = to_onnx(found.name, content, judged.outcome, probe, position, categories)
    except RefusedError as error:
        raise RefusedError(f"{found.name} cannot be exported. {error}") from None
    beside = target.with_name(f"{target.name}.json")
    with whole_file(beside) as description, whole_file(target) as scratch:
        description.write_text(described.model_dump_json(indent=1), encoding="utf-8")
        scratch.write_bytes(model)
    return ExportedModel(
        version=described.version, verdict=described.verdict, file=target, description=beside
    )
