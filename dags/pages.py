"""The plugin's pages, behind Airflow's own login."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse, RedirectResponse

from clickgate.dags.workspace import AirflowWorkspace
from clickgate.monitoring import content_policy, dashboard, pages
from clickgate.registry import verdicts
from clickgate.storage.workspace import Workspace


def application(workspaces: Sequence[AirflowWorkspace]) -> FastAPI:
    by_name = {workspace.config.name: workspace for workspace in workspaces}
    app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)

    def opened(name: str) -> Workspace:
        if name not in by_name:
            raise HTTPException(404, "There is no such workspace.")
        return Workspace.open(by_name[name].root)

    def link(name: str) -> Callable[[str], str]:
        return lambda path: by_name[name].page(quote(path))

    @app.get("/{name}/monitoring")
    def monitoring(workspace: Annotated[Workspace, Depends(opened)]) -> RedirectResponse:
        return RedirectResponse(dashboard.address(workspace))

    @app.get("/{name}/versions")
    def versions(name: str, workspace: Annotated[Workspace, Depends(opened)]) -> HTMLResponse:
        return _page(pages.versions_page(workspace, link(name)))

    @app.get("/{name}/checks")
    def checks(name: str, workspace: Annotated[Workspace, Depends(opened)]) -> HTMLResponse:
        return _page(pages.checks_page(workspace, link(name)))

    @app.get("/{name}/versions/{version}")
    def latest_report(version: str, workspace: Annotated[Workspace, Depends(opened)]) -> HTMLResponse:
        judged = verdicts.latest(workspace, version)
        if judged is None:
            raise HTTPException(404, "That version has no verdict.")
        return _page(workspace.files.read(judged.report))

    @app.get("/{name}/reports/{path:path}")
    def report(path: str, workspace: Annotated[Workspace, Depends(opened)]) -> HTMLResponse:
        stored = PurePosixPath(f"reports/{path}")
        if ".." in stored.parts or stored.suffix != ".html" or not workspace.files.exists(str(stored)):
            raise HTTPException(404, "There is no such report.")
        page = workspace.files.read(str(stored))
        if stored.is_relative_to(dashboard.FILE_REPORTS):
            # Here too, because earlier releases stored these reports as Evidently wrote them.
            return _page(*content_policy.safe_report(page.decode()))
        return _page(page)

    return app


def _page(html: str | bytes, policy: str = content_policy.WITHOUT_SCRIPTS) -> HTMLResponse:
    return HTMLResponse(html, headers={content_policy.HEADER: policy})
