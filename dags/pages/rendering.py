"""Turns a template into a page: its links, and the policy under which only our own scripts run."""

import functools
import re
import secrets
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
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
from clickgate.objectives import objectives_of
from clickgate.registry.changes import percent
from clickgate.workflows.timeline import file_name, what_is_erased


@dataclass(frozen=True)
class Pages:
    """One workspace's pages, as one signed-in user sees them. Templates get it as `pages`."""

    workspace: AirflowWorkspace
    visitor: Visitor

    def path(self, page: str) -> str:
        """A page's address without a host, so that it works under whichever name Airflow was reached."""
        return urlsplit(self.workspace.page(quote(page))).path

    def window(self, end: datetime) -> str:
        return self.path(f"windows/{end.timestamp():.0f}")

    def dag(self, name: str) -> str:
        return self.workspace.prefix + name

    def may_start(self, name: str) -> bool:
        return self.visitor.may_start(self.dag(name))

    def show(self, template: str, *, framed: str = "", **values: Any) -> HTMLResponse:
        """Render a template. `framed` is the one address that the page may show in a frame of its own."""
        shared = {"pages": self, "name": self.workspace.config.name, "airflow": base_path(), "framed": framed}
        nonce = secrets.token_hex(16)
        page = _templates().get_template(f"{template}.html").render(nonce=nonce, **shared, **values)
        frames = urlsplit(framed)._replace(path="", query="").geturl() or "'self'"
        policy = (
            f"{content_policy.WITHOUT_SCRIPTS}; script-src 'nonce-{nonce}'; connect-src 'self'; "
            f"frame-src {frames}; frame-ancestors 'self'"
        )
        return HTMLResponse(page, headers={content_policy.HEADER: policy, "Cache-Control": "no-store"})


def main_part(report: str) -> Markup:
    """The body of a stored gate report, to show within today's page. It was escaped when it was made."""
    found = re.search(r"<main>(.*)</main>", report, re.DOTALL)
    return Markup(found[1] if found else report)


@functools.cache
def _templates() -> Environment:
    templates = page_templates(PackageLoader(__package__))
    scripts = {n: Markup((files(__package__) / f"{n}.js").read_text("utf-8")) for n in ("pages", "charts")}
    templates.globals.update(scripts=scripts, objectives_of=objectives_of, plotly_version=version("plotly"))
    templates.filters.update(
        percent=percent, file_name=file_name, for_airflow=for_airflow, erased=what_is_erased
    )
    return templates
