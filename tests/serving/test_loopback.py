"""Which requests count as made on this machine, for the service and for Evidently's UI."""

import pytest

from clickgate.runtime.loopback import why_foreign

RELAYED = {"x-forwarded-for": "203.0.113.9"}


@pytest.mark.parametrize(
    ("headers", "is_answered"),
    [
        ({"host": "127.0.0.1:8000"}, True),
        ({"host": "drift.example", **RELAYED}, True),
        ({"host": "drift.example:443", "origin": "https://drift.example", **RELAYED}, True),
        ({"host": "127.0.0.1:8000", "origin": "https://drift.example", **RELAYED}, True),
        ({"host": "drift.example", "origin": "https://other.example", **RELAYED}, False),
        ({"host": "drift.example.other.example"}, False),
        ({"host": "a:b:c"}, False),
        ({"host": ""}, False),
    ],
    ids=str,
)
def test_a_public_address_admits_its_proxy_and_its_own_pages_only(headers, is_answered):
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    assert (why_foreign(raw, "https://Drift.example:443/") is None) == is_answered
