"""Turns a template into a page: its links, and the policy under which only our own script runs."""

import functools
import re
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from clickgate.dags.pages.access import Visitor
from clickgate.dags.wording import for_airflow
from clickgate.dags.workspace import AirflowWorkspace, base_path
from clickgate.evaluation.report.page import page_templates
from clickgate.monitoring import content_policy
from clickgate.objectives import task_of
from clickgate.registry.changes import percent
from clickgate.workflows.timeline import file_name, what_is_erased

_SCRIPT = (files(__package__) / "pages.js").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Pages:
    of: AirflowWorkspace
    visitor: Visitor

    def path(self, page: str) -> str:
        """Without a host, so that it works under whichever name Airflow was reached."""
        return urlsplit(self.of.page(quote(page))).path

    def window(self, end: datetime) -> str:
        return self.path(f"windows/{end.timestamp():.0f}")

    def dag(self, name: str) -> str:
        return self.of.prefix + name

    def may_start(self, name: str) -> bool:
        return self.visitor.may_start(self.dag(name))

    def show(self, template: str, *, framed: str = "", **values: Any) -> HTMLResponse:
        """`framed` is the one address that the page may show inside itself."""
        shared = {"pages": self, "name": self.of.config.name, "airflow": base_path(), "framed": framed}
        page = _templates().get_template(f"{template}.html").render(**shared, **values)
        frames = urlsplit(framed)._replace(path="", query="").geturl() or "'self'"
        policy = content_policy.with_script(_SCRIPT, frames)
        return HTMLResponse(page, headers={content_policy.HEADER: policy, "Cache-Control": "no-store"})


def main_part(report: str) -> Markup:
    """What a stored report shows, for today's frame and styles. Its text was escaped when it was made."""
    found = re.search(r"<main>(.*)</main>", report, re.DOTALL)
    return Markup(found[1] if found else report)


@functools.cache
def _templates() -> Environment:
    templates = page_templates(PackageLoader(__package__))
    templates.globals.update(script=Markup(_SCRIPT), task_of=task_of)
    templates.filters.update(
        percent=percent, file_name=file_name, for_airflow=for_airflow, brief=_brief, erased=what_is_erased
    )
    return templates


def _brief(value: float) -> str:
    """Short enough for an axis."""
    size, unit = next(((s, u) for s, u in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= s), (1, ""))
    return f"{value / size:g}{unit}"
