"""Writing a version for servers without Python: as an ONNX file, or as a native library with its features."""

import logging
from functools import partial
from pathlib import Path

import polars as pl

from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.feature_repo import bundles, publishing
from clickgate.feature_repo.store import FeastStore
from clickgate.registry import verdicts, versions
from clickgate.storage.files import whole_file
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_USUAL_CPU = "x86-64-v3"


class ExportedModel(Frozen):
    """The files that an export wrote."""

    version: str
    verdict: str
    file: Path
    """The ONNX file, or the native library's folder."""
    description: Path
    """JSON: the inputs, and which of them Feast supplies. For ONNX it has test rows with their scores."""
    warnings: tuple[str, ...] = ()


@workflow
def export(
    workspace: Workspace, version: str, file: str | Path, *, native: bool = False, cpu: str | None = None
) -> ExportedModel:
    """Write one standard ONNX file that takes raw values and gives the version's scores.

    With `native`, `file` is a folder. It gets a library with a C interface for that `cpu`, and a bundle of
    the model and its features.

    >>> clickgate.export("ads", "v1", "model.onnx").file.name
    'model.onnx'
    """
    target = Path(file).absolute()
    if native and (target.suffix.lower() == ".onnx" or target.is_file()):
        raise InputError(f"With --native, {file} must be a folder.")
    if not native and (target.suffix.lower() != ".onnx" or target.is_dir()):
        raise InputError(f"{file} must be a file whose name ends in .onnx. For a library, add --native.")
    if cpu and not native:
        raise InputError("--cpu goes with --native.")
    found = versions.get(workspace.ledger, version)
    content = versions.read_file(workspace.files, found, MODEL_FILE)
    try:
        if (judged := verdicts.latest(workspace.ledger, found.name)) is None:
            raise RefusedError(f"It has no verdict, and so no test rows: run `clickgate gate {found.name}`.")
        probe = pl.read_parquet(workspace.files.read(judged.probe))
        write = (
            partial(_as_library, cpu=cpu or workspace.config.serving.native_cpu or _USUAL_CPU)
            if native
            else _as_onnx
        )
        return write(workspace, found, content, judged.outcome, probe, target)
    except RefusedError as error:
        raise RefusedError(f"{found.name} cannot be exported. {error}") from None


def _as_onnx(
    workspace: Workspace,
    version: versions.Version,
    content: bytes,
    verdict: str,
    probe: pl.DataFrame,
    target: Path,
) -> ExportedModel:
    from clickgate.scoring.onnx import vocabulary
    from clickgate.scoring.onnx.exporting import to_onnx

    storage, config = workspace.storage, workspace.config
    categories = partial(vocabulary.categories, storage, config, FeastStore(storage, config))
    model, described = to_onnx(version.name, content, verdict, probe, config.serving.position, categories)
    beside = target.with_name(f"{target.name}.json")
    with whole_file(beside) as description, whole_file(target) as scratch:
        description.write_text(described.model_dump_json(indent=1), encoding="utf-8")
        scratch.write_bytes(model)
    return ExportedModel(version=version.name, verdict=verdict, file=target, description=beside)


def _as_library(
    workspace: Workspace,
    version: versions.Version,
    content: bytes,
    verdict: str,
    probe: pl.DataFrame,
    target: Path,
    cpu: str,
) -> ExportedModel:
    from clickgate.scoring.library import bundle, cpus, folder, linking, proving
    from clickgate.scoring.model import load

    storage, config, level, model = workspace.storage, workspace.config, cpus.named(cpu), load(content)
    bundle.require_kernel(model)
    folder.require_own(target)
    logger.info(f"Building the library for {level.name}. The first time, that takes about a minute.")
    library = linking.object_file(level, storage.state("native"))
    if was_tried := cpus.runs_here(level):
        proving.prove(version.name, content, probe, config, level, library)
    with publishing.publish_and_hold(storage, config, model.schema) as state:
        written = bundles.bundle_of(storage, config, FeastStore(storage, config), state, version, level.name)
    folder.write(target, folder.describe(version.name, model, verdict, level), library, written)
    untried = (
        f"This machine lacks {level.name}, so the library has not been tried. Compare it with `predict`."
    )
    return ExportedModel(
        version=version.name,
        verdict=verdict,
        file=target,
        description=target / folder.DESCRIPTION_FILE,
        warnings=() if was_tried else (untried,),
    )
