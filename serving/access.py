"""Who may call the service: anyone on this machine, and from elsewhere only the holder of the token."""

import hmac
import ipaddress
from functools import lru_cache

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "CLICKGATE_TOKEN"
_PROBES = frozenset({"/livez", "/healthz", "/readyz"})


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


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
            if is_loopback((scope.get("server") or ("",))[0]):
                return None
            problem = f"Without {TOKEN_VARIABLE} set, this server answers only on loopback."
            return JSONResponse({"error": problem, "field": None}, 403)
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token):
            return None
        problem = "Authorization: send the header `Authorization: Bearer TOKEN`"
        return JSONResponse({"error": problem, "field": "Authorization"}, 401, {"WWW-Authenticate": "Bearer"})
