"""Tells a request that was made on this machine from one that only arrives over its loopback address.

A proxy on the machine relays anybody's requests. A browser on it sends those of any page that is open, and
lets that page read the replies if the page's own name resolves to loopback (DNS rebinding).
"""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

_PROXY_HEADERS = frozenset(
    {
        b"forwarded",
        b"via",
        b"x-forwarded-for",
        b"x-forwarded-host",
        b"x-forwarded-proto",
        b"x-real-ip",
        b"cf-connecting-ip",
        b"true-client-ip",
    }
)
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]*)]|(?P<name>[^:]*))(?::\d*)?")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Whether `host` is an IP address of the loopback interface."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def why_foreign(asgi_headers: Iterable[tuple[bytes, bytes]], public_address: str | None = None) -> str | None:
    """Say what shows that a request comes from another machine or site, or return None if nothing does.

    With the `public_address` at which a proxy offers the server, that proxy and its host's name are expected.
    """
    headers, public_host = dict(asgi_headers), _authority(public_address) if public_address else None
    if public_host is None and not _PROXY_HEADERS.isdisjoint(headers):
        return "a proxy relayed it"
    host = headers.get(b"host", b"localhost").decode("latin-1").lower()
    if not (_names_this_machine(host) or (public_host and _host_name(host) == _host_name(public_host))):
        return "its Host header names another machine"
    if b"origin" in headers and _authority(headers[b"origin"].decode("latin-1")) not in (host, public_host):
        return "a page of another site sent it"
    return None


@lru_cache(maxsize=64)
def _names_this_machine(host: str) -> bool:
    name = _host_name(host)
    return name == "localhost" or is_loopback(name)


def _host_name(authority: str) -> str:
    found = _HOST_AND_PORT.fullmatch(authority)
    return (found["ipv6"] or found["name"] or "") if found else ""


def _authority(address: str) -> str:
    """The host and port of an address, without its scheme's default port, as browsers write them."""
    scheme, _, rest = address.lower().partition("://")
    return rest.partition("/")[0].rpartition("@")[2].removesuffix(":443" if scheme == "https" else ":80")
