"""The process behind `dashboard.ui_command`: Evidently's UI, under a content security policy."""

import secrets
import sys
import threading
from typing import Any

import uvicorn
from evidently.ui.service.app import create_app, get_config
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from clickgate.drift.state import load_state
from clickgate.monitoring import content_policy, dashboard, shared_copies
from clickgate.monitoring.project import EvidentlyProject
from clickgate.storage.workspace import Workspace


def main() -> None:
    """Takes the workspace, the port and, inside a container, the address to listen on."""
    root, port, host = [*sys.argv[1:], "127.0.0.1"][:3]
    workspace = Workspace.open(root)
    EvidentlyProject(workspace).show_state(load_state(workspace))
    # Writing over HTTP takes the secret, and nobody is told it: reports arrive as files.
    config = get_config(host, int(port), str(dashboard.folder(workspace)), secrets.token_hex())
    if workspace.has_shared_files:
        (receiver := shared_copies.Receiver(workspace)).catch_up()
        threading.Thread(target=receiver.follow, daemon=True).start()
    uvicorn.run(BaseHTTPMiddleware(create_app(config), _with_policy), host=host, port=int(port))


async def _with_policy(request: Request, call_next: Any) -> Response:
    response = await call_next(request)
    disposition = response.headers.get("content-disposition", "")
    is_report = disposition.startswith("attachment") and disposition.endswith(".html")
    if not (is_report or response.headers.get("content-type", "").startswith("text/html")):
        return response
    page = b"".join([chunk async for chunk in response.body_iterator]).decode()
    page, policy = content_policy.safe_report(page) if is_report else (page, content_policy.of_ui(page))
    headers = {content_policy.HEADER: policy, "Content-Disposition": disposition or "inline"}
    return HTMLResponse(page, response.status_code, headers)


if __name__ == "__main__":
    main()
