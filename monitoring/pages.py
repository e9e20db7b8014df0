"""The pages beside the dashboard: health and versions, and data checks. They load nothing from anywhere."""

from collections.abc import Callable

from jinja2 import PackageLoader

from clickgate.drift.state import load_state
from clickgate.judging.report import page_templates
from clickgate.logs import batches
from clickgate.registry import deployments, verdicts, versions
from clickgate.storage.workspace import Workspace
from clickgate.tasks import task_of

Link = Callable[[str], str]
"""Gives the address of a report from its path in the workspace's files."""

_LISTED = 200


def versions_page(workspace: Workspace, link: Link) -> str:
    history = deployments.history(workspace)
    newest = versions.every(workspace)[::-1][:_LISTED]
    state = load_state(workspace)
    happenings = [
        *((event.time, event.kind, event.text) for event in state.events),
        *((d.created, d.action, _deployment_text(d)) for d in history[-_LISTED:] if d.created),
    ]
    return _render(
        "versions.html",
        workspace,
        link=link,
        serving=history[-1].state if history else deployments.State(),
        state=state,
        task_of=task_of,
        versions=[(version, verdicts.latest(workspace, version.name)) for version in newest],
        happenings=sorted(happenings, key=lambda happening: happening[0])[::-1],
    )


def checks_page(workspace: Workspace, link: Link) -> str:
    return _render("checks.html", workspace, link=link, batches=batches.recent(workspace, _LISTED))


def _deployment_text(deployment: deployments.Deployment) -> str:
    reason = f": {deployment.reason}" if deployment.reason else ""
    return f"Champion {deployment.state.champion or 'none'}, by {deployment.actor}{reason}"


def _render(template: str, workspace: Workspace, **values: object) -> str:
    templates = page_templates(PackageLoader("clickgate.monitoring"))
    return templates.get_template(template).render(name=workspace.config.name, **values)
