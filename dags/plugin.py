"""The Airflow plugin: monitoring, versions and data checks in the navigation."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from clickgate.dags.workspace import PAGES_PREFIX, AirflowWorkspace


class _Pages:
    """Every Airflow process loads plugins, so the web application is made only when a page is asked for."""

    def __init__(self, workspaces: Sequence[AirflowWorkspace]) -> None:
        self._workspaces = workspaces

    @cached_property
    def _application(self) -> Any:
        from clickgate.dags.pages import application

        return application(self._workspaces)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._application(scope, receive, send)


def build(roots: Sequence[Path]) -> type[AirflowPlugin]:
    workspaces = AirflowWorkspace.all(roots)

    class ClickgatePlugin(AirflowPlugin):
        name = "clickgate"
        fastapi_apps = [{"name": "clickgate", "app": _Pages(workspaces), "url_prefix": PAGES_PREFIX}]
        external_views = [
            {
                "name": f"{title} ({workspace.config.name})" if workspace.prefix else title,
                "href": workspace.page(page),
                "url_route": f"{workspace.prefix}{page}",
                "destination": "nav",
                "nav_top_level": not workspace.prefix,
            }
            for workspace in workspaces
            for page, title in (
                ("monitoring", "Monitoring"),
                ("versions", "Versions"),
                ("checks", "Data checks"),
            )
        ]

    return ClickgatePlugin
