"""Runs Evidently's UI for `dashboard.ui_command`: to local callers, under a content security policy."""

import secrets
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from evidently.ui.service.app import create_app, get_config
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from clickgate.config.loading import read_config
from clickgate.health import history
from clickgate.monitoring import content_policy, dashboard, shared_copies
from clickgate.monitoring.project import EvidentlyProject
from clickgate.runtime.loopback import why_foreign
from clickgate.storage.stores import Storage

_DOWNLOAD_IN_PLACE = "<script>window.open = url => location.assign(url);</script>"
"""The UI downloads through a pop-up, which Airflow's frame forbids. An attachment needs none."""


def main() -> None:
    """The arguments are the workspace, the port and, inside a container, the address to listen on."""
    root, port, host = [*sys.argv[1:], "127.0.0.1"][:3]
    config = read_config(Path(root))
    storage = Storage.of(Path(root), config)
    EvidentlyProject(storage, config).show_trends(history.recent(storage.ledger))
    # Writing over HTTP takes the secret, and nobody is told it: reports arrive as files.
    settings = get_config(host, int(port), str(dashboard.folder(storage)), secrets.token_hex())
    if storage.has_shared_files:
        (receiver := shared_copies.Receiver(storage)).fetch_new()
        threading.Thread(target=receiver.follow, daemon=True).start()
    app = BaseHTTPMiddleware(create_app(settings), _with_policy)
    guarded = BaseHTTPMiddleware(app, partial(_refuse_foreign, config.monitoring.url))
    uvicorn.run(guarded, host=host, port=int(port))


async def _refuse_foreign(public_address: str | None, request: Request, call_next: Any) -> Response:
    """Refuse callers from elsewhere, because the UI has no login and its reports show values from logs."""
    if reason := why_foreign(request.scope["headers"], public_address):
        way_out = "To offer the dashboards at another address, set monitoring.url to it and restart them."
        return PlainTextResponse(f"The request is refused because {reason}. {way_out}", 403)
    response: Response = await call_next(request)
    return response


async def _with_policy(request: Request, call_next: Any) -> Response:
    response = await call_next(request)
    disposition = response.headers.get("content-disposition", "")
    is_report = disposition.startswith("attachment") and disposition.endswith(".html")
    if not (is_report or response.headers.get("content-type", "").startswith("text/html")):
        return response
    page = b"".join([chunk async for chunk in response.body_iterator]).decode()
    if is_report:
        page, policy = content_policy.safe_report(page)
    else:
        page = page.replace("<head>", f"<head>\n{_DOWNLOAD_IN_PLACE}\n", 1)
        policy = content_policy.of_ui(page)
    headers = {content_policy.HEADER: policy, "Content-Disposition": disposition or "inline"}
    return HTMLResponse(page, response.status_code, headers)


if __name__ == "__main__":
    main()
