"""Deletes the pinned Bentos whose features hold erased values. Other Bentos carry no features."""

import shutil
from pathlib import Path

import polars as pl

from clickgate.features.views import KEY_SEPARATOR
from clickgate.ingest.stored.erasures import Erased
from clickgate.workflows.workspace import Workspace


def delete_pinned(workspace: Workspace, erased: Erased) -> list[str]:
    """The folder names of those that were deleted."""
    home, deleted = workspace.root / "state" / "bentoml", []
    for bento in sorted(home.glob("bentos/*/v*-pinned-*")):
        if any(_holds(table, erased) for table in bento.rglob("*.parquet")):
            # By a rename, so that a kill cannot leave a part of it that no longer shows what it holds.
            shutil.rmtree(home / "arriving", ignore_errors=True)
            bento.rename(home / "arriving")
            deleted.append(bento.name)
    shutil.rmtree(home / "arriving", ignore_errors=True)
    return deleted


def _holds(table: Path, erased: Erased) -> bool:
    """Feast's columns have names of their own, so a value counts in any of them."""
    for column in pl.read_parquet(table, glob=False).select(pl.col(pl.String, pl.List(pl.String))):
        values = column.str.split(KEY_SEPARATOR) if column.dtype == pl.String else column
        if erased.among(values.explode()):
            return True
    return False
