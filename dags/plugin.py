"""The Airflow plugin: monitoring, versions and data checks in the navigation."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from .site import PAGES_PREFIX, Site


class _Pages:
    """Every Airflow process loads plugins, so the web application is made only when a page is asked for."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites

    @cached_property
    def _application(self) -> Any:
        from .pages import application

        return application(self._sites)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._application(scope, receive, send)


def build(roots: Sequence[Path]) -> type[AirflowPlugin]:
    sites = Site.all(roots)

    class ClickgatePlugin(AirflowPlugin):
        name = "clickgate"
        fastapi_apps = [{"name": "clickgate", "app": _Pages(sites), "url_prefix": PAGES_PREFIX}]
        external_views = [
            {
                "name": f"{title} ({site.config.name})" if site.prefix else title,
                "href": site.page(page),
                "url_route": f"{site.prefix}{page}",
                "destination": "nav",
                "nav_top_level": not site.prefix,
            }
            for site in sites
            for page, title in (
                ("monitoring", "Monitoring"),
                ("versions", "Versions"),
                ("checks", "Data checks"),
            )
        ]

    return ClickgatePlugin
