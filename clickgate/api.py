"""Scoring from Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Model:
    """A version, ready to score. Get one from `clickgate.load`."""

    def __init__(self, workspace: str | Path, version: str | None) -> None:
        from clickgate.registry import deployments, versions
        from clickgate.workspace import Workspace

        self._workspace = Workspace.open(workspace)
        self._version = deployments.version_or_champion(self._workspace, version)
        self._compiled = versions.load_model(self._workspace, self._version)

    @property
    def version(self) -> str:
        return self._version.name

    @property
    def columns(self) -> list[str]:
        """The columns of the log that the model reads."""
        return [field.name for field in self._compiled.schema.log_fields]

    def predict(self, frame: Any) -> "NDArray[np.float64]":
        """One score for each row of a Polars, pandas or Arrow table, as `clickgate predict` gives it."""
        import tempfile

        import numpy as np
        import polars as pl

        from clickgate.folders import tool
        from clickgate.registry.manifest import SCORE

        rows = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame)
        if rows.is_empty():
            return np.empty(0)
        with tempfile.TemporaryDirectory() as folder:
            # By way of a file, so that the one reader of logs decides what each cell means.
            path = Path(folder) / "frame.parquet"
            rows.write_parquet(path)
            scored = tool("feature_repo.batch").score_file(self._workspace, self._compiled, str(path))
            return np.concatenate([part[SCORE].to_numpy() for part in scored])


def load(workspace: str | Path = ".", version: str | None = None) -> Model:
    """Load a workspace's champion, or the version named."""
    return Model(workspace, version)
