"""The pages' addresses, for those whom Airflow allows to read the workspace's DAGs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from clickgate.dags import catalogue, promote_model
from clickgate.dags.pages import experiment, trends
from clickgate.dags.pages.access import ForbiddenError, Visitor
from clickgate.dags.pages.rendering import Pages, main_part
from clickgate.dags.wording import for_airflow
from clickgate.dags.workspace import AirflowWorkspace, base_path
from clickgate.errors import ClickgateError, InputError
from clickgate.health.acting.alerts import window_alerts
from clickgate.monitoring import content_policy, dashboard
from clickgate.registry import verdicts, versions
from clickgate.runtime.failures import explained
from clickgate.workflows import data_checks, erasing, overview, timeline
from clickgate.workflows.workspace import Workspace

_LISTED, _WINDOWS = 200, 72


def application(workspaces: Sequence[AirflowWorkspace]) -> FastAPI:
    handlers = {HTTPException: _sign_in_first, ForbiddenError: _say_why, ClickgateError: _say_why}
    app = FastAPI(openapi_url=None, exception_handlers=handlers)  # type: ignore[arg-type]
    app.state.workspaces = {workspace.config.name: workspace for workspace in workspaces}
    app.include_router(_routes)
    return app


def _pages(name: str, request: Request, visitor: Annotated[Visitor, Depends()]) -> Pages:
    if name not in request.app.state.workspaces:
        raise HTTPException(404, "There is no such workspace.")
    pages = request.state.pages = Pages(request.app.state.workspaces[name], visitor)
    # The pages show what every one of the DAGs handles, raw rows included.
    if closed := [dag for dag in map(pages.dag, catalogue.NAMES) if not visitor.may_read(dag)]:
        raise ForbiddenError(f"These pages need the right to read the DAGs {', '.join(closed)}.")
    return pages


def _workspace(pages: Annotated[Pages, Depends(_pages)]) -> Workspace:
    """Opened anew for each page, so that an edit to clickgate.yaml shows."""
    with explained():
        return Workspace.open(pages.of.root)


Its = Annotated[Pages, Depends(_pages)]
Opened = Annotated[Workspace, Depends(_workspace)]
_routes = APIRouter(prefix="/{name}", dependencies=[Depends(_pages)])


@_routes.get("/overview")
def _overview(pages: Its, workspace: Opened, events: Annotated[int, Query(ge=1, le=1_000)] = 30) -> Response:
    found, happenings = overview.overview(workspace), timeline.timeline(workspace, events)
    asking = [promote_model.run_of(question.asker) for question in found.questions]
    return pages.show(
        "overview", overview=found, asking=asking, happenings=happenings, events=events, now=workspace.now()
    )


@_routes.get("/experiment")
def _experiment(workspace: Opened) -> list[str]:
    return experiment.sentences(workspace)


@_routes.get("/monitoring")
def _monitoring(pages: Its, workspace: Opened) -> Response:
    watched = overview.watched(workspace, _WINDOWS)
    return pages.show(
        "monitoring", watched=watched, charts=trends.charts(watched.windows), alerts_of=window_alerts
    )


@_routes.get("/windows/{end}")
def _window(pages: Its, workspace: Opened, end: int) -> Response:
    if not 0 <= end < 2**35:
        raise InputError("There is no such window.")
    window = overview.window(workspace, datetime.fromtimestamp(end, UTC))
    framed = dashboard.report_address(workspace.config.monitoring, window.start)
    return pages.show("window", window=window, alerts=window_alerts(window), framed=framed)


@_routes.get("/evidently")
def _evidently(pages: Its, workspace: Opened) -> Response:
    return pages.show(
        "framed", title="Evidently's dashboard", framed=dashboard.address(workspace.config.monitoring)
    )


@_routes.get("/files/{report}")
def _file(pages: Its, workspace: Opened, report: str) -> Response:
    path = _stored(workspace, f"{dashboard.FILE_REPORTS}/{report}.html")
    return pages.show("framed", title="Drift in a file", framed=pages.path(path))


@_routes.get("/versions")
def _versions(pages: Its, workspace: Opened) -> Response:
    standings, watched = overview.standings(workspace, _LISTED), overview.watched(workspace, 1)
    return pages.show("versions", standings=standings, health=watched.health)


@_routes.get("/versions/{version}")
def _latest_report(pages: Its, workspace: Opened, version: str) -> Response:
    judged = verdicts.latest(workspace.ledger, version)
    if judged is None:
        raise InputError("That version has no verdict.")
    return _report(pages, workspace, judged.report.removeprefix("reports/"))


@_routes.get("/checks")
def _checks(pages: Its, workspace: Opened) -> Response:
    return pages.show("checks", checks=data_checks.data_checks(workspace, _LISTED))


@_routes.get("/erasures")
def _erasures(pages: Its, workspace: Opened) -> Response:
    schema = workspace.config.log_schema
    named = [field.name for field in schema.log_fields if field.kind in ("categorical", "multi")]
    columns = dict.fromkeys(filter(None, [schema.columns.user, schema.columns.id, *named]))
    return pages.show("erasures", erasures=erasing.history(workspace), columns=columns)


@_routes.post("/erasures")
def _request_erasure(
    request: Request,
    pages: Its,
    workspace: Opened,
    column: Annotated[str, Body()],
    values: Annotated[str, Body()],
    reason: Annotated[str, Body()],
) -> dict[str, str]:
    """`values` has one a line. They come here and not to a DAG, whose run Airflow would keep them with."""
    if not pages.may_start("erase_rows"):
        raise ForbiddenError(f"Erasing needs the right to start the DAG {pages.dag('erase_rows')}.")
    # Another site's page can send the user's cookie, but not with this type.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise InputError("Send the request as application/json.")
    given = filter(None, map(str.strip, values.split("\n")))
    return {"id": erasing.request(workspace, column.strip(), *given, reason=reason, actor=pages.visitor.name)}


@_routes.get("/batches/{batch}")
@_routes.get("/reports/batches/{batch}.html")
def _batch(pages: Its, workspace: Opened, batch: str) -> Response:
    return pages.show("batch", checked=data_checks.checked_batch(workspace, batch))


@_routes.get("/reports/{path:path}")
def _report(pages: Its, workspace: Opened, path: str) -> Response:
    stored = _stored(workspace, f"reports/{path}")
    page = workspace.files.read(stored).decode()
    if PurePosixPath(stored).is_relative_to(dashboard.FILE_REPORTS):
        # Here too, because earlier releases stored these reports as Evidently wrote them.
        page, policy = content_policy.safe_report(page)
        return HTMLResponse(page, headers={content_policy.HEADER: policy})
    version = PurePosixPath(stored).stem.partition("-")[0]
    found = verdicts.recent(workspace.ledger, version=version)
    sparsity = versions.get(workspace.ledger, version).manifest.sparsity if found else {}
    return pages.show(
        "gate_report", body=main_part(page), path=stored, version=version, verdicts=found, sparsity=sparsity
    )


def _stored(workspace: Workspace, path: str) -> str:
    parsed = PurePosixPath(path)
    if ".." in parsed.parts or parsed.suffix != ".html" or not workspace.files.exists(str(parsed)):
        raise InputError("There is no such report. Retention may have cleared it.")
    return str(parsed)


async def _sign_in_first(request: Request, refusal: HTTPException) -> Response:
    """A browser is sent to the login page and back. A program still gets the status."""
    if refusal.status_code not in (401, 403) or "text/html" not in request.headers.get("accept", ""):
        return await http_exception_handler(request, refusal)
    # A proxy may or may not have taken Airflow's prefix off the path.
    back = base_path() + urlsplit(str(request.url)).path.removeprefix(base_path())
    return RedirectResponse(f"{base_path()}/api/v2/auth/login?{urlencode({'next': back})}")


def _say_why(request: Request, error: ClickgateError | ForbiddenError) -> Response:
    message, is_read = for_airflow(str(error)), request.method == "GET"
    wrong_input = 404 if is_read else 400
    page = (
        request.state.pages.show("error", message=message) if is_read else JSONResponse({"detail": message})
    )
    page.status_code = (
        403 if isinstance(error, ForbiddenError) else wrong_input if isinstance(error, InputError) else 503
    )
    return page
