"""The Airflow plugin: the overview, monitoring, versions and data checks in the navigation."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from airflow.plugins_manager import AirflowPlugin

from clickgate.dags.workspace import PAGES_PREFIX, AirflowWorkspace

_PAGES = {
    "overview": ("Overview", "M4 19a10 10 0 1 1 16 0M12 14l4-6"),
    "monitoring": ("Monitoring", "M3 4v16h18M7 14l4-5 4 3 5-6"),
    "versions": ("Versions", "M4 4h11v11H4zM9 20h11V9"),
    "checks": ("Data checks", "M4 4h16v16H4zM8 12l3 3 5-6"),
}
"""Each one's title, and its icon as an SVG path."""


class _Pages:
    """Every Airflow process loads plugins, so the web application is made only when a page is asked for."""

    def __init__(self, workspaces: Sequence[AirflowWorkspace]) -> None:
        self._workspaces = workspaces

    @cached_property
    def _application(self) -> Any:
        from clickgate.dags.pages.routes import application

        return application(self._workspaces)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._application(scope, receive, send)


def build(roots: Sequence[Path]) -> type[AirflowPlugin]:
    workspaces = AirflowWorkspace.all(roots)

    class ClickgatePlugin(AirflowPlugin):
        name = "clickgate"
        fastapi_apps = [{"name": "clickgate", "app": _Pages(workspaces), "url_prefix": PAGES_PREFIX}]
        external_views = [_view(workspace, page) for page in _PAGES for workspace in workspaces]

    return ClickgatePlugin


def _view(workspace: AirflowWorkspace, page: str) -> dict[str, Any]:
    """Of several workspaces, only the overviews stand in the navigation itself."""
    title, drawing = _PAGES[page]
    return {
        "name": f"{workspace.config.name}: {title}" if workspace.prefix else title,
        "href": urlsplit(workspace.page(page)).path,
        "url_route": f"{workspace.prefix}{page}",
        "destination": "nav",
        "nav_top_level": page == "overview" or not workspace.prefix,
        "icon": _icon(drawing, "#3b5578"),
        "icon_dark_mode": _icon(drawing, "#c9d6ea"),
    }


def _icon(drawing: str, colour: str) -> str:
    pen = f'fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path {pen} d="{drawing}"/></svg>'
    return f"data:image/svg+xml,{quote(svg)}"
