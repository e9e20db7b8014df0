"""Renders a batch's checks as one HTML page that needs no network. Text from the log is escaped."""

import jinja2
import polars as pl

from clickgate.storage.batches import Batch

_SHOWN_ROWS = 100
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader("clickgate.ingestion.checks", "."), autoescape=True)


def render(batch: Batch, bad_rows: pl.DataFrame) -> str:
    checks = sorted(batch.checks, key=lambda check: (check.passed, not check.blocks))
    return _PAGES.get_template("report.html").render(
        batch=batch, checks=checks, bad_rows=bad_rows.head(_SHOWN_ROWS).rows()
    )
