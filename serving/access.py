"""Decides who may call the service: whoever has its token or, without a token, programs on this machine."""

import hmac

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from clickgate.runtime.loopback import is_loopback, why_foreign

TOKEN_VARIABLE = "CLICKGATE_TOKEN"
_PROBES = frozenset({"/livez", "/healthz", "/readyz"})


class RequireToken:
    """Checks each request, since a Bento that is started by hand skips the address check of `serve`."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" and scope["path"] not in _PROBES else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        if self._token is None:
            is_local = is_loopback((scope.get("server") or ("",))[0])
            reason = why_foreign(scope["headers"]) if is_local else "it did not come over loopback"
            if reason is None:
                return None
            problem = (
                f"The request is refused because {reason}. Without {TOKEN_VARIABLE} set, this server answers "
                "only programs on its own machine; set it, and send it as a bearer token."
            )
            return JSONResponse({"error": problem, "field": None}, 403)
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token):
            return None
        problem = "Authorization: send the header `Authorization: Bearer TOKEN`"
        return JSONResponse({"error": problem, "field": "Authorization"}, 401, {"WWW-Authenticate": "Bearer"})
