"""The pages' addresses, for those whom Airflow allows to read the workspace's DAGs."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from clickgate.config.loading import read_config
from clickgate.dags import catalogue, promote_model
from clickgate.dags.pages import experiment, trends
from clickgate.dags.pages.access import ForbiddenError, Visitor
from clickgate.dags.pages.rendering import Pages, main_part
from clickgate.dags.wording import for_airflow
from clickgate.dags.workspace import AirflowWorkspace, base_path
from clickgate.errors import ClickgateError, InputError
from clickgate.monitoring import content_policy, dashboard
from clickgate.workflows import browsing, data_checks, erasing, overview, timeline

_LISTED = 200
_PERIODS = {"day": timedelta(days=1), "week": timedelta(days=7), "month": timedelta(days=30), "all": None}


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


def _folder(pages: Annotated[Pages, Depends(_pages)]) -> Path:
    """Workflows open the folder anew for each page, so an edit to clickgate.yaml shows."""
    return pages.workspace.root


UserPages = Annotated[Pages, Depends(_pages)]
Folder = Annotated[Path, Depends(_folder)]
_routes = APIRouter(prefix="/{name}", dependencies=[Depends(_pages)])


@_routes.get("/overview")
def _overview(
    pages: UserPages, workspace: Folder, events: Annotated[int, Query(ge=1, le=1_000)] = 30
) -> Response:
    found, entries = overview.overview(workspace), timeline.timeline(workspace, events)
    asking = [promote_model.run_of(question.asker) for question in found.questions]
    return pages.show(
        "overview",
        overview=found,
        asking=asking,
        entries=entries,
        events=events,
        now=browsing.present(workspace).time,
    )


@_routes.get("/experiment")
def _experiment(workspace: Folder) -> list[str]:
    return experiment.sentences(workspace)


@_routes.get("/monitoring")
def _monitoring(pages: UserPages, workspace: Folder, period: str = "week") -> Response:
    if period not in _PERIODS:
        raise InputError(f"The period is one of {', '.join(_PERIODS)}.")
    found = overview.watched(workspace, _PERIODS[period])
    return pages.show("monitoring", trends=found, drawn=trends.charts(found), period=period, periods=_PERIODS)


@_routes.get("/plotly.js")
def _plotly() -> Response:
    """The copy in Python's `plotly` package, so charts need no other host. Its address holds its version."""
    from plotly.offline import get_plotlyjs

    kept_for_a_week = {"Cache-Control": "private, max-age=604800"}
    return Response(get_plotlyjs(), media_type="text/javascript", headers=kept_for_a_week)


@_routes.get("/windows/{end}")
def _window(pages: UserPages, workspace: Folder, end: int) -> Response:
    if not 0 <= end < 2**35:
        raise InputError("There is no such window.")
    window = overview.window(workspace, datetime.fromtimestamp(end, UTC))
    framed = dashboard.report_address(read_config(workspace).monitoring, window.start)
    return pages.show("window", window=window, framed=framed)


@_routes.get("/evidently")
def _evidently(pages: UserPages, workspace: Folder) -> Response:
    return pages.show(
        "framed", title="Evidently's dashboard", framed=dashboard.address(read_config(workspace).monitoring)
    )


@_routes.get("/files/{report}")
def _file(pages: UserPages, workspace: Folder, report: str) -> Response:
    path = f"{dashboard.FILE_REPORTS}/{report}.html"
    browsing.stored_report(workspace, path)  # A missing report gets our own page, and no frame.
    return pages.show("framed", title="Drift in a file", framed=pages.path(path))


@_routes.get("/versions")
def _versions(pages: UserPages, workspace: Folder) -> Response:
    standings, health = overview.standings(workspace, _LISTED), overview.current_health(workspace)
    return pages.show("versions", standings=standings, health=health)


@_routes.get("/checks")
def _checks(pages: UserPages, workspace: Folder) -> Response:
    return pages.show("checks", checks=data_checks.data_checks(workspace, _LISTED))


@_routes.get("/erasures")
def _erasures(pages: UserPages, workspace: Folder) -> Response:
    schema = read_config(workspace).log_schema
    named = [field.name for field in schema.log_fields if field.kind in ("categorical", "multi")]
    columns = dict.fromkeys(filter(None, [schema.columns.user, schema.columns.id, *named]))
    return pages.show("erasures", erasures=erasing.history(workspace), columns=columns)


@_routes.post("/erasures")
def _request_erasure(
    request: Request,
    pages: UserPages,
    workspace: Folder,
    column: Annotated[str, Body()],
    values: Annotated[str, Body()],
    reason: Annotated[str, Body()],
) -> dict[str, str]:
    """Record an erasure of `values`, given one a line. A DAG cannot take them: Airflow would keep them."""
    if not pages.may_start("erase_rows"):
        raise ForbiddenError(f"Erasing needs the right to start the DAG {pages.dag('erase_rows')}.")
    # Another site's page can send the user's cookie, but not with this type.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise InputError("Send the request as application/json.")
    given = filter(None, map(str.strip, values.split("\n")))
    return {"id": erasing.request(workspace, column.strip(), *given, reason=reason, actor=pages.visitor.name)}


@_routes.get("/batches/{batch}")
def _batch(pages: UserPages, workspace: Folder, batch: str) -> Response:
    return pages.show("batch", checked=data_checks.checked_batch(workspace, batch))


@_routes.get("/reports/{path:path}")
def _report(pages: UserPages, workspace: Folder, path: str) -> Response:
    stored = PurePosixPath(f"reports/{path}")
    page = browsing.stored_report(workspace, str(stored))
    if stored.is_relative_to(dashboard.FILE_REPORTS):
        # This gives the policy for the header, and escapes a report that was stored as Evidently wrote it.
        page, policy = content_policy.safe_report(page)
        return HTMLResponse(page, headers={content_policy.HEADER: policy})
    version = stored.stem.partition("-")[0]
    judged = vars(browsing.verdict_history(workspace, version))
    return pages.show("gate_report", body=main_part(page), path=str(stored), version=version, **judged)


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
