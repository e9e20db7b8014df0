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
"""The title of each page in the navigation, and its icon as an SVG path."""
_MOST_OVERVIEWS = 4
"""Airflow's navigation does not scroll, so more entries would push its own off a laptop's screen."""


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
        external_views = [
            _view(workspace, page, has_room=place < _MOST_OVERVIEWS)
            for page in _PAGES
            for place, workspace in enumerate(workspaces)
        ]

    return ClickgatePlugin


def _view(workspace: AirflowWorkspace, page: str, *, has_room: bool) -> dict[str, Any]:
    """A page's entry in the navigation. With several workspaces, all but a few overviews go into a menu."""
    title, drawing = _PAGES[page]
    return {
        "name": f"{workspace.config.name}: {title}" if workspace.prefix else title,
        "href": urlsplit(workspace.page(page)).path,
        "url_route": f"{workspace.prefix}{page}",
        "destination": "nav",
        "nav_top_level": (page == "overview" and has_room) or not workspace.prefix,
        # Airflow shows the same image on the selected entry's dark ground, so the light one has its own.
        "icon": _icon(drawing, "#3b5578", ground="#fff"),
        "icon_dark_mode": _icon(drawing, "#e6ecf5", ground="none"),
    }


def _icon(drawing: str, colour: str, *, ground: str) -> str:
    pen = f'fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"'
    shapes = f'<rect x="-1" y="-1" width="26" height="26" rx="5" fill="{ground}"/><path {pen} d="{drawing}"/>'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-1 -1 26 26">{shapes}</svg>'
    return f"data:image/svg+xml,{quote(svg)}"
